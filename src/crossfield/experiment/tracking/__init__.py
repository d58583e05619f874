"""The only code that knows MLflow."""

from crossfield.experiment.tracking.location import tracking_uri
from crossfield.experiment.tracking.runs import LiveRun, TrackingError
from crossfield.experiment.tracking.store import Store, bad_request, downloaded_model, opened

__all__ = ["LiveRun", "Store", "TrackingError", "bad_request", "downloaded_model", "opened", "tracking_uri"]
