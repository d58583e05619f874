"""One MLflow run, from its start to a status that is true."""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from mlflow import MlflowClient
from mlflow.entities import Metric, RunTag
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from crossfield.errors import CrossfieldError
from crossfield.experiment.record import RunFolder
from crossfield.experiment.tracking.flavour import write_pyfunc
from crossfield.schema import flatten
from crossfield.system.console import redact

OWNER, HEARTBEAT = "crossfield.owner", "crossfield.heartbeat"
HEARTBEAT_SECONDS = 60
_FLUSH_SECONDS = 3


class TrackingError(CrossfieldError):
    pass


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (MlflowException, SQLAlchemyError) as error:
        raise TrackingError(redact(f"MLflow: {str(error).splitlines()[0][:400]}")) from None


class LiveRun:
    def __init__(self, client: MlflowClient, run_id: str, logged_epochs: int = 0) -> None:
        self.client, self.id = client, run_id
        self.logged_epochs, self.flushed = logged_epochs, time.monotonic()
        self.status = "FINISHED"

    def tag(self, tags: dict[str, object]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(key, redact(str(value))[:5000]) for key, value in tags.items()])

    def measure(self, figures: dict[str, float], step: int = 0) -> None:
        self.client.log_batch(self.id, [Metric(key, value, _now(), step) for key, value in figures.items()])

    def upload(self, *paths: Path) -> None:
        for path in paths:
            self.client.log_artifact(self.id, str(path))

    def follow(self, history: list[dict[str, float]]) -> None:
        """Keeps the curves fresh while training. If the store is away, training goes on and `curves` catches up."""
        if time.monotonic() - self.flushed > _FLUSH_SECONDS:
            try:
                with plain_errors():
                    self.curves(history)
                self.flushed = time.monotonic()
            except TrackingError:
                self.flushed = time.monotonic() + 100 * _FLUSH_SECONDS

    def curves(self, history: list[dict[str, float]]) -> None:
        fresh = enumerate(history[self.logged_epochs :], self.logged_epochs + 1)
        points = [Metric(f"epoch_{key}", value, _now(), epoch) for epoch, row in fresh for key, value in row.items()]
        self.client.log_batch(self.id, points)
        self.logged_epochs = len(history)

    def results(self, scored: RunFolder) -> None:
        """Everything in a finished run's folder."""
        record = scored.record
        self.curves(record.history)
        self.measure({key.replace(".", "_"): value for key, value in flatten(record.metrics).items()})
        self.client.log_text(self.id, yaml.safe_dump(record.config, sort_keys=False), "config.yaml")
        self.client.log_artifacts(self.id, str(scored.folder / "scores"), "scores")
        for name in ["model", "refit"] if record.refit else ["model"]:
            with tempfile.TemporaryDirectory() as temporary:
                write_pyfunc(scored.folder / name, Path(temporary), self.id)
                self.client.log_artifacts(self.id, temporary, name)
            self.client.log_artifacts(self.id, str(scored.folder / name), f"{name}/data/model")

    @contextmanager
    def lifetime(self) -> Iterator[None]:
        over = threading.Event()

        def beat() -> None:
            while not over.wait(HEARTBEAT_SECONDS):
                with suppress(TrackingError), plain_errors():
                    self.tag({HEARTBEAT: _now()})

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        except BaseException as error:
            with suppress(TrackingError), plain_errors():  # the first error is the one to show
                self.client.set_terminated(self.id, "FAILED" if isinstance(error, Exception) else "KILLED")
                self.tag({"error": error if isinstance(error, Exception) else "stopped by a signal"})
            raise
        else:
            self.client.set_terminated(self.id, self.status)
        finally:
            over.set()


def _now() -> int:
    return int(time.time() * 1000)
