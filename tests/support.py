"""Data of our own making, and ways to run crossfield on it."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import polars as pl
import psutil

import crossfield
from crossfield import testing
from crossfield.config import compose
from crossfield.data.prepare import prepared
from crossfield.testing import make_log  # noqa: F401

ROOT = Path(__file__).parents[1]
RANKERS = ["ease", "ease_time", "ials", "next_item"]
_LISTED = {path.stem for path in (ROOT / "conf" / "model").glob("*.yaml") if not path.stem.endswith("_tuned")}
MODELS = sorted(_LISTED - set(RANKERS))  # those that score rows
ROLES = testing.ROLES


def table(path, *overrides):
    """Without history, unless the overrides speak of it."""
    plain = [] if any("data.history" in override for override in overrides) else ["data.history=false"]
    return ["data=table", f"data.path={path}", *plain, *overrides]


def prepare(*overrides):
    run = compose.run_settings(overrides)
    return prepared(run.data, run.workspace)


def train(path, *overrides):
    return crossfield.train(*table(path, *ROLES, "fit.epochs=3", *overrides))


def make_events(users=150, items=80, each=14, seed=0):
    """Users walk along a ring of items in small steps and never come back, so neighbours and order both tell."""
    rng = np.random.default_rng(seed)
    item = (rng.integers(items, size=(users, 1)) + rng.integers(1, 4, (users, each)).cumsum(1)) % items
    time = 1_600_000_000 + np.sort(rng.integers(10**7, size=(users, each)))
    return pl.DataFrame(
        {
            "user": np.repeat([f"u{n}" for n in range(users)], each),
            "item": [f"i{n}" for n in item.ravel()],
            "time": time.ravel(),
        }
    ).sort("time")


def rank(path, *overrides):
    return crossfield.train(*table(path, "data.user=user", "data.item=item", "data.time=time", *overrides))


def decoded(dataset, part, field):
    """The values of a single-valued field, with None for the fallback."""
    position = [f.name for f in dataset.encoder.fields].index(field)
    codes = getattr(dataset, part)["ids"][:, position] - dataset.encoder.layout.offsets[position]
    return [[None, *dataset.encoder.vocabularies[field]][code] for code in codes]


def blocks(page, *languages):
    """The examples on a page of the docs."""
    found = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def environment(**extra):
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | extra


def run(*command, cwd=None, ok=True, traceback=False, **env):
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment(**env), capture_output=True, text=True)
    assert (done.returncode == 0) == ok, done.stdout + done.stderr
    assert ("Traceback" in done.stderr) == traceback, done.stderr
    return done.stdout + done.stderr


@contextmanager
def started(*command, cwd=None, **env):
    """A process that is killed, with all its children, when the block ends."""
    process = subprocess.Popen(list(map(str, command)), cwd=cwd, env=environment(**env), start_new_session=True)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for child in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        process.wait()


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def served(uri):
    """A function that posts records to a real `mlflow models serve`."""
    port = free_port()

    def post(records):
        body, headers = json.dumps({"dataframe_records": records}).encode(), {"Content-Type": "application/json"}
        with urlopen(Request(f"http://127.0.0.1:{port}/invocations", body, headers)) as reply:
            return pl.DataFrame(json.load(reply)["predictions"])

    command = ["mlflow", "models", "serve", "-m", uri, "--env-manager", "local", "-p", port]
    with started(*command, MLFLOW_TRACKING_URI=f"sqlite:///{Path('mlflow.db').resolve()}"):
        wait_for(lambda: listening(port))
        yield post


def mlflow_runs(folder=None, uri=None):
    from mlflow import MlflowClient

    client = MlflowClient(uri or f"sqlite:///{Path(folder or '.').resolve() / 'mlflow.db'}")
    return client.search_runs([client.get_experiment_by_name("crossfield").experiment_id])
