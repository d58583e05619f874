"""One training run: prepare, fit, save, record."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from crossfield.data.dataset import Dataset
from crossfield.data.prepare import prepared
from crossfield.errors import CrossfieldError
from crossfield.experiment.record import LEFT_OUT, RunFolder, RunRecord
from crossfield.schema import Json
from crossfield.settings.run import Run
from crossfield.system import files
from crossfield.system.code import code_digest
from crossfield.system.console import importing, redact, say

with importing():
    import torch

    from crossfield.experiment import fitting, tracking
    from crossfield.serving.model import Model
    from crossfield.serving.storage import read_model
    from crossfield.training import loop

if TYPE_CHECKING:
    from crossfield.models.base import Model as Module


@dataclass(frozen=True)
class Result:
    model: Model
    metrics: Json
    out: Path
    run_id: str | None


class Job:
    """A run's identity, and the steps that plain runs and sweep trials share."""

    def __init__(self, run: Run, dataset: Dataset | None = None, fm_out: Path | None = None) -> None:
        if reason := fitting.obstacle(run):
            raise CrossfieldError(reason)
        self.run, self.dataset, self.fm_out = run, dataset or prepared(run.data, run.workspace), fm_out
        self.config = run.model_dump(exclude=None if run.fm else {"fm"})
        choices = run.model_dump(include={"model", "fm", "fit", "trainer"})
        self.recipe = files.digest(self.dataset.digest, choices, code_digest(__name__))
        self.name = f"{run.model['name']}-{run.data.name}-seed{run.seed}"
        self.checkpoints = run.workspace.cache("checkpoints") / f"{self.recipe}-{run.seed}"
        self.out = Path(run.out) if run.out else run.workspace.home / "outputs" / f"{self.name}-{self.recipe[:6]}"
        self.tags = {"kind": "train", "model": run.model["name"], "seed": run.seed, "data_digest": self.dataset.digest}
        self.fm_seconds = 0.0
        self.leads = self._trainer().is_global_zero  # of several ranks, only the first writes

    def _trainer(self) -> loop.Trainer:
        return loop.make_trainer(self.run.trainer, fitting.solver_class(self.run).distributed)

    def fitting(self, refit: bool = False) -> fitting.Fitting:
        dataset = prepared(self.run.data, self.run.workspace, refit=True) if refit else self.dataset
        checkpoint = self.checkpoints / ("refit" if refit else "fit")
        return fitting.Fitting(self.run, dataset, self._trainer(), checkpoint, self._fm("refit" if refit else "model"))

    def _fm(self, which: str) -> "Module | None":
        """The FM to start from: the one given, or one that all runs with its settings share."""
        if not self.run.fm:
            return None
        if self.fm_out is None:
            shared = Job(self.run.model_copy(update={"model": self.run.fm, "fm": None}), self.dataset)
            shared.out = self.fm_out = self.run.workspace.cache("fm") / shared.checkpoints.name
            with shared.alone():
                if any(files.corrupt_file(shared.out / name) for name in ("scores", "model", which)):
                    files.discard(shared.out)
                    shared.train()
                    shared.tidy()
        self.fm_seconds = RunFolder(self.fm_out).record.train_seconds
        return read_model(self.fm_out / which).members[0].module

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Waits for any process with the same settings or the same `out`."""
        with ExitStack() as locks:
            for name in (self.checkpoints.name, files.digest(str(self.out.resolve()))) if self.leads else ():
                locks.enter_context(FileLock(self.run.workspace.cache("locks") / name))
            yield

    def tidy(self) -> None:
        if self.leads:
            files.discard(self.checkpoints)

    def train(self) -> Result:
        if self.leads:
            RunFolder.require_writable(self.out)
        result = None
        try:
            with self._tracked() if self.leads else nullcontext() as live:
                work = self.fitting()
                if live:
                    live.tag({"precision": "bf16-mixed" if work.solver.bf16 else "32"})
                model, record = work.fit(live.follow if live else lambda _: None)
                refitted = (
                    self.fitting(refit=True).refit(record.best_epoch, model.outputs) if self.run.fit.refit else None
                )
                result = Result(model, {}, self.out, None)
                if live:
                    scored = self._save(model, refitted, record, live.id)
                    result = Result(model, scored.record.metrics, self.out, live.id)
                    live.results(scored)
        except tracking.TrackingError as error:
            if result is None:
                raise
            say(f"{error}\nThe model is kept. Record it later with: crossfield log {self.out}")
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
        assert result is not None
        return result

    @contextmanager
    def _tracked(self) -> Iterator[tracking.LiveRun]:
        with (
            tracking.opened(self.run.workspace, self.run.experiment) as store,
            store.run(self.name, self.config, self.tags) as live,
        ):
            yield live

    def _save(self, model: Model, refitted: Model | None, record: loop.Record, run_id: str) -> RunFolder:
        parts = {name: fitting.scored_rows(model, getattr(self.dataset, name)) for name in ("valid", "test")}
        model.save(self.out / "model")
        (self.out / "metrics.json").unlink(missing_ok=True)  # it describes the model that was there
        if refitted:
            refitted.save(self.out / "refit")
        else:
            shutil.rmtree(self.out / "refit", ignore_errors=True)
        facts: Json = {"name": model.name, "run_name": self.name, "run_id": run_id, "experiment": self.run.experiment}
        facts |= {"recipe": self.recipe, "seed": self.run.seed, "refit": bool(refitted), "tags": self.tags}
        facts |= {"train_seconds": record.seconds + self.fm_seconds, "merit": record.best_merit}
        facts |= {
            "best_epoch": record.best_epoch,
            "epochs": len(record.history),
            "history": record.history,
            "clock": record.clock,
        }
        scored = RunFolder.write(
            self.out, RunRecord(**facts, config=_redacted(self.config), data=self.dataset.summary), parts
        )
        test = scored.record.metrics["test"]
        shown = ", ".join(f"{name} {test[name]:.4f}" for name in ("auc", "log_loss", "rmse") if name in test)
        kept = f"kept epoch {record.best_epoch} of {len(record.history)}"
        say(f"{self.name}: {kept}, {record.seconds:.1f} s; test {shown}")
        return scored


def _redacted(value: Json) -> Json:
    return {
        k: _redacted(v) if isinstance(v, dict) else redact(v) if isinstance(v, str) else v for k, v in value.items()
    }


def train(run: Run, dataset: Dataset | None = None) -> Result:
    job = Job(run, dataset)
    with job.alone():
        result = job.train()
        job.tidy()
    return result


def train_seeds(runs: list[Run], dataset: Dataset, folder: Path, after: Path) -> None:
    """A pipeline stage. A model that the data does not allow leaves the reason, and nothing else."""
    folder.mkdir(parents=True, exist_ok=True)
    if reason := fitting.obstacle(runs[0]):
        (folder / LEFT_OUT).write_text(reason, "utf-8")
        return say(f"Left out: {reason}")
    jobs = []
    for run in runs:
        fm = RunFolder(after / f"seed{run.seed}")
        # An FM of another size cannot be a start, so the job then trains its own.
        fits = run.fm and fm.folder.exists() and fm.record.config["model"]["dim"] == run.fm["dim"]
        changes = {"out": str(folder / f"seed{run.seed}")} | ({"fm": fm.record.config["model"]} if fits else {})
        jobs.append(Job(run.model_copy(update=changes), dataset, fm.folder if fits else None))
        with jobs[-1].alone():
            jobs[-1].train()
    for job in jobs:  # only now: DVC discards the finished seeds of a stage that is killed
        job.tidy()
