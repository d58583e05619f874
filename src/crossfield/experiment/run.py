"""One training run: prepare, fit, save, record."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from filelock import FileLock

from crossfield.data.dataset import Dataset
from crossfield.data.prepare import continued_data, prepared, refit_data
from crossfield.experiment import tracking
from crossfield.experiment.fitting import Fitting
from crossfield.experiment.goal import goal_of
from crossfield.experiment.ranking import RankingFitting
from crossfield.experiment.record import RunFolder, RunRecord, model_facts
from crossfield.experiment.start import Start, open_start
from crossfield.schema import Json
from crossfield.serving.model import Model
from crossfield.settings.run import Run
from crossfield.system import cache, files
from crossfield.system.code import training_digest
from crossfield.system.console import redact, say
from crossfield.tasks import known
from crossfield.tasks.known import Outputs
from crossfield.tasks.ranking import RANKING
from crossfield.training.loop import Progress


@dataclass(frozen=True)
class Result:
    model: Model
    metrics: Json
    out: Path
    run_id: str | None


class Job:
    """A run's identity, and the steps that plain runs and sweep trials share."""

    def __init__(
        self, run: Run, dataset: Dataset | None = None, fm_out: Path | None = None, tracked: bool = True
    ) -> None:
        self.run, self.goal, self.tracked, workspace = run, goal_of(run), tracked, run.workspace
        self.start = open_start(run, self.goal) if run.fit.start else None
        self.origin = self.start.origin if self.start else None
        if self.origin:  # the start's fields and rows decide, whatever data set was given
            dataset = continued_data(run.data, self.origin, workspace)
        self.dataset, self.fm_out = dataset or prepared(run.data, workspace), fm_out
        self.config = run.model_dump(exclude=None if run.fm else {"fm"})
        # The start's content is in the data set's digest, and its place does not matter.
        choices = run.model_dump(
            include={"model", "fm", "fit", "trainer", "metric", "lists"}, exclude={"fit": {"start"}}
        )
        self.recipe = files.digest(self.dataset.digest, choices, training_digest([run.model, run.fm], workspace.root))
        self.name = f"{run.model['name']}-{run.data.name}-seed{run.seed}"
        self.checkpoints = cache.use(workspace, workspace.cache("checkpoints") / f"{self.recipe}-{run.seed}")
        self.out = Path(run.out) if run.out else workspace.home / "outputs" / f"{self.name}-{self.recipe[:6]}"
        self.tags = {"kind": "train", "model": run.model["name"], "seed": run.seed, "data_digest": self.dataset.digest}
        self.tags |= tracking.metric_tags(self.goal.metric) | {"test_rows": self.dataset.summary["rows"]["test"]}
        self._fitting = RankingFitting if self.goal.task is RANKING else Fitting
        self.leads = self.goal.learner.leads(run.trainer)  # of several ranks, only the first writes

    def fitting(self) -> Fitting:
        start = self.start
        if self.run.fm:
            start = Start(Model.load(self._trained_fm(), self.run.workspace).members[0].scorer)
        return self._fitting(self.run, self.goal, self.dataset, self.checkpoints / "fit", self.leads, start)

    def refit(self, held_out: tuple[str, ...], epochs: int, outputs: Outputs) -> Model:
        """Trains again, on all parts but those held out."""
        start = self.start
        if self.run.fm:
            fm, fm_epochs = self._fm_job(), RunFolder(self._trained_fm()).record.best_epoch
            fm.checkpoints = self.checkpoints / "fm"
            start = Start(fm.refit(held_out, fm_epochs, Outputs()).members[0].scorer)
        dataset = refit_data(self.run.data, self.dataset, self.run.workspace, held_out, self.origin)
        checkpoint = self.checkpoints / f"refit-{dataset.digest}-{epochs}"
        growth = len(dataset.train) / len(self.dataset.train)
        model = self._fitting(self.run, self.goal, dataset, checkpoint, self.leads, start, growth).refit(
            epochs, outputs
        )
        model.facts = {"refitted": True}
        return model

    def _fm_job(self) -> "Job":
        fit = self.run.fit.model_copy(update={"refit": False})
        return Job(
            self.run.model_copy(update={"model": self.run.fm, "fm": None, "fit": fit}),
            self.dataset,
            tracked=self.tracked,
        )

    def _trained_fm(self) -> Path:
        """The run of the FM to start from: the one given, or one that all runs with its settings share."""
        if self.fm_out is None:
            shared, workspace = self._fm_job(), self.run.workspace
            shared.out = self.fm_out = cache.use(workspace, workspace.cache("fm") / shared.checkpoints.name)
            with shared.alone():
                if any(files.corrupt_file(shared.out / name) for name in ("scores", "model")):
                    files.discard(shared.out)
                    shared.train()
                    shared.tidy()
        return self.fm_out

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
            with self._tracked() if self.tracked and self.leads else nullcontext() as live:
                work = self.fitting()
                if live:
                    live.tag({"precision": work.learner.precision})
                model, progress = work.fit(live.follow if live else lambda _: None)
                refitted = self.refit(("test",), progress.best_epoch, model.outputs) if self.run.fit.refit else None
                result = Result(model, {}, self.out, live.id if live else None)
                if self.leads:
                    finished = self._save(work, model, refitted, self._record(work, progress, result.run_id))
                    result = replace(result, metrics=finished.record.metrics)
                if live:
                    live.results(finished)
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

    def _record(self, work: Fitting, progress: Progress, run_id: str | None) -> RunRecord:
        notes = work.learner.notes + (self.start.notes if self.start else [])
        return RunRecord(
            name=self.run.model["name"],
            run_name=self.name,
            run_id=run_id,
            experiment=self.run.experiment,
            config=_redacted(self.config),
            data=self.dataset.summary,
            tags=self.tags | ({"notes": "; ".join(notes)} if notes else {}),
            about=work.member.scorer.about + work.learner.about,
            recipe=self.recipe,
            seed=self.run.seed,
            refit=self.run.fit.refit,
            train_seconds=progress.seconds + (RunFolder(self.fm_out).record.train_seconds if self.fm_out else 0),
            best_epoch=progress.best_epoch,
            history=progress.history,
            clock=progress.clock,
            notes=notes,
        )

    def _save(self, work: Fitting, model: Model, refitted: Model | None, record: RunRecord) -> RunFolder:
        parts = work.scored_parts(model)
        figures = {name: known.figures(rows) for name, rows in parts.items()}
        model.facts = model_facts(
            figures, self.dataset.digest, tracking.provenance(self.run.workspace).get(tracking.COMMIT)
        )
        model.save(self.out / "model")
        (self.out / "metrics.json").unlink(missing_ok=True)  # it describes the model that was there
        if refitted:
            refitted.facts = model.facts | refitted.facts
            refitted.save(self.out / "refit")
        else:
            shutil.rmtree(self.out / "refit", ignore_errors=True)
        finished = RunFolder.write(self.out, record, parts, figures)
        test = figures["test"]
        shown = ", ".join(f"{m.name} {test[m.name]:.4f}" for m in self.goal.recorded if m.name in test)
        kept = f"kept epoch {record.best_epoch} of {len(record.history)}"
        say("; ".join([f"{self.name}: {kept}, {record.clock[-1][1]:.1f} s", f"test {shown}", *record.notes]))
        return finished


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
