"""A user's model, written as docs/own-models.md says, in a project of its own."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import blocks, edit, make_log, run, served

import crossfield

ROWS = make_log().tail(50)


@pytest.fixture(scope="module")
def project(folder):
    make_log().write_csv("log.csv")
    run("crossfield", "init", "project", "--data", "log.csv")
    project = folder / "project"
    for name, (_, text) in zip(
        ("mine.py", "conf/model/mine.yaml", "test_mine.py"), blocks("own-models.md", "python", "yaml"), strict=True
    ):
        (project / name).write_text(text)
    listed = (project / "conf/pipeline.yaml").read_text()
    models = "  lr: {after: data}\n  mine: {after: data}\n"
    (project / "conf/pipeline.yaml").write_text(re.sub(r"(  \w+: \{after.*\n)+", models, listed))
    edit(project / "conf/config.yaml", "epochs: 100", "epochs: 8")
    assert re.search(r"\n ?mine +0\.[78]", run("dvc", "repro", cwd=project))
    shutil.copytree(project / "build/models/mine/seed0/model", folder / "saved")
    ROWS.write_csv(folder / "rows.csv")
    return project


def predict(model, cwd, *options, ok=True):
    return run("crossfield", "predict", model, Path("rows.csv").resolve(), "--out", "out.csv", *options, cwd=cwd, ok=ok)


@pytest.mark.slow
def test_it_meets_the_contract(project):
    assert re.search(r"^\d+ passed", run(sys.executable, "-m", "pytest", "-q", "test_mine.py", cwd=project), re.M)


def test_a_model_folder_alone_runs_no_code(project, folder, monkeypatch):
    (folder / "mine.py").write_text("open('ran', 'w').close()\n" + (project / "mine.py").read_text())
    assert "--allow mine.MyNet" in predict("saved", folder, ok=False)
    bundle = shutil.copytree(folder / "saved", folder / "bundle")
    shutil.copytree(project / "conf", bundle / "conf")
    shutil.copy(folder / "mine.py", bundle)
    monkeypatch.chdir(bundle)
    with pytest.raises(crossfield.errors.CrossfieldError, match="--allow"):
        crossfield.load(".")
    monkeypatch.chdir(folder)
    assert not list(folder.rglob("ran"))
    predict("saved", folder, "--allow", "mine.MyNet")


@pytest.mark.slow
def test_it_sweeps_and_serves(project, monkeypatch):
    sweep = ["-m", "model=mine", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "hydra/launcher=joblib"]
    assert "2 trials complete" in run("crossfield", "train", *sweep, cwd=project)
    monkeypatch.chdir(project)
    result = crossfield.train("model=mine_tuned")
    with served(f"runs:/{result.run_id}/model") as post:
        expected = result.model.predict(ROWS)["click_probability"]
        np.testing.assert_allclose(post(ROWS.to_dicts()).to_series(), expected, atol=1e-5)


def test_an_edit_retrains_it_alone_and_outdates_its_saved_models(project, folder):
    edit(project / "mine.py", "(1 + attended)", "(2 + attended)")
    assert "has changed since" in predict(folder / "saved", project, ok=False)
    edit(project / "mine.py", "return self.head", "return 1 / 0 * self.head")
    printed = run("dvc", "repro", cwd=project, traceback=True)
    assert re.findall(r"Running stage 'train@(\w+)'", printed) == ["mine"]
    assert "Left out: mine failed: ZeroDivisionError" in (project / "build/report/leaderboard.txt").read_text()
