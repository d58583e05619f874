# @package pipeline

# What `dvc repro` trains, each with the stage output that it starts from.
models:
  lr: {after: data}
  fm: {after: data}
  fnn: {after: models/fm}
  ipnn: {after: data}
  opnn: {after: data}
  gbdt: {after: data}
  fm_bayes: {after: data}
  mf_als: {after: data}
  mf_sgd: {after: data}
  mf_time: {after: data}
  ials: {after: data}
  ease: {after: data}
  ease_time: {after: data}
  next_item: {after: data}

seeds: null  # a list, such as [0, 1, 2]; null: just `seed`

tune: []  # the models to sweep before training, such as [ipnn, mf_time]
trials: 30
