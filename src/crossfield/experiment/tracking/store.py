"""The experiment that runs go to."""

import logging
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from platform import python_version

from filelock import FileLock
from mlflow import MlflowClient, artifacts
from mlflow.entities import Param, Run
from mlflow.exceptions import MlflowException

from crossfield.errors import CrossfieldError, require
from crossfield.experiment.record import RunFolder
from crossfield.experiment.tracking import names
from crossfield.experiment.tracking.errors import plain_errors
from crossfield.experiment.tracking.location import artifact_root, keeps_artifacts, registry_uri, tracking_uri
from crossfield.experiment.tracking.runs import HEARTBEAT, HEARTBEAT_SECONDS, OWNER, LiveRun, parameters, status
from crossfield.schema import Json
from crossfield.system import files, owner
from crossfield.system.console import redact
from crossfield.system.workspace import Workspace

_LIBRARIES = (
    "crossfield",
    "torch",
    "pytorch-lightning",
    "numpy",
    "numba",
    "polars",
    "mlflow",
    "hydra-core",
    "optuna",
    "dvc",
)
COMMIT = "mlflow.source.git.commit"
_SILENT_BEATS = 30  # after which a run on another machine counts as dead


@contextmanager
def opened(workspace: Workspace, experiment: str) -> Iterator["Store"]:
    with plain_errors():
        yield Store(workspace, experiment)


def _client(workspace: Workspace) -> MlflowClient:
    logging.getLogger("mlflow").setLevel(logging.ERROR)
    uri = tracking_uri(workspace)
    return MlflowClient(uri, registry_uri(workspace) or uri)


class Store:
    def __init__(self, workspace: Workspace, experiment: str) -> None:
        self.client, self.name, self.workspace = _client(workspace), experiment, workspace
        if not self.client.get_experiment_by_name(experiment):
            place = None
            if not keeps_artifacts(self.client.tracking_uri):
                folder = artifact_root(workspace) / (re.sub(r"[^\w-]", "_", experiment, flags=re.ASCII))
                folder.mkdir(parents=True, exist_ok=True)
                place = folder.as_uri()
            with suppress(MlflowException):  # another process may have been quicker
                self.client.create_experiment(experiment, place, {"mlflow.experimentKind": "custom_model_development"})
        found = self.client.get_experiment_by_name(experiment)
        if found is None or found.lifecycle_stage != "active":
            raise CrossfieldError(
                f"The MLflow experiment '{experiment}' is deleted or cannot be made; set another name."
            )
        self.id: str = found.experiment_id
        self._mark_dead_runs_killed()

    def _mark_dead_runs_killed(self) -> None:
        for run in self.client.search_runs([self.id], "attributes.status = 'RUNNING'"):
            if OWNER in run.data.tags:
                alive = owner.is_alive(run.data.tags[OWNER])
                silence = time.time() - int(run.data.tags.get(HEARTBEAT, run.info.start_time)) / 1000
                dead = alive is False or (alive is None and silence > _SILENT_BEATS * HEARTBEAT_SECONDS)
                # Read again: it may have finished and left since the search.
                if dead and self.client.get_run(run.info.run_id).info.status == "RUNNING":
                    self.client.set_terminated(run.info.run_id, "KILLED")

    @contextmanager
    def run(self, name: str, config: Json, tags: Json, resume: str | None = None) -> Iterator[LiveRun]:
        """A new run, or the one with the id `resume` if this store has it."""
        ours = {OWNER: owner.this_process(), HEARTBEAT: str(int(time.time() * 1000))}
        params = parameters(config)
        resumed = self._resume(resume, ours) if resume and self.status(resume) else None
        live = resumed or self._create(provenance(self.workspace) | tags | names.name_tags(name) | ours, params)
        with live.lifetime():
            if not resumed:
                self.client.log_batch(live.id, params=[Param(*pair) for pair in params.items()])
            yield live

    def _create(self, tags: Json, params: dict[str, str]) -> LiveRun:
        tags = {key: redact(str(value)) for key, value in tags.items()}
        with FileLock(self.workspace.cache("locks") / "run-names"):
            name = names.free_name(self.client, self.id, tags, params)
            return LiveRun(self.client, self.client.create_run(self.id, tags=tags, run_name=name).info.run_id, name)

    def _resume(self, run_id: str, tags: Json) -> LiveRun:
        run = self.client.get_run(run_id)
        curve = next((key for key in run.data.metrics if key.startswith("epoch_")), None)
        epochs = len(self.client.get_metric_history(run_id, curve)) if curve else 0
        live = LiveRun(self.client, run_id, run.info.run_name, epochs)
        live.tag(tags)
        if "error" in run.data.tags:
            self.client.delete_tag(run_id, "error")
        self.client.update_run(run_id, "RUNNING")
        return live

    def status(self, run_id: str) -> str | None:
        return status(self.client, run_id)

    def log_finished(self, scored: RunFolder) -> str:
        """The id of the run that holds this folder, which is logged now unless it has been."""
        record = scored.record
        if record.run_id and self.status(record.run_id) == "FINISHED":
            return record.run_id
        mark = files.digest(record.model_dump())
        for run in self.client.search_runs([self.id], f"tags.record = '{mark}' and attributes.status = 'FINISHED'"):
            return run.info.run_id
        with self.run(record.run_name, record.config, record.tags | {"record": mark}, record.run_id) as live:
            live.results(scored)
        return live.id

    def find(self, wanted: list[str], query: str) -> list[str]:
        """The ids of the finished runs with these names, ids or starts of ids.

        With none wanted, those of the training runs that match the query and share the latest one's test rows.
        """
        finished = " and ".join(filter(None, ["attributes.status = 'FINISHED'", query]))
        runs = names.search_all(self.client, self.id, finished if wanted else f"{finished} and tags.kind = 'train'")
        if wanted:
            return [self._identify(name, runs) for name in wanted]
        # The first release tagged its blends as training runs, and no run with its rows.
        runs = [run for run in runs if run.data.params.get("model.name") != "blend"]
        return [
            run.info.run_id
            for run in runs
            if run.data.tags.get("test_rows") in (None, runs[0].data.tags.get("test_rows"))
        ]

    def _identify(self, wanted: str, runs: list[Run]) -> str:
        """A base name means its latest run, although the first of them goes by that very name."""
        for run in runs:
            if wanted in (names.base_name(run), run.info.run_name):
                return run.info.run_id
        start = wanted.removeprefix("runs:/").split("/")[0]
        ids = [run.info.run_id for run in runs if start and run.info.run_id.startswith(start)]
        require(len(ids) < 2, f"The ids of {len(ids)} runs start with '{start}'; give more of it.")
        elsewhere = not ids and re.fullmatch(r"[\w-]+", start) and self.status(start) == "FINISHED"  # other experiments
        require(ids or elsewhere, f"No finished MLflow run has the id or name '{wanted}'.")
        return ids[0] if ids else start

    def download_scores(self, run_id: str, folder: Path) -> RunFolder:
        has_rows = any(file.path.endswith("test.parquet") for file in self.client.list_artifacts(run_id, "scores"))
        require(has_rows, f"Run {run_id} has no test scores: it is a trial, a blend or a summary.")
        folder.mkdir(exist_ok=True)
        self.client.download_artifacts(run_id, "scores", str(folder))
        return RunFolder(folder)


@cache
def provenance(workspace: Workspace) -> Json:
    def git(*arguments: str) -> str:
        with suppress(FileNotFoundError):
            done = subprocess.run(["git", *arguments], cwd=workspace.root, capture_output=True, text=True)
            return done.stdout.strip() if done.returncode == 0 else ""
        return ""

    tags: Json = {"version.python": python_version()} | {f"version.{name}": version(name) for name in _LIBRARIES}
    if commit := git("rev-parse", "HEAD"):
        tags |= {COMMIT: commit, "git_dirty": bool(git("diff", "HEAD", "--stat", ":!dvc.lock"))}
    return tags | {"mlflow.source.name": "crossfield", "mlflow.source.type": "LOCAL"}


def commit_of(workspace: Workspace) -> str | None:
    return provenance(workspace).get(COMMIT)


@contextmanager
def downloaded_model(workspace: Workspace, uri: str) -> Iterator[Path]:
    with plain_errors(), tempfile.TemporaryDirectory() as folder:
        store = _client(workspace).tracking_uri
        registry = registry_uri(workspace) or store
        uri = f"{uri.rstrip('/')}/model" if re.fullmatch(r"runs:/\w+/?", uri) else uri
        yield Path(artifacts.download_artifacts(uri, dst_path=folder, tracking_uri=store, registry_uri=registry))
