_target_: crossfield.models.item_weights.ItemWeights
name: ease
task: ranking
half_life: null  # a user's item counts half after this many later ones; null: all count alike

solver:
  _target_: crossfield.training.ridge.EASE
  prior: 10.0  # an item with n users has the penalty prior + l2 * sqrt(n)
  l2: 15.0
  user_power: 0.5  # a user with n items has the weight n^-user_power
  solved_items: null  # the most used items, whose weights are exact; null: 2,000 to 5,000, as the log allows
  neighbours: 600  # the largest weights that each of those keeps; any other item keeps a quarter as many

search:
  model.solver.prior: tag(log, interval(1.0, 1000.0))
  model.solver.l2: tag(log, interval(1.0, 200.0))
  model.solver.user_power: interval(0.0, 1.0)
