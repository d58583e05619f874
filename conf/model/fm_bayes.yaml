_target_: crossfield.models.fm_bayes.BayesianFM
name: fm_bayes
task: null  # click or rating; null: clicks if data.label is set, else ratings
dim: 31  # the weight makes one more, so 15, 31 and 63 are the quickest for their size
samples: 8  # that the saved model averages

solver:
  _target_: crossfield.training.gibbs.learner.Gibbs
  sweeps: 10  # in an epoch
  epochs: 20  # the chain ends here, if early stopping has not ended it
  implicit: true  # who rated what, on both sides
  drift: true  # a user's bias wanders with time; false reads the history features in its place
  crossed_fields: 16  # besides the user, the item and their attributes; further fields enter only linearly
  memory_gib: 4.0  # past this, or half of the machine's memory, it trains on a sample

search:
  model.dim: choice(15, 31, 63)
  model.solver.implicit: choice(true, false)
