_target_: crossfield.models.mf.MF
name: mf_als
dim: 32
biases: true

solver:
  _target_: crossfield.training.als.ALS
  prior: 8.0  # a vector with n ratings has the penalty prior + l2 * n
  l2: 0.022
  bias_prior: 1.6
  bias_l2: 0.027
  init_std: 0.03

search:
  model.solver.prior: tag(log, interval(1.0, 25.0))
  model.solver.l2: tag(log, interval(0.003, 0.15))
  model.solver.bias_prior: tag(log, interval(0.5, 20.0))
  model.solver.bias_l2: tag(log, interval(0.001, 0.2))
