_target_: crossfield.models.mf.MF
name: mf_sgd
dim: 64
biases: true

solver:
  _target_: crossfield.training.sgd.SGD
  lr: 0.014
  bias_lr: 0.01
  lr_decay: 0.98  # for each epoch
  prior: 3.5  # a vector with n ratings has the penalty prior + l2 * n
  l2: 0.027
  bias_prior: 1.6
  bias_l2: 0.027
  init_std: 0.01
  taste: 2.0  # the length of each vector's start, taken from who rated what; 0 starts from noise alone

search:
  model.solver.lr: tag(log, interval(0.005, 0.05))
  model.solver.bias_lr: tag(log, interval(0.002, 0.03))
  model.solver.prior: tag(log, interval(1.0, 25.0))
  model.solver.l2: tag(log, interval(0.003, 0.15))
  model.solver.bias_prior: tag(log, interval(0.5, 20.0))
  model.solver.taste: interval(0.0, 3.0)
