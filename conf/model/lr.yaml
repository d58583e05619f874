_target_: crossfield.models.lr.LR
name: lr

solver:
  _target_: crossfield.training.backprop.Backprop
  lr: 0.003  # for the dense layers
  weight_decay: 0.0
  table_lr: 0.02
  l2: 1.0  # a table row that n training rows use has the penalty l2 * n^l2_power
  l2_power: 0.1
  forget: 1.0  # such a row is swapped for its field's fallback with probability forget / (forget + n)
  average: 0.4  # the weights kept are a mean over about this share of the run; 0 keeps the last
  smooth: 1.0  # how hard a number's buckets are pulled towards a line; 0 leaves them unordered

search:
  model.solver.table_lr: tag(log, interval(0.003, 0.04))
  model.solver.l2: tag(log, interval(0.2, 20.0))
  model.solver.l2_power: interval(0.0, 0.5)
  model.solver.forget: tag(log, interval(0.03, 2.0))
