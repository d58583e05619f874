import os

# Two test workers share the cores. Tests of threading ask for more.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("MLFLOW_TRACKING_URI", None)

import pytest
from support import make_log


def pytest_collection_modifyitems(items):
    """The longest files go first, so that the workers finish together."""
    items.sort(key=lambda item: (item.path.name != "test_pipeline.py", item.path.parent.name != "whole"))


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
