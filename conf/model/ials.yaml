_target_: crossfield.models.ials.IALS
name: ials
task: ranking
dim: 64
alpha: 8.0  # a pair with events has the confidence 1 + alpha * strength
prior: 20.0  # a vector with n such pairs has the penalty prior + l2 * n
l2: 0.2

solver:
  _target_: crossfield.training.ials.ImplicitALS
  epochs: 8  # at most; later ones gain next to nothing
  init_std: 0.1

search:
  model.alpha: tag(log, interval(1.0, 50.0))
  model.prior: tag(log, interval(1.0, 200.0))
  model.l2: tag(log, interval(0.01, 2.0))
