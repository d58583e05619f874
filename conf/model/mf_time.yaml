defaults:
  - mf_sgd

name: mf_time

solver:
  _target_: crossfield.training.sgd.TimeSGD
  order: global  # by time, or `user`: by each user's recency
  closing_passes: 1  # `all` puts every epoch in that order
  closing_lr: 0.008
  closing_bias_lr: 0.018
  recent_epochs: 1  # the second stage, on each user's last few ratings; 0 turns it off
  recent_ratings: 4

search:
  model.solver.closing_lr: tag(log, interval(0.002, 0.08))
  model.solver.closing_bias_lr: tag(log, interval(0.003, 0.06))
