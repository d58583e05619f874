_target_: crossfield.models.lr.LR
name: lr

solver:
  _target_: crossfield.training.backprop.Backprop
  lr: 0.002
  table_lr: 0.01
  l2: 10.0
  l2_power: 0.0
  weight_decay: 0.01
  forget: 0.2
  average: 0.3

search:
  model.solver.table_lr: tag(log, interval(0.002, 0.05))
  model.solver.l2: tag(log, interval(0.3, 100))
