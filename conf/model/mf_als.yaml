_target_: crossfield.models.mf.MF
name: mf_als
dim: 64
biases: true

solver:
  _target_: crossfield.training.als.ALS
  l2: 0.05
  prior: 5.0
  bias_l2: 0.0
  bias_prior: 5.0
  init_std: 0.03

search:
  model.solver.l2: tag(log, interval(0.003, 0.3))
