"""Bad input, signals, a lost server, a moved project."""

import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from support import ROLES, free_port, listening, mlflow_runs, run, started, table, train, wait_for

import crossfield
from crossfield.errors import CrossfieldError
from crossfield.experiment import tracking
from crossfield.settings.run import Champion
from crossfield.system import files
from crossfield.system.console import redact
from crossfield.system.workspace import Workspace


def weights(out):
    return crossfield.load(out).members[0].scorer.state_dict()


def checkpointed(folder):
    return list(Path(folder).glob(".crossfield/checkpoints/*/fit/state.pt"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.dimm=8", "Did you mean 'model.dim'"),
        ("model=ipn", "mf_als"),
        ("data.path=nowhere.csv", "No such file: nowhere.csv"),
        ("data.label=clik", "Did you mean 'click'"),
        ("fit.epochs=0", "fit.epochs: input should be greater than 0"),
    ],
)
def test_bad_input_gets_one_message(log, override, message):
    assert message in run("crossfield", "train", *table(log, *ROLES, override, "out=bad"), ok=False)
    assert not Path("bad").exists()


@pytest.mark.parametrize(
    "override", ["+model.dropot=0.1", "model.product=cross", "model.hidden=[]", "+trainer.speed=9"]
)
def test_bad_settings_are_named(log, override):
    with pytest.raises(CrossfieldError, match=override.partition("=")[0].rpartition(".")[2]):
        train(log, override)


def test_every_way_of_stopping_resumes_to_the_same_model(log, tmp_path):
    overrides = table(log, *ROLES, "model=fm", "fit.epochs=16", "fit.patience=null")
    command = ["crossfield", "train", *overrides, "out=out"]
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGKILL):
        before = [path.stat().st_mtime_ns for path in checkpointed(tmp_path)]
        with started(*command, cwd=tmp_path) as process:
            wait_for(lambda before=before: (now := checkpointed(tmp_path)) and [now[0].stat().st_mtime_ns] != before)
            process.send_signal(number)
            assert process.wait(60) != 0
        assert not (tmp_path / "out/metrics.json").exists()
    assert "resuming after epoch" in run(*command, cwd=tmp_path)
    torch.testing.assert_close(weights(tmp_path / "out"), weights(crossfield.train(*overrides).out), atol=0, rtol=0)
    assert sorted(r.info.status for r in mlflow_runs(tmp_path)) == ["FINISHED", "KILLED", "KILLED", "KILLED"]
    assert not checkpointed(tmp_path)


def test_a_live_run_is_left_alone():
    with (
        tracking.opened(Workspace.find(), "crossfield") as store,
        store.run("live", {}, {}) as live,
        tracking.opened(Workspace.find(), "crossfield") as other,
    ):
        assert other.status(live.id) == "RUNNING"


def test_out_deletes_nothing_of_the_users(log, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for seed in (0, 1):
        train(log, "model=mf_sgd", f"out={tmp_path}", f"seed={seed}")
    (tmp_path / "model/mine.txt").write_text("mine")
    with pytest.raises(CrossfieldError, match=r"mine\.txt"):
        train(log, "model=mf_sgd", f"out={tmp_path}")
    assert (tmp_path / "notes.txt").exists() and crossfield.load(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit")
def test_a_disk_that_takes_no_more_is_one_clear_error(log, tmp_path):
    limited = ["bash", "-c", 'ulimit -f 20; exec "$@"', "-"]
    printed = run(*limited, "crossfield", "train", *table(log, *ROLES), cwd=tmp_path, ok=False)
    assert printed.startswith("error:") and "too large" in printed


def test_a_moved_project_keeps_its_artifacts(log, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    result = train(log, "model=mf_sgd")
    with tracking.opened(Workspace.find(), "crossfield") as store:
        registry = tracking.Registry(store, Champion())
        run_id, uri = result.run_id, registry.uri(registry.register(result.out / "model"))
    shutil.copytree(tmp_path / "here", tmp_path / "over there")
    monkeypatch.chdir(tmp_path / "over there")
    shutil.rmtree(tmp_path / "here")
    assert crossfield.load(f"runs:/{run_id}/model").name == crossfield.load(uri).name == "mf_sgd"


def test_a_lost_server_loses_no_model_and_no_secret(log, tmp_path):
    port = free_port()
    server = ["mlflow", "server", "--port", port, "--workers", "1", "--backend-store-uri", "sqlite:///server.db"]
    secrets = {
        "MLFLOW_TRACKING_URI": f"http://me:hunter2hunter2@127.0.0.1:{port}",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    }
    overrides = table(log, *ROLES, "model=fm", "fit.epochs=15", "fit.patience=null", "out=out")
    with started(*server, cwd=tmp_path, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false") as process:
        wait_for(lambda: listening(port))
        with started(
            "bash", "-c", '"$@" >printed 2>&1', "-", "crossfield", "train", *overrides, cwd=tmp_path, **secrets
        ) as job:
            wait_for(lambda: checkpointed(tmp_path))
            run("kill", "-9", "--", f"-{process.pid}")
            assert job.wait(120) == 0
    assert "crossfield log out" in (tmp_path / "printed").read_text()
    run("crossfield", "log", "out", cwd=tmp_path, MLFLOW_TRACKING_URI="sqlite:///server.db2")
    (logged,) = mlflow_runs(uri=f"sqlite:///{tmp_path}/server.db2")
    assert logged.data.metrics["test_auc"] == files.read_json(tmp_path / "out/metrics.json")["test"]["auc"]
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_redaction(monkeypatch):
    monkeypatch.setenv("MY_API_TOKEN", "abcdefgh1234")
    text = "postgresql://me:p@ss@db/x?sslpassword=abc&a=1 says abcdefgh1234"
    assert redact(text) == "postgresql://***@db/x?sslpassword=***&a=1 says ***"
