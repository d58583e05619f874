"""Times the commands that have no peer, as whole processes with default settings, on a small and a large log."""

import argparse
import json
import os
import shutil
from pathlib import Path
from statistics import median

import generate
import numpy as np
import optuna
import polars as pl
from harness import WORK, Figures, call, made, seconds, shown

EPOCHS, TRIALS, USERS = 3, 3, 100
ROLES = ["data.label=click", "data.rating=rating", "data.user=user", "data.item=item", "data.time=time"]

Lines = dict[str, float]


def record(run: Path) -> Figures:
    return json.loads((run / "scores" / "run.json").read_text())


def rows_per_second(run: Path) -> float:
    """Of whole epochs, with validation and checkpoints. The first is left out, as it is beside the peers."""
    found = record(run)
    return found["data"]["parts"]["train"]["rows"] / np.diff([end for _, end in found["clock"]]).mean()


def pipeline(project: Path) -> Lines:
    first = seconds("dvc", "repro", cwd=project)
    return {
        f"First `dvc repro`: the default models, at most {EPOCHS} epochs each, s": first,
        "`dvc repro` with nothing to do, s": seconds("dvc", "repro", cwd=project),
    }


def training(project: Path) -> Lines:
    runs = {run.parent.name: run for run in sorted(project.glob("build/models/*/seed0"))}
    for form in ("factorized", "superposition"):
        call("crossfield", "train", f"model.product={form}", f"fit.epochs={EPOCHS}", f"out={form}", cwd=project)
        runs[form] = project / form
    lines = {}
    for name, run in runs.items():
        if len(clock := record(run)["clock"]) > 1:
            lines[f"Training `{name}`, thousand rows/s"] = rows_per_second(run) / 1000
        else:
            lines[f"Solving `{name}`, s"] = clock[0][1]
    closing = median(end - stepped for stepped, end in record(runs["mf_time"])["clock"])
    return lines | {"`mf_time`'s closing passes and validation, ms an epoch": 1000 * closing}


def sweep(project: Path) -> Lines:
    trials = ["hydra/sweeper=optuna", f"hydra.sweeper.n_trials={TRIALS}"]
    call("crossfield", "train", "-m", "model=ipnn", "fit.epochs=1", *trials, cwd=project)
    study = optuna.load_study(study_name=None, storage=f"sqlite:///{project}/optuna.db")
    spent = [trial.user_attrs["seconds"] for trial in study.trials]
    return {"An `ipnn` trial's time outside training, s": median(each["all"] - each["training"] for each in spent)}


def use(project: Path, log: Path) -> Lines:
    ipnn, mf_time = (project / "build" / "models" / name / "seed0" for name in ("ipnn", "mf_time"))
    pl.read_csv(log, columns=["user"], infer_schema=False).unique().head(USERS).write_csv(project / "users.csv")
    commands = {
        "the default models and a blend, with the bootstrap": ["compare", *project.glob("build/models/*/seed0")],
        "`ipnn` on the whole log": ["evaluate", ipnn, log],
        "`ipnn`, the whole log to CSV": ["predict", ipnn, log, "--out", "scored.csv"],
        "`mf_time`, all users": ["recommend", mf_time, "--out", "top.csv"],
        f"`ipnn`, {USERS} users": ["recommend", ipnn, "--users", "users.csv", "--out", "top.csv"],
    }
    return {
        f"`crossfield {command[0]}`: {what}, s": seconds("crossfield", *command, cwd=project)
        for what, command in commands.items()
    }


def tour(name: str) -> Lines:
    log, project = made(f"{name}.csv", lambda path: generate.log(path, name)), WORK / f"project-{name}"
    shutil.rmtree(project, ignore_errors=True)
    os.environ["NUMBA_CACHE_DIR"] = str(project / ".crossfield" / "kernels")  # empty, as after an install
    call("crossfield", "init", project, "--data", log, *ROLES)
    (project / "params.yaml").write_text(f"fit: {{epochs: {EPOCHS}}}\n")
    return pipeline(project) | training(project) | sweep(project) | use(project, log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", default=list(generate.LOGS), help="the default is both small and large")
    logs = parser.parse_args().logs
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    tours = [tour(name) for name in logs]
    print(f"\n| Work | {' | '.join(name.title() for name in logs)} |\n| --- |{' ---: |' * len(logs)}")
    for line in tours[0]:
        print(f"| {line} | {' | '.join(shown(lines[line]) for lines in tours)} |")


if __name__ == "__main__":
    main()
