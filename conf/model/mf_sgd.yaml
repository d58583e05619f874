_target_: crossfield.models.mf.MF
name: mf_sgd
dim: 64
biases: true

solver:
  _target_: crossfield.training.sgd.SGD
  l2: 0.05
  prior: 5.0
  bias_l2: 0.0
  bias_prior: 5.0
  init_std: 0.03
  lr: 0.02
  bias_lr: 0.01
  lr_decay: 0.97

search:
  model.solver.l2: tag(log, interval(0.003, 0.3))
