import os
import subprocess
import sys

import pytest
from filelock import FileLock

from crossfield.system import cache
from crossfield.system.workspace import Workspace

MIB = 2**-10  # in GiB
USER = """
import sys
from crossfield.system import cache, workspace
here = workspace.Workspace.find()
cache.use(here, here.cache("data") / "a")
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path, tmp_path)


def fill(workspace, *names):
    """Entries of 1 MiB each, the oldest first."""
    entries = [workspace.cache(name.split("/")[0]) / name.split("/")[1] for name in names]
    for moment, entry in enumerate(entries):
        file = entry if entry.suffix == ".parquet" else entry / "arrays"
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(bytes(2**20))
        os.utime(entry, (moment, moment))
    return entries


def test_the_least_recently_used_go_and_results_stay(workspace, tmp_path):
    results = [tmp_path / name / "model" for name in ("outputs", "mlartifacts")]
    for result in results:
        result.parent.mkdir()
        result.write_bytes(bytes(2**20))
    entries = fill(workspace, "frames/a.parquet", "data/b", "fm/c", "data/d")
    (workspace.cache("data") / "link").symlink_to(results[0].parent)
    assert cache.prune(workspace, 5 * MIB) == []
    assert cache.prune(workspace, 2.5 * MIB) == entries[:2]
    assert [entry.exists() for entry in entries] == [False, False, True, True]
    assert len(cache.prune(workspace, 0)) == 3 and all(result.exists() for result in results)


def test_an_entry_stays_while_its_user_lives(workspace, tmp_path):
    used, idle, later = fill(workspace, "data/a", "data/b", "data/c")
    with subprocess.Popen([sys.executable, "-c", USER], cwd=tmp_path, stdin=-1, stdout=-1) as user:
        user.stdout.readline()
        cache.use(workspace, later)
        assert cache.prune(workspace, 0) == [idle]
        user.kill()
    (idle,) = fill(workspace, "data/b")
    assert cache.prune(workspace, 0) == [idle, used]


def test_an_entry_that_is_being_made_stays(workspace):
    entries = fill(workspace, "data/.partial.a", "checkpoints/b-0")
    with FileLock(workspace.cache("data") / "a.lock"), FileLock(workspace.cache("locks") / "b-0"):
        assert cache.prune(workspace, 0) == []
    assert cache.prune(workspace, 0) == entries
