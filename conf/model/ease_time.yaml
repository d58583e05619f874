defaults:
  - ease

name: ease_time
half_life: 7.0

solver:
  l2: 35.0

search:
  model.half_life: tag(log, interval(1.0, 100.0))
