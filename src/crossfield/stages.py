"""The pipeline's stages. The scripts in a project's `pipelines/` call these, and nothing else of crossfield.

Each runs in the project's folder, imports only what it needs, and ends a failure with one line and an exit code.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from crossfield.system.console import command, importing
from crossfield.system.workspace import Workspace

if TYPE_CHECKING:
    from crossfield.experiment.record import RunFolder
    from crossfield.serving.model import Model

BUILD = Path("build")
_MOST_NAMED = 5


@command()
def sample() -> None:
    """Writes the sample into an empty data/. data.dvc depends on the stamp, which makes DVC run this first."""
    from crossfield.data.sample import restore

    BUILD.mkdir(exist_ok=True)
    restore(Path(), scratch=BUILD)
    (BUILD / "sample.stamp").write_text("data/ is in place\n", "utf-8")


@command()
def configure() -> None:
    """Composes conf/ and params.yaml into one file for each stage, since `dvc repro` does not run Hydra."""
    with importing():
        from crossfield.config import pipeline

    resolved = pipeline.resolve()
    pipeline.FOLDER.mkdir(parents=True, exist_ok=True)
    for name, settings in resolved.items():
        (pipeline.FOLDER / f"{name}.yaml").write_text(yaml.safe_dump(settings, sort_keys=False), "utf-8")


@command()
def prepare() -> None:
    """Splits and encodes the data, into build/data."""
    with importing():
        from crossfield.config import compose, pipeline
        from crossfield.data import prepare

    prepare.prepare(compose.to_data(pipeline.read("prepare")["data"]), BUILD / "data")


@command()
def tune() -> None:
    """Sweeps the models in `pipeline.tune`. Every model gets a file of best settings, empty if it was not swept."""
    settings = yaml.safe_load((BUILD / "config" / "tune.yaml").read_text("utf-8"))
    (BUILD / "tuned").mkdir(exist_ok=True)
    for name in settings["models"]:
        best = BUILD / "tuned" / f"{name}.yaml"
        best.write_text("{}\n", "utf-8")
        if sweep := settings["sweeps"].get(name):
            sweeper = [
                "hydra/sweeper=optuna",
                f"hydra.sweeper.n_trials={settings['trials']}",
                f"hydra.sweeper.best={best}",
            ]
            if subprocess.run(
                [sys.executable, "-m", "crossfield", "train", "-m", *sweep["overrides"], *sweeper]
            ).returncode:
                sys.exit(1)


@command()
def train(name: str) -> None:
    """Trains one model for each seed, into build/models/NAME."""
    with importing():
        from crossfield.config import pipeline
        from crossfield.data.dataset import Dataset
        from crossfield.experiment.seeds import train_seeds

    runs, after = pipeline.runs(name)
    train_seeds(runs, Dataset(BUILD / "data"), BUILD / "models" / name, BUILD / after)


@command()
def evaluate() -> None:
    """Compares the models into build/report, and saves build/winner and its refit, build/champion."""
    with importing():
        from crossfield.config import compose, pipeline
        from crossfield.data.dataset import Dataset
        from crossfield.experiment import comparison, tracking
        from crossfield.experiment.champion import Finals

    settings, workspace = pipeline.read("evaluate"), Workspace.find()
    project = compose.project(settings)
    folders = [BUILD / "models" / name for name in settings["models"]]
    finals = Finals(folders, workspace, project.evaluation, project.champion)
    finals.explain(Dataset(BUILD / "data"))
    finals.winner().save(BUILD / "winner")
    finals.champion(_refit if project.champion.refit else None).save(BUILD / "champion")
    comparison.write_results(finals.board, BUILD / "report", finals.data_name, finals.commit)
    with tracking.opened(workspace, project.experiment) as store:
        finals.log(store, BUILD / "report")


def _refit(finished: "RunFolder") -> "Model | str":
    with importing():
        from crossfield.config import pipeline
        from crossfield.data.dataset import Dataset
        from crossfield.experiment.refit import refit_on_all_rows
        from crossfield.experiment.seeds import seed_job

    runs, after = pipeline.runs(finished.record.name)
    run = next(run for run in runs if run.seed == finished.record.seed)
    return refit_on_all_rows(seed_job(run, Dataset(BUILD / "data"), finished.folder.parent, BUILD / after), finished)


@command()
def show() -> None:
    """Prints the leaderboard, registers build/champion unless it is there, and says what the registry then holds."""
    print((BUILD / "report" / "leaderboard.txt").read_text("utf-8"))
    with importing():
        from crossfield.config import compose, pipeline
        from crossfield.experiment import promotion, tracking
        from crossfield.system import cache

    settings, workspace = pipeline.read("show"), Workspace.find()
    project, program = compose.project(settings), Path(sys.executable).with_name("crossfield")
    if unused := settings["unused"]:
        more = f" and {len(unused) - _MOST_NAMED} more" if len(unused) > _MOST_NAMED else ""
        print(f"Not used: {', '.join(unused[:_MOST_NAMED])}{more}.")
        print("To read several files, make data.path their folder or a glob.\n")
    print("Report:   build/report/report.html\nModel:    build/champion")
    print(
        f"MLflow:   {os.path.relpath(program) if program.is_relative_to(Path.cwd()) else 'crossfield'} ui", flush=True
    )
    with tracking.opened(workspace, project.experiment) as store:
        state = promotion.offer(tracking.Registry(store, project.champion), BUILD / "champion")
    print("Registry: " + state.replace("\n", "\n" + " " * len("Registry: ")))
    cache.prune(workspace, project.cache_gib)
