"""Runs, their artifacts and the UI, in MLflow."""

from crossfield.experiment.tracking.errors import StoreAwayError, TrackingError
from crossfield.experiment.tracking.location import tracking_uri
from crossfield.experiment.tracking.registry import Registry
from crossfield.experiment.tracking.runs import LiveRun, key_name, metric_tags, parameters
from crossfield.experiment.tracking.store import COMMIT, Store, commit_of, downloaded_model, opened, provenance

__all__ = [
    "COMMIT",
    "LiveRun",
    "Registry",
    "Store",
    "StoreAwayError",
    "TrackingError",
    "commit_of",
    "downloaded_model",
    "key_name",
    "metric_tags",
    "opened",
    "parameters",
    "provenance",
    "tracking_uri",
]
