_target_: crossfield.models.fnn.FNN
name: fnn
init: fm  # or random
dim: null  # null: that of the FM
hidden: [128, 64]
activation: relu  # the paper has tanh
dropout: 0.0

solver:
  _target_: crossfield.training.backprop.Backprop
  lr: 0.003  # for the dense layers
  weight_decay: 0.5
  table_lr: 0.005
  l2: 15.0  # a table row that n training rows use has the penalty l2 * n^l2_power
  l2_power: 0.2
  forget: 0.2  # such a row is swapped for its field's fallback with probability forget / (forget + n)
  average: 0.4  # the weights kept are a mean over about this share of the run; 0 keeps the last
  smooth: 1.0  # how hard a number's buckets are pulled towards a line; 0 leaves them unordered

search:
  model.solver.table_lr: tag(log, interval(0.003, 0.04))
  model.solver.l2: tag(log, interval(1.0, 60.0))
  model.solver.l2_power: interval(0.0, 0.5)
  model.solver.forget: tag(log, interval(0.03, 2.0))
  model.solver.lr: tag(log, interval(0.001, 0.01))
  model.solver.weight_decay: tag(log, interval(0.03, 3.0))
  model.dropout: choice(0.0, 0.1, 0.3)
