import os

# Two test workers share the cores. Tests of threading ask for more.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("MLFLOW_TRACKING_URI", None)

import pytest
from support import make_log


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    """Each test file works in a folder of its own."""
    path = tmp_path_factory.mktemp("work")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path)
        yield path


@pytest.fixture(scope="module")
def log(folder):
    make_log().write_csv(folder / "log.csv")
    return folder / "log.csv"
