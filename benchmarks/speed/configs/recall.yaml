# The network and minibatches of Unity's Hallway example, with shorter sequences for its shorter episodes.
behaviors:
  Corridor:
    trainer_type: ppo
    max_steps: 60000
    summary_freq: 10000
    network_settings:
      memory:
        sequence_length: 16
        memory_size: 128
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      beta: 0.03
