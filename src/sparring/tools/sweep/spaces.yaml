# What is searched, for each trainer_type, when the user gives no space. The form is that of --space.

ppo: &on_policy
  hyperparameters.learning_rate: {low: 3.0e-5, high: 3.0e-3, log: true}
  hyperparameters.batch_size: [64, 128, 256, 512, 1024]
  hyperparameters.buffer_size: [1024, 2048, 4096, 10240, 20480]
  hyperparameters.beta: {low: 1.0e-4, high: 3.0e-2, log: true}
  hyperparameters.lambd: {low: 0.9, high: 0.99}
  hyperparameters.num_epoch: {low: 3, high: 8}
  reward_signals.extrinsic.gamma: [0.9, 0.95, 0.99, 0.995]
  network_settings.hidden_units: [64, 128, 256]
  network_settings.normalize: [false, true]

poca: *on_policy

sac:
  hyperparameters.learning_rate: {low: 1.0e-4, high: 3.0e-3, log: true}
  hyperparameters.batch_size: [64, 128, 256, 512]
  hyperparameters.tau: {low: 0.002, high: 0.05, log: true}
  hyperparameters.init_entcoef: {low: 0.01, high: 1.0, log: true}
  hyperparameters.steps_per_update: [2, 5, 10, 20]
  hyperparameters.n_step: [1, 3, 5]
  reward_signals.extrinsic.gamma: [0.9, 0.95, 0.99, 0.995]
  network_settings.hidden_units: [64, 128, 256]
  network_settings.normalize: [false, true]

a3c:
  hyperparameters.learning_rate: {low: 1.0e-4, high: 5.0e-3, log: true}
  hyperparameters.batch_size: [20, 40, 80, 160, 320]
  hyperparameters.beta: {low: 1.0e-4, high: 3.0e-2, log: true}
  hyperparameters.lambd: {low: 0.9, high: 1.0}
  reward_signals.extrinsic.gamma: [0.9, 0.95, 0.99, 0.995]
  network_settings.hidden_units: [64, 128, 256]
  network_settings.normalize: [false, true]
