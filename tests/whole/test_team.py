"""Many processes at once. The slow tests need the `ray` and `postgres` extras, and PostgreSQL's programs."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import optuna
import polars as pl
import psutil
import pytest
import torch
from support import ROLES, free_port, listening, make_log, mlflow_runs, run, started, table, wait_for

import crossfield
from crossfield.system import files

RANK = """
import os, sys, torch, crossfield
from crossfield.config import compose
from crossfield.experiment import run
work = run.Job(compose.run_settings(sys.argv[1:])).fitting()
work.fit(lambda _: None)
torch.save(work.learner.state_dict(), f"rank{os.environ['RANK']}.pt")
crossfield.train(*sys.argv[1:], "seed=1", "out=out")
"""


@pytest.mark.parametrize("count", [3, pytest.param(8, marks=pytest.mark.slow)])
def test_runs_started_at_once_share_a_new_folder(log, count, tmp_path):
    command = ["crossfield", "train", *table(log, *ROLES), "model=mf_sgd", "fit.epochs=2"]
    with ExitStack() as stack:
        processes = [stack.enter_context(started(*command, f"seed={seed}", cwd=tmp_path)) for seed in range(count)]
        assert [process.wait(400) for process in processes] == [0] * count
    assert [r.info.status for r in mlflow_runs(tmp_path)] == ["FINISHED"] * count
    assert len(list(tmp_path.glob(".crossfield/data/*/summary.json"))) == 1


def test_two_nodes_train_one_model(log, tmp_path):
    overrides = [*table(log, *ROLES), "fit.epochs=8", "fit.batch_size=128"]
    (tmp_path / "rank.py").write_text(RANK)
    node = ["torchrun", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    script = ["rank.py", *overrides, "trainer=ddp", "trainer.num_nodes=2"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(started(*node, f"--node-rank={n}", *script, cwd=tmp_path, **loopback)) for n in (0, 1)
        ]
        assert [process.wait(240) for process in nodes] == [0, 0]
    torch.testing.assert_close(*(torch.load(tmp_path / f"rank{n}.pt") for n in (0, 1)), atol=0, rtol=0)
    assert len(mlflow_runs(tmp_path)) == 1
    shared, record = files.read_json(tmp_path / "out/metrics.json"), files.read_json(tmp_path / "out/scores/run.json")
    assert max(epoch["valid_auc"] for epoch in record["history"]) == shared["valid"]["auc"]  # as one process finds
    alone = [crossfield.train(*overrides, f"seed={seed}").metrics["valid"]["auc"] for seed in (0, 1, 2)]
    print("two ranks", shared["valid"]["auc"], "one process", alone)
    assert abs(shared["valid"]["auc"] - alone[1]) <= max(alone) - min(alone) + 0.002


@pytest.mark.slow
def test_fifty_kills_change_no_prediction(folder):
    make_log(20_000, users=300, items=200).write_csv("kills.csv")
    run("crossfield", "init", "calm", "--data", "kills.csv")
    models = "models: {fm: {after: data}, fnn: {after: models/fm}, mf_time: {after: data}}"
    Path("calm/conf/pipeline.yaml").write_text(f"# @package pipeline\n{models}\nseeds: null\ntune: []\ntrials: 1\n")
    shutil.copytree("calm", "unused")
    start = time.monotonic()
    run("dvc", "repro", cwd="calm")
    whole = min(time.monotonic() - start, 22)  # kills fall all through a run, unless this one had to compile

    def predictions(project):
        scores = [
            pl.read_parquet(path).to_dicts() for path in sorted(project.glob("build/models/*/*/scores/test.parquet"))
        ]
        return scores, crossfield.load(project / "build/champion").predict(make_log(50)).to_dicts()

    rng, kills = random.Random(0), 0
    while kills < 50:
        project = shutil.copytree("unused", Path(tempfile.mkdtemp(dir=folder)) / "project")
        while True:  # each rerun may be killed in its turn
            with started("dvc", "repro", cwd=project) as process, suppress(subprocess.TimeoutExpired):
                assert process.wait(rng.uniform(0.3, whole) if kills < 50 else 600) == 0
                break
            kills += 1
            for lock in (project / ".dvc/tmp/rwlock", project / "dvc.lock"):
                if lock.exists() and not lock.stat().st_size:
                    lock.unlink()  # as docs/scaling.md says: DVC was killed while it rewrote this
        assert predictions(project) == predictions(folder / "calm")
        assert "RUNNING" not in {r.info.status for r in mlflow_runs(project)}


@pytest.fixture
def postgres():
    """The address of a server on loopback, with the databases `mlflow` and `optuna`."""
    programs = Path(shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"))).resolve().parent
    as_owner = ["runuser", "-u", "postgres", "--"] if os.geteuid() == 0 else []  # it refuses to run as root
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        if as_owner:
            shutil.chown(home, "postgres")
        run(*as_owner, programs / "initdb", "-A", "trust", "-U", "team", "-D", home, cwd=home)
        with started(*as_owner, programs / "postgres", "-D", home, "-h", "127.0.0.1", "-p", port, "-k", home, cwd=home):
            client = ["-h", "127.0.0.1", "-p", str(port), "-U", "team"]
            wait_for(lambda: subprocess.run([programs / "pg_isready", "-q", *client]).returncode == 0)
            for name in ("mlflow", "optuna"):
                run(programs / "createdb", *client, name)
            yield f"postgresql+psycopg2://team:hunter2hunter2@127.0.0.1:{port}"


@pytest.mark.slow
def test_a_sweep_on_ray_and_postgres_outlives_a_worker(log, postgres, tmp_path):
    port = free_port()
    server = ["mlflow", "server", "--port", port, "--workers", "1", "--backend-store-uri", f"{postgres}/mlflow"]
    command = [
        "crossfield",
        "train",
        "-m",
        *table(log, *ROLES),
        "model=fm",
        "hydra/sweeper=optuna",
        "hydra/launcher=ray",
    ]
    options = ["hydra.sweeper.n_trials=8", "hydra.sweeper.n_jobs=2", f"hydra.sweeper.storage={postgres}/optuna"]
    storage = optuna.storages.RDBStorage(f"{postgres}/optuna")

    def trials():
        return [trial for study in storage.get_all_studies() for trial in storage.get_all_trials(study._study_id)]

    with started(*server, cwd=tmp_path, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"):
        wait_for(lambda: listening(port))
        with started(*command, *options, cwd=tmp_path, MLFLOW_TRACKING_URI=f"http://127.0.0.1:{port}") as sweep:
            victim = wait_for(
                lambda: next((t for t in trials() if t.state.name == "RUNNING" and t.intermediate_values), None)
            )
            family = psutil.Process(sweep.pid).children(recursive=True)
            addresses = {c.laddr.ip for p in family for c in p.net_connections() if c.status == "LISTEN"}
            assert addresses and all(ip.endswith("127.0.0.1") or ip == "::1" for ip in addresses), addresses
            psutil.Process(int(victim.user_attrs["worker"].split()[-2])).kill()
            assert sweep.wait(400) == 0
        assert len(trials()) == 8 and {trial.state.name for trial in trials()} <= {"COMPLETE", "PRUNED"}
        assert trials()[victim.number].user_attrs["worker"] != victim.user_attrs["worker"]
        assert [r.info.status for r in mlflow_runs(uri=f"http://127.0.0.1:{port}")] == ["FINISHED"] * 9
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
