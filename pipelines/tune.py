"""Sweeps the models in `pipeline.tune`. Every model gets a file of best settings, empty if it was not swept."""

import subprocess
import sys
from pathlib import Path

import yaml

settings = yaml.safe_load(Path("build/config/tune.yaml").read_text("utf-8"))
Path("build/tuned").mkdir(exist_ok=True)
for name in settings["models"]:
    best = Path(f"build/tuned/{name}.yaml")
    best.write_text("{}\n", "utf-8")
    if sweep := settings["sweeps"].get(name):
        sweeper = ["hydra/sweeper=optuna", f"hydra.sweeper.n_trials={settings['trials']}", f"hydra.sweeper.best={best}"]
        if subprocess.run(
            [sys.executable, "-m", "crossfield", "train", "-m", *sweep["overrides"], *sweeper]
        ).returncode:
            sys.exit(1)
