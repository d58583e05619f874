defaults:
  - ease

name: next_item
half_life: 3.0

solver:
  _target_: crossfield.training.ridge.NextItems
  past: 2.0  # half-lives, in events, of the items that predict and of those to be predicted
  future: 5.0
  backward: 0.3  # what a pair of events counts in the reverse order

search:
  model.half_life: tag(log, interval(1.0, 30.0))
  model.solver.past: tag(log, interval(0.5, 20.0))
  model.solver.future: tag(log, interval(0.5, 20.0))
  model.solver.backward: interval(0.0, 1.0)
