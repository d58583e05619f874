"""Click and rating prediction: `train` a model, then `load` it to predict and recommend."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from crossfield.experiment.run import Result
    from crossfield.serving.model import Model

# Set before any dependency is imported, and inherited by every process that we start.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # the default waits minutes for a lost server
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("DVC_NO_ANALYTICS", "1")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Numba caches its kernels beside the package or else in the home folder, and fails if it can write to neither.
if not any(os.access(folder, os.W_OK) for folder in (Path(__file__).parent, os.path.expanduser("~"))):  # noqa: PTH111
    os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(".crossfield/kernels").resolve()))


def load(source: str | os.PathLike[str]) -> "Model":
    """Open a saved model from its folder, or from an MLflow `runs:/` or `models:/` URI."""
    from crossfield.serving.storage import read_model

    if not str(source).startswith(("runs:/", "models:/")):
        return read_model(Path(source))

    from crossfield.experiment.tracking import downloaded_model
    from crossfield.system.workspace import Workspace

    with downloaded_model(Workspace.find(), str(source)) as folder:
        return read_model(folder)


def train(*overrides: str, rows: Any = None) -> "Result":
    """Do what `crossfield train` does with these overrides. `rows`, a Polars or pandas frame, replaces `data.path`."""
    from crossfield.config import compose
    from crossfield.experiment import run

    return run.train(compose.run_settings(overrides, rows))
