"""Composes conf/ and params.yaml into one file for each stage, since `dvc repro` does not run Hydra."""

import yaml

from crossfield.config import pipeline as stages
from crossfield.system.console import command

with command():
    resolved = stages.resolve()
    stages.FOLDER.mkdir(parents=True, exist_ok=True)
    for name, settings in resolved.items():
        (stages.FOLDER / f"{name}.yaml").write_text(yaml.safe_dump(settings, sort_keys=False), "utf-8")
