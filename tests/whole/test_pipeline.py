"""Real DVC, on a project that `crossfield init` makes."""

import json
import re
import shutil

import psutil
import pytest
import yaml
from support import ROOT, make_log, mlflow_runs, run

GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def trained(project):
    return sorted(re.findall(r"Running stage 'train@(\w+)'", run("dvc", "repro", cwd=project)))


@pytest.fixture(scope="module")
def project(folder):
    make_log().drop("time").with_row_index("Row").rename({"user": "User ID"}).write_csv("my log.csv", separator=";")
    shown = run("crossfield", "init", "project", "--data", "my log.csv")
    assert all(part in shown for part in ("label: click", "user: user_id", "genres: multi", "'row' is different"))
    project = folder / "project"
    listed = yaml.safe_load((project / "conf/pipeline.yaml").read_text())["models"]
    for name in listed.keys() - {"fm", "fnn", "ipnn", "gbdt", "mf_time", "ease"}:
        edit(project / "conf/pipeline.yaml", f"  {name}: {{after: {listed[name]['after']}}}\n", "")
    edit(project / "conf/model/gbdt.yaml", "num_leaves: 31", "num_leaves: 1")  # which LightGBM refuses
    (project / "data/day2.csv").write_text("click\n1\n")
    run("dvc", "add", "data", cwd=project)
    edit(project / "conf/config.yaml", "epochs: 100", "epochs: 3")
    edit(project / "conf/pipeline.yaml", "seeds: null", "seeds: [0, 1]")
    run(*GIT, "add", ".", cwd=project)
    run(*GIT, "commit", "-m", "start", cwd=project)
    printed = run("dvc", "repro", cwd=project, traceback=True)
    assert "Leaderboard: 400 test rows" in printed and "Left out: mf_time needs a time column" in printed
    assert "Left out: gbdt failed" in printed and "Not used: data/day2.csv" in printed
    assert "build/champion recommends with" in printed
    assert "warn" not in printed.lower()
    running = [process.info for process in psutil.process_iter(["cmdline", "cwd"])]
    assert not [each for each in running if each["cwd"] == str(project) and each["cmdline"]]
    return project


def test_first_run(project):
    assert run("git", "status", "--short", cwd=project) == "?? dvc.lock\n"
    runs = [r for r in mlflow_runs(project) if r.data.tags["kind"] == "train" and r.data.tags["model"] != "gbdt"]
    assert sorted(r.info.run_name for r in runs) == [
        f"{m}-my_log-seed{s}" for m in ("ease", "fm", "fnn", "ipnn") for s in (0, 1)
    ]
    for tag in ("data_digest", "version.torch", "mlflow.source.git.commit"):
        assert all(r.data.tags[tag] and r.info.status == "FINISHED" for r in runs)
    header = run("dvc", "metrics", "show", cwd=project).splitlines()[0]
    assert header.split()[1].startswith("valid") and "valid_auc" in header and "test" not in header
    assert len(header) <= 110
    run("dvc", "plots", "show", cwd=project)
    assert "false positive rate" in (project / "dvc_plots/index.html").read_text()


def test_an_edit_retrains_only_what_it_touches(project):
    edit(project / "conf/model/fm.yaml", "name: fm", "name: fm  # a comment")
    assert trained(project) == []
    edit(project / "conf/model/ipnn.yaml", "dim: 16", "dim: 4")
    assert trained(project) == ["ipnn"]
    edit(project / "conf/model/fm.yaml", "dim: 16", "dim: 4")
    assert trained(project) == ["fm", "fnn"]


def test_a_clone_pulls_and_retrains_nothing(project, folder):
    run("dvc", "remote", "add", "-d", "shelf", folder / "remote", cwd=project)
    run("dvc", "push", cwd=project)
    run(*GIT, "add", ".", cwd=project)
    run(*GIT, "commit", "-m", "results", cwd=project)
    run("git", "clone", project, "clone")
    assert "dvc pull" in run("dvc", "repro", cwd="clone", ok=False)
    run("dvc", "pull", cwd="clone")
    assert trained("clone") == []


def test_experiments_and_the_tuning_stage(project):
    assert "Did you mean 'fit.epochs'" in run("dvc", "exp", "run", "-S", "++fit.epoch=2", cwd=project, ok=False)
    run("git", "checkout", "params.yaml", cwd=project)
    changes = ["-S", "++ipnn.dim=6", "-S", "++pipeline.tune=[ipnn]", "-S", "++pipeline.trials=2"]
    printed = run("dvc", "exp", "run", "--temp", *changes, cwd=project)
    assert re.findall(r"Running stage 'train@(\w+)'", printed) == ["ipnn"]
    assert '"dim": 6' in json.dumps(json.loads(run("dvc", "exp", "show", "--json", cwd=project)))
    header = run("dvc", "exp", "show", "--csv", cwd=project).splitlines()[0].partition(",winner,")[0]
    figures = header.partition(",Created,")[2].removeprefix("parent,").split(",")
    assert figures[0] == "valid_auc" and sorted(figures[1:]) == ["valid.fm", "valid.fnn", "valid.ipnn", "valid_ndcg"]
    runs = mlflow_runs(project)
    best = next(r for r in runs if r.data.tags["kind"] == "sweep").data.tags["best.model.solver.l2"]
    assert (
        next(r for r in runs if r.info.run_name.startswith("ipnn-my_log-seed0-")).data.params["model.solver.l2"] == best
    )


def test_the_sample_appears_and_the_users_files_stay(folder):
    run("crossfield", "init", "fresh")
    run("dvc", "repro", "prepare", cwd="fresh")
    assert (folder / "fresh/data.dvc").read_text() == (ROOT / "data.dvc").read_text()
    summary = json.loads((folder / "fresh/build/data/summary.json").read_text())
    assert [part["rows"] for part in summary["parts"].values()] == [80_560, 9_722, 9_722]
    shutil.copy("my log.csv", "fresh/data/mine.csv")
    run("dvc", "repro", "data.dvc", cwd="fresh")
    assert (folder / "fresh/data/mine.csv").exists()
    assert yaml.safe_load((folder / "fresh/data.dvc").read_text())["outs"][0]["nfiles"] == 3
    assert "already has" in run("crossfield", "init", "fresh", ok=False)


def test_a_stage_that_writes_the_log_must_run_first(project):
    stage = ["stage", "add", "-n", "fetch", "-o", "fetched.csv", "cp 'data/my log.csv' fetched.csv"]
    run("dvc", *stage, cwd=project)
    (project / "params.yaml").write_text("data: {path: fetched.csv}\n")
    printed = run("dvc", "repro", cwd=project, ok=False)
    assert "Add fetched.csv to the deps of `configure`" in printed and "Leaderboard" not in printed
