"""Click and rating prediction: `train`, `compare` and `evaluate` models; `load` one to predict and recommend."""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl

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
# By default a waiting OpenMP thread spins for milliseconds, on the very core that a displaced one needs.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "200")

# Numba caches its kernels beside the package or else in the home folder, and fails if it can write to neither.
if not any(os.access(folder, os.W_OK) for folder in (Path(__file__).parent, os.path.expanduser("~"))):  # noqa: PTH111
    os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(".crossfield/kernels").resolve()))

# A stage script of an earlier release gets one line of advice, in place of a traceback.
if sys.argv and Path(sys.argv[0]).parent.name == "pipelines":
    from crossfield.cli.outdated import explain_failed_imports

    explain_failed_imports()


def load(source: str | os.PathLike[str], *, allow: Collection[str] = ()) -> "Model":
    """Open a saved model from its folder, or from an MLflow `runs:/` or `models:/` URI.

    A class outside crossfield is imported only if the project's config names it, or `allow` does: `["mine.MyNet"]`.
    """
    from crossfield.experiment import loading
    from crossfield.system.workspace import Workspace

    return loading.load(Workspace.find(), source, allow)


def train(*overrides: str, rows: Any = None) -> "Result":
    """Do what `crossfield train` does with these overrides. `rows`, a Polars or pandas frame, replaces `data.path`."""
    from crossfield.config import compose, frames
    from crossfield.experiment import run

    return run.train(compose.run_settings(overrides) if rows is None else frames.run_on_frame(overrides, rows))


def compare(
    *runs: Any,
    scores: Mapping[str, Any] | None = None,
    rows: Any = None,
    history: Any = None,
    baseline: str | None = None,
    filter: str = "",
    out: str | os.PathLike[str] | None = None,
) -> "pl.DataFrame":
    """The leaderboard of some runs, or of all on the latest rows: what `crossfield compare` writes as CSV.

    A run is a result of `train`, its folder, or its name or id in MLflow. `scores` maps names to other tools'
    predictions, as frames or files. With `rows`, saved models are compared on those instead. `out` gets the report.
    """
    from crossfield.experiment import asking, comparison

    listed = [run for given in runs for run in (given if isinstance(given, list | tuple) else [given])]
    asked = asking.Comparison(listed, scores or {}, rows, baseline, filter, history=history)
    return comparison.as_frame(asked.leaderboard(Path(out) if out else None))


def evaluate(model: Any, rows: Any, by: str | Sequence[str] = (), *, history: Any = None) -> "pl.DataFrame":
    """A model's figures on labelled rows, as one row. With `by`, a row for each value of each of those columns."""
    import polars as pl

    from crossfield.experiment import asking

    if history is not None:
        model = asking.named_model(model)[1].with_history(history)
    figures = asking.evaluate(model, rows, [by] if isinstance(by, str) else by)
    return asking.segments_frame(figures) if by else pl.DataFrame([figures])
