"""A script in a fork of the stage server behaves as it does under plain `python`, and the server ends with DVC."""

import os
import shutil
import signal
import sys

import psutil
import pytest
import yaml
from support import run, started, wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="there is no server elsewhere")

SCRIPT = """
import atexit, os, signal, sys, time
from pathlib import Path

stage, warm = os.environ["DVC_STAGE"], "torch" in sys.modules and "polars" not in sys.modules
atexit.register(print, "bye from", stage)
left_open = open(f"{stage}.txt", "w")
left_open.write(repr([__name__, sys.argv, sys.path[0], warm]))

def wait():
    Path("pids").write_text(f"{stage} {os.getpid()} {os.getppid()}")
    time.sleep(100)

if stage == "fails":
    sys.exit(3)
if stage == "raises":
    raise KeyError("mine")
if stage.startswith("waits"):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        wait()
    except KeyboardInterrupt:
        time.sleep(0.3)  # a second signal would land here
        Path(f"{stage}.cleaned").touch()
        sys.exit(4)
"""
STOPS = {"waits_ctrl_c": signal.SIGINT, "waits_term": signal.SIGTERM, "waits_kill": signal.SIGKILL}


def test_a_fork_stands_in_for_its_stage(tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/it.py").write_text(SCRIPT)
    stage = {"cmd": "python -m crossfield.warm scripts/it.py 'a b'"}
    stages = {name: stage | {"deps": ["first.txt"]} for name in ("second", "fails", "raises", *STOPS)}
    stages["first"] = stage | {"outs": ["first.txt"]}
    (tmp_path / "dvc.yaml").write_text(yaml.safe_dump({"stages": stages}))
    run("dvc", "init", "--no-scm", cwd=tmp_path, DVC_NO_ANALYTICS="1")
    pids, processes = tmp_path / "pids", []

    command = ["bash", "-c", "exec dvc repro --keep-going >printed 2>&1"]
    # DVC runs a stage through $SHELL. Bash becomes the stage, while dash stays between and itself dies of Ctrl-C.
    with started(*command, cwd=tmp_path, DVC_NO_ANALYTICS="1", PYTHONUNBUFFERED="", SHELL=shutil.which("bash")) as dvc:
        for _ in STOPS:
            name, *fork_and_server = wait_for(lambda: pids.exists() and pids.read_text()).split()
            processes += [psutil.Process(int(pid)) for pid in fork_and_server]
            pids.unlink()
            if name == "waits_ctrl_c":
                os.killpg(dvc.pid, STOPS[name])
            else:
                psutil.Process(dvc.pid).children(recursive=True)[-1].send_signal(STOPS[name])
        dvc.wait(60)
    wait_for(lambda: all(map(gone, processes)), 5)

    printed = (tmp_path / "printed").read_text()
    for name in ("first", "second", "fails"):
        expected = ["__main__", ["scripts/it.py", "a b"], str(tmp_path / "scripts"), name != "first"]
        assert (tmp_path / f"{name}.txt").read_text() == repr(expected) and f"bye from {name}" in printed
    assert "KeyError: 'mine'" in printed
    assert [printed.count(f"exited with {status}\n") for status in (3, 1, 4)] == [1, 1, 2]
    assert sorted(path.stem for path in tmp_path.glob("*.cleaned")) == ["waits_ctrl_c", "waits_term"]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
