import re
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import optuna
import pytest
from support import ROLES, mlflow_runs, run, started, table, wait_for

import crossfield
from crossfield.config import compose


def sweep(log, *overrides):
    return ["crossfield", "train", "-m", *table(log, *ROLES), "hydra/sweeper=optuna", *overrides]


def trials(folder="."):
    storage = f"sqlite:///{Path(folder).resolve()}/optuna.db"
    return optuna.load_study(study_name=optuna.get_all_study_names(storage)[-1], storage=storage).trials


def states():
    if not Path("optuna.db").exists():
        return Counter()
    with closing(sqlite3.connect("optuna.db", timeout=60)) as database:
        return Counter(state for (state,) in database.execute("SELECT state FROM trials"))


def test_a_killed_sweep_goes_on(log):
    command = sweep(log, "model=mf_sgd", "fit.epochs=12", "hydra.sweeper.n_trials=14")
    with started(*command) as process:
        wait_for(lambda: process.poll() is not None or (states()["COMPLETE"] >= 4 and states()["RUNNING"]))
    before = [trial for trial in trials() if trial.state.is_finished()]
    printed, after = run(*command), trials()
    assert after[: len(before)] == before and len(re.findall(r"-trial\d+:  ?(?:done|pruned)", printed)) == 14 - len(
        before
    )
    assert len({str(trial.params) for trial in after}) == 14 and set(states()) == {"COMPLETE", "PRUNED"}

    (parent,), children = ([r for r in mlflow_runs() if r.data.tags["kind"] == kind] for kind in ("sweep", "trial"))
    finished = [r for r in children if r.info.status == "FINISHED"]
    assert len(finished) == 14 and all(r.data.tags["mlflow.parentRunId"] == parent.info.run_id for r in children)
    assert sum(r.info.run_name.endswith("-pruned") for r in finished) == states()["PRUNED"]
    assert not any(key.startswith("test") for r in children for key in r.data.metrics)
    artifacts = Path(parent.info.artifact_uri.removeprefix("file://"))
    assert {path.name for path in artifacts.iterdir()} == {"history.html", "importance.html", "mf_sgd_tuned.yaml"}

    assert after[0].params["model.solver.lr"] == compose.load(["model=mf_sgd"]).model.solver.lr
    best = min(trial.value for trial in after if trial.state.name == "COMPLETE")
    assert crossfield.train(*table(log, *ROLES), "model=mf_sgd_tuned").metrics["valid"]["rmse"] == pytest.approx(best)


def test_parallel_trials_share_an_fm_and_survive_failures(log, tmp_path):
    space = '{model.dropout:"choice(0.1,7)",model.hidden:"choice([8],[8,4])",model.solver.l2:"range(1,9,2)"}'
    options = [
        "model=fnn",
        "fit.epochs=2",
        "hydra/launcher=joblib",
        "hydra.launcher.n_jobs=2",
        "hydra.sweeper.n_trials=6",
    ]
    run(*sweep(log, *options, f"hydra.sweeper.params={space}"), cwd=tmp_path)
    found = trials(tmp_path)
    assert {(trial.params["model.dropout"], trial.state.name) for trial in found} == {(0.1, "COMPLETE"), (7, "FAIL")}
    assert len({trial.user_attrs["worker"] for trial in found}) == 2
    assert sum(r.info.run_name.startswith("fm-") for r in mlflow_runs(tmp_path)) == 1


def test_a_sweep_that_only_fails_says_why(log, tmp_path):
    command = sweep(log, "model=mf_sgd", "model.solver.lr=interval(50.0,90.0)", "hydra.sweeper.n_trials=2")
    assert re.search("error: No trial of 2 finished.*diverged", run(*command, cwd=tmp_path, ok=False))
