defaults:
  - _self_
  - data: sample
  - model@fm: fm  # what a model with `init: fm` starts from
  - model: ipnn
  - trainer: default
  - pipeline
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 0
out: null  # null: a folder of its own under outputs/
experiment: crossfield  # in MLflow
cache_gib: 20  # .crossfield/ is pruned to this size

fit:
  epochs: 100
  patience: 4  # epochs without a better validation figure; null trains all epochs and keeps the last
  batch_size: null  # null: about a hundred steps an epoch, from 32 to 4096 rows
  negative_rate: 1.0  # the share of negative training rows that a network sees in an epoch
  negatives: 4  # the random items that a network sets against each event, where it learns to rank
  refit: false  # also train on train plus valid, into out/refit/
  start: null  # a saved model to continue on the rows that it has not seen: a folder, or an MLflow URI

evaluation:
  metric: null  # picks epochs, trials and the winner: auc, user_auc, log_loss, rmse, mae, ndcg or recall; null: the task's first
  resamples: 1000
  k: 10  # the length of the lists that NDCG and recall judge
  ranking_users: 10000  # the most held-out users to rank the catalogue for
  ranking_pairs: 2000000  # the user-item pairs that a network ranks after each epoch, and a click or rating model in `evaluate`

champion:
  refit: true  # build/champion is the winner, trained again on all rows but those of data.test
  onnx: false  # train without history, and choose among the models that can be exported
  name: null  # of the registered model; null: the experiment's in the project's own store, else `project`
  project: null  # tells this project from others in a shared store; null: its folder's name and place

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: .crossfield/multirun
    subdir: .
  callbacks:
    private_ray: {_target_: crossfield.cli.app.PrivateRay}
  help:
    app_name: crossfield train
