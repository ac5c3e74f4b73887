# builtin:Hallway's default settings without their memory, to show what memory is worth.
behaviors:
  Hallway:
    max_steps: 10000000
    summary_freq: 10000
    hyperparameters:
      batch_size: 128
      buffer_size: 1024
      beta: 0.03
