_target_: hydra_plugins.crossfield_optuna.OptunaSweeper
_recursive_: false

n_trials: 30  # in all, so the same command continues a killed sweep
n_jobs: null  # trials at once; null: joblib's workers, or else 1
storage: null  # an Optuna URL; null: optuna.db in the project
study_name: null  # null: named after the model, the data, the settings and the space
params: null  # null: the model's `search`
best: null  # where the best settings go; null: conf/model/NAME_tuned.yaml

sampler:
  _target_: optuna.samplers.TPESampler
  seed: 0
  n_startup_trials: 8
pruner:
  _target_: optuna.pruners.MedianPruner
  n_startup_trials: 5
  n_warmup_steps: 4
