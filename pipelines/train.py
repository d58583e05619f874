"""Trains one model, once for each seed."""

import sys
from pathlib import Path

from crossfield.system.console import command, importing

with command():
    with importing():
        from crossfield.config import pipeline as stages
        from crossfield.data.dataset import Dataset
        from crossfield.experiment.run import train_seeds

    name = sys.argv[1]
    runs, after = stages.runs(name)
    train_seeds(runs, Dataset(Path("build/data")), Path("build/models") / name, Path("build") / after)
