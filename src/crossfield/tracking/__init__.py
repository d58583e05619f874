"""The only code that knows MLflow."""

from crossfield.tracking.location import tracking_uri
from crossfield.tracking.runs import LiveRun, TrackingError
from crossfield.tracking.store import Store, bad_request, downloaded_model, opened

__all__ = ["LiveRun", "Store", "TrackingError", "bad_request", "downloaded_model", "opened", "tracking_uri"]
