vars:
  - conf/pipeline.yaml:models

# `-m crossfield.warm` imports torch, Lightning and MLflow once for all stages. Without it, a script runs on its own.
stages:
  sample:
    cmd: python -m crossfield.warm pipelines/sample.py
    always_changed: true
    outs:
      - build/sample.stamp: {cache: false}

  configure:
    cmd: python pipelines/configure.py
    always_changed: true
    deps: [data]
    outs: [build/config]

  prepare:
    cmd: python pipelines/prepare.py
    deps: [pipelines/prepare.py, data, build/config/prepare.yaml]
    outs: [build/data]

  tune:
    cmd: python pipelines/tune.py
    deps: [pipelines/tune.py, build/data, build/config/tune.yaml]
    outs: [build/tuned]

  train:
    foreach: ${models}
    do:
      cmd: python -m crossfield.warm pipelines/train.py ${key}
      deps:
        - pipelines/train.py
        - build/${item.after}
        - build/config/train_${key}.yaml
      params:
        - build/tuned/${key}.yaml:
      outs:
        - build/models/${key}

  evaluate:
    cmd: python -m crossfield.warm pipelines/evaluate.py
    deps: [pipelines/evaluate.py, build/models, build/config/evaluate.yaml]
    outs: [build/report, build/winner, build/champion]

  show:
    cmd: python -m crossfield.warm --last pipelines/show.py
    always_changed: true
    deps: [build/report]

metrics:
  - build/report/metrics.json

plots:
  - build/report/learning.json:
      {title: Validation figure by epoch, x: epoch, y: valid, template: pipelines/by_model.json}
  - build/report/roc.json:
      {title: ROC, x: false positive rate, y: true positive rate, template: pipelines/by_model.json}
  - build/report/calibration.json:
      {title: Calibration, x: predicted, y: observed, template: pipelines/by_model.json}
