_target_: crossfield.models.pnn.PNN
name: pnn_star
product: [pairs, kernel]
rank: 1
init: random
dim: 16
hidden: [128, 64]
dropout: 0.1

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
