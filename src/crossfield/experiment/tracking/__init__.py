"""Runs, their artifacts and the UI, in MLflow."""

from crossfield.experiment.tracking.errors import StoreAwayError, TrackingError
from crossfield.experiment.tracking.location import tracking_uri
from crossfield.experiment.tracking.runs import LiveRun, key_name, parameters
from crossfield.experiment.tracking.store import Store, downloaded_model, opened

__all__ = [
    "LiveRun",
    "Store",
    "StoreAwayError",
    "TrackingError",
    "downloaded_model",
    "key_name",
    "opened",
    "parameters",
    "tracking_uri",
]
