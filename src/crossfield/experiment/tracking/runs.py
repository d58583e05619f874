"""One MLflow run, from its start to a status that is true."""

import json
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Run, RunTag
from mlflow.exceptions import MlflowException

from crossfield.experiment.record import RunFolder
from crossfield.experiment.tracking.errors import NOT_FOUND, TrackingError, plain_errors
from crossfield.experiment.tracking.flavour import write_pyfunc
from crossfield.schema import Json, flatten
from crossfield.system import owner
from crossfield.system.console import redact
from crossfield.tasks import metrics

OWNER, HEARTBEAT = "crossfield.owner", "crossfield.heartbeat"
HEARTBEAT_SECONDS = 60
_FLUSH_SECONDS = 3


def key_name(key: str) -> str:
    """The key in the characters that MLflow allows."""
    return re.sub(r"[^\w./-]", "_", key)[:250]


def parameters(config: Json) -> dict[str, str]:
    """Settings as a run's parameters."""
    return {key_name(key): redact(str(value))[:6000] for key, value in flatten(config).items()}


def metric_tags(metric: metrics.Metric) -> Json:
    """Which validation figure judges a run."""
    return {"metric": metric.name, "higher_is_better": metric.higher_is_better}


class LiveRun:
    def __init__(self, client: MlflowClient, run_id: str, name: str, logged_epochs: int = 0) -> None:
        self.client, self.id, self.name = client, run_id, name
        self.logged_epochs, self.flushed = logged_epochs, time.monotonic()
        self.status = "FINISHED"

    def tag(self, tags: dict[str, object]) -> None:
        batch = [RunTag(key_name(key), redact(str(value))[:5000]) for key, value in tags.items()]
        self.client.log_batch(self.id, tags=batch)

    def measure(self, figures: dict[str, float], step: int = 0) -> None:
        self.client.log_batch(self.id, [Metric(key_name(key), value, _now(), step) for key, value in figures.items()])

    def upload(self, *paths: Path, under: str | None = None) -> None:
        """Adds files, or the contents of folders, to the run's artifacts."""
        with plain_errors((Exception,)):  # each kind of artifact store raises its own client's errors
            for path in paths:
                log = self.client.log_artifacts if path.is_dir() else self.client.log_artifact
                log(self.id, str(path), under)

    def log_data(self, name: str, summary: Json) -> None:
        """Records a prepared data set, from its summary, as the run's input."""
        rows = {part: figures["rows"] for part, figures in summary["parts"].items()}
        profile = json.dumps({"num_rows": sum(rows.values())} | {f"{part}_rows": n for part, n in rows.items()})
        source = json.dumps({"tags": {"mlflow.source.name": "crossfield"}})
        dataset = Dataset(name[:500], summary["digest"], "code", source, profile=profile)
        inputs = [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])]
        try:
            self.client.log_inputs(self.id, inputs)
        except MlflowException:  # MLflow looks for the data set and then adds it, and another run can come in between
            self.client.log_inputs(self.id, inputs)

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
        members = [self.client.get_run(run_id) for run_id in self._members(record.tags)]
        configs = [parameters(record.config), *(member.data.params for member in members)]
        self.log_data(next((config["data.name"] for config in configs if "data.name" in config), "data"), record.data)
        if members:
            self.tag({"mlflow.note.content": "\n".join(["A blend of these runs:", "", *map(_link, members)])})
        with plain_errors((Exception,)):
            self.client.log_text(self.id, yaml.safe_dump(record.config, sort_keys=False), "config.yaml")
        self.upload(scored.folder / "scores", under="scores")
        for name in ["model", "refit"] if record.refit else ["model"]:
            self.log_model(scored.folder / name, name)

    def log_model(self, folder: Path, name: str = "model") -> None:
        with tempfile.TemporaryDirectory() as temporary:
            write_pyfunc(folder, Path(temporary) / name, self.id)
            self.upload(Path(temporary))
        self.upload(folder, under=f"{name}/data/model")

    def _members(self, tags: Json) -> list[str]:
        """Those of a blend's members that this store has."""
        return [run_id for run_id in str(tags.get("members", "")).split(",") if run_id and status(self.client, run_id)]

    @contextmanager
    def lifetime(self) -> Iterator[None]:
        def beat() -> None:
            with suppress(TrackingError), plain_errors():
                self.tag({HEARTBEAT: _now()})

        try:
            with owner.heartbeat(beat, HEARTBEAT_SECONDS):
                yield
        except BaseException as error:
            with suppress(TrackingError), plain_errors():  # the first error is the one to show
                self.client.set_terminated(self.id, "FAILED" if isinstance(error, Exception) else "KILLED")
                self.tag({"error": error if isinstance(error, Exception) else "stopped by a signal"})
            raise
        self.client.set_terminated(self.id, self.status)


def status(client: MlflowClient, run_id: str) -> str | None:
    """None for a run that the store lacks or has deleted."""
    try:
        info = client.get_run(run_id).info
    except MlflowException as error:
        if error.error_code in NOT_FOUND:
            return None
        raise
    return info.status if info.lifecycle_stage == "active" else None


def _link(run: Run) -> str:
    """A list item in Markdown. The name is written in character references, so that it stays text."""
    name = re.sub(r"[^A-Za-z0-9 =-]", lambda match: f"&#{ord(match[0])};", run.info.run_name)
    return f"- [{name}](#/experiments/{run.info.experiment_id}/runs/{run.info.run_id})"


def _now() -> int:
    return int(time.time() * 1000)
