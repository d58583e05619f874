"""Sweeps that meet trouble, and studies that go on. They run in this process, which saves its slow imports."""

import http.client
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import optuna
import pytest
import yaml
from support import ROLES, free_port, listening, mlflow_runs, started, table, train, wait_for

import crossfield
from crossfield.cli import app
from crossfield.errors import CrossfieldError
from crossfield.experiment import tracking
from crossfield.experiment.tuning import study as studies
from crossfield.experiment.tuning import sweep as sweeps
from crossfield.system import sqlite
from crossfield.system.workspace import Workspace

QUICK = ["model=mf_sgd", "fit.epochs=2", "model.solver.lr=interval(0.005,0.05)"]


@pytest.fixture(autouse=True)
def own_folder(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(log, trials, *overrides):
    options = ["hydra/sweeper=optuna", f"hydra.sweeper.n_trials={trials}", "hydra.sweeper.study_name=mine"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["crossfield", "train", "-m", *table(log, *ROLES), *options, *overrides])
        patch.setenv("HYDRA_FULL_ERROR", "1")
        app.main()


def study(file="optuna.db"):
    return optuna.load_study(study_name="mine", storage=sqlite.url_of(Path(file).resolve()))


def states():
    return [trial.state.name for trial in study().trials]


@pytest.mark.parametrize("override", ["trainer=ddp", "trainer.devices=2", "trainer.num_nodes=choice(1,2)"])
def test_a_sweep_across_ranks_is_refused(log, override):
    with pytest.raises(CrossfieldError, match="each trial in one process"):
        sweep(log, 2, "model=fm", override)
    assert not Path("optuna.db").exists()


def test_lists_and_trainer_settings_are_swept_in_a_folder_with_an_odd_name(log, tmp_path, monkeypatch):
    project = tmp_path / "why? 100%20 #1 {a}"
    project.mkdir()
    monkeypatch.chdir(project)
    space = ["model.hidden=choice([64],[32],[128,64])", "+trainer.limit_train_batches=choice(5,9)"]
    sweep(log, 2, "model=ipnn", "fit.epochs=1", *space)
    assert study().trials[0].params["model.hidden"] == "[128,64]"
    best = study().best_params["+trainer.limit_train_batches"]
    assert yaml.safe_load(Path("conf/model/ipnn_tuned.yaml").read_text())["trainer"] == {"limit_train_batches": best}
    tuned = crossfield.train(*table(log, *ROLES), "model=ipnn_tuned")
    assert tuned.metrics["valid"]["auc"] == pytest.approx(study().best_value)
    assert crossfield.load(f"runs:/{tuned.run_id}/model").name == "ipnn_tuned"
    runs = mlflow_runs(uri=sqlite.url_of(project / "mlflow.db"))
    assert runs[-1].data.tags["best.trainer.limit_train_batches"] == str(best)
    assert [json.loads(r.inputs.dataset_inputs[0].dataset.profile)["num_rows"] for r in runs] == [4000] * 4
    assert list(tmp_path.iterdir()) == [project]


def test_relative_stores_outlive_a_temporary_experiment(log, tmp_path, monkeypatch):
    copy = tmp_path / ".dvc/tmp/exps/standalone/copy"
    copy.mkdir(parents=True)
    monkeypatch.chdir(copy)
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    sweep(log, 1, *QUICK, "hydra.sweeper.storage=sqlite:///studies/all.db")
    assert len(mlflow_runs(tmp_path)) == 2 and len(study(tmp_path / "studies/all.db").trials) == 1
    assert not list(copy.rglob("*.db"))


def test_a_trial_from_another_machine_resumes_once_it_is_silent(log, monkeypatch):
    sweep(log, 1, *QUICK)
    theirs = study().ask(study().trials[0].distributions)
    last_beat = time.time() - studies.SILENCE_SECONDS + 2
    for key, value in {"sweep": "far/1 7 7", "worker": "far/1 7 7", "heartbeat": last_beat}.items():
        theirs.set_user_attr(key, value)
    sweep(log, 2, *QUICK)
    assert states() == ["COMPLETE"] * 2 and study().trials[1].params == theirs.params
    assert study().trials[1].user_attrs["heartbeat"] > last_beat + studies.SILENCE_SECONDS

    monkeypatch.setattr(studies, "_HEARTBEAT_SECONDS", 0.01)
    with studies.heartbeat(study().ask()):
        assert wait_for(lambda: study().trials[2].user_attrs.get("heartbeat"), 10) > last_beat


def test_a_released_study_goes_on_only_as_it_was(tmp_path):
    """released_study.json is what the first release recorded for a sweep of two trials on this log."""
    recorded = json.loads(Path(__file__).with_name("released_study.json").read_text())
    rows = [f"u{n % 13},i{n % 17},{1 + n * n % 5},{n * n % 7 % 2},{1_600_000_000 + 600 * n}\n" for n in range(400)]
    log = tmp_path / "moved.csv"
    log.write_text("user,item,rating,click,time\n" + "".join(rows))
    with tracking.opened(Workspace.find(), "crossfield") as store:
        parent = store.client.create_run(store.id, tags=recorded["tags"]).info.run_id
        for key, value in recorded["params"].items():
            store.client.log_param(parent, key, value)
    old = optuna.create_study(study_name="mine", storage=sqlite.url_of(tmp_path / "optuna.db"), direction="minimize")
    old.set_user_attr("identity", recorded["identity"])
    old.set_user_attr("run_id", parent)
    space = {"model.solver.lr": optuna.distributions.FloatDistribution(0.005, 0.05)}
    for value, params in recorded["trials"]:
        old.add_trial(optuna.trial.create_trial(params=params, distributions=space, value=value))

    for change, reason in [("model.dim=8", "model.dim was 64, and is 8"), ("model.solver.l2=0.1,0.2", "solver.l2")]:
        with pytest.raises(CrossfieldError, match=reason):
            sweep(log, 3, *QUICK, change)
    (tmp_path / "longer.csv").write_text(log.read_text() + rows[0].replace("u0", "u1"))
    with pytest.raises(CrossfieldError, match="its data was different"):
        sweep(tmp_path / "longer.csv", 3, *QUICK)
    sweep(log, 3, *QUICK)
    assert states() == ["COMPLETE"] * 3 and mlflow_runs()[0].data.tags["mlflow.parentRunId"] == parent
    with pytest.raises(CrossfieldError, match="Choose another name"):
        sweep(log, 4, *QUICK, "seed=1")


@pytest.fixture(scope="module")
def mlflow_port(folder):
    port = free_port()
    store = tracking.tracking_uri(Workspace(folder, folder))
    command = ["mlflow", "server", "--port", port, "--workers", "1", "--backend-store-uri", store]
    with started(*command, cwd=folder, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        wait_for(lambda: listening(port))
        yield port


@pytest.fixture
def gateway(mlflow_port, monkeypatch):
    """A proxy in front of MLflow. Where `refusal(path, body)` gives a status, that is its answer."""
    rules = SimpleNamespace(refusal=lambda path, body: None)

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, answer = rules.refusal(self.path, body), b"refused"
            if not status:
                behind = http.client.HTTPConnection("127.0.0.1", mlflow_port)
                behind.request(self.command, self.path, body, dict(self.headers))
                reply = behind.getresponse()
                status, answer = reply.status, reply.read()
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(answer)

        do_GET = do_POST = do_PUT = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rules.uri = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", rules.uri)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setattr(sweeps, "_RETRY_SECONDS", 0.1)
        yield rules
        server.shutdown()


def test_no_trial_fails_through_a_server_that_is_away(log, gateway, monkeypatch):
    def go_away(seconds, cue):
        back = []

        def refusal(path, body):
            if not back and cue in body:
                back.append(time.monotonic() + seconds)
            return 503 if back and time.monotonic() < back[0] else None

        gateway.refusal = refusal

    go_away(1, b"train_seconds")  # as the first trial ends
    sweep(log, 2, *QUICK)
    assert states() == ["COMPLETE"] * 2

    go_away(600, b"mf_sgd-trial2")
    monkeypatch.setattr(sweeps, "_PATIENCE_SECONDS", 0.3)
    with pytest.raises(CrossfieldError, match="The same command continues"):
        sweep(log, 4, *QUICK)
    gateway.refusal = lambda path, body: None
    sweep(log, 4, *QUICK)
    assert states() == ["COMPLETE"] * 4
    runs = [run for run in mlflow_runs(uri=gateway.uri) if run.data.tags["kind"] != "train"]
    assert [(run.info.status, run.data.tags.get("error")) for run in runs] == [("FINISHED", None)] * 5


def test_a_refused_upload_keeps_the_model(log, gateway, capsys):
    gateway.refusal = lambda path, body: 413 if "mlflow-artifacts" in path else None
    result = train(log, "model=mf_sgd")
    printed = capsys.readouterr().err
    assert "413" in printed and "The model is kept" in printed and crossfield.load(result.out).name == "mf_sgd"
