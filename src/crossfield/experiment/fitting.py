"""From settings and a prepared data set to a trained model. It knows neither MLflow nor Hydra."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import torch

from crossfield.data.dataset import Dataset, Part
from crossfield.errors import SettingError
from crossfield.experiment.goal import Goal
from crossfield.experiment.record import TRUTH
from crossfield.experiment.start import Start
from crossfield.models.scorer import Scorer
from crossfield.schema import Array
from crossfield.serving.member import Member
from crossfield.serving.model import Model
from crossfield.settings import checking
from crossfield.settings.run import Run
from crossfield.tasks.known import Outputs, task_of
from crossfield.training.learner import Prior, Problem, score_rows
from crossfield.training.loop import Figures, Listener, Loop, Progress, Validation


@dataclass
class Fitting:
    run: Run
    goal: Goal
    dataset: Dataset
    checkpoint: Path
    leads: bool
    start: Start | None = None
    growth: float = 1

    def __post_init__(self) -> None:
        run, kind = self.run, self.goal.learner
        settings = checking.arguments(kind, run.model["solver"], "model.solver.")
        with _seeded(run.seed):
            self.member = Member.build(run.model, self.dataset.encoder.layout, run.workspace.root)
            if self.start is not None:
                self.member.scorer.start_from(self.start.scorer)
            self.learner = kind(self.member.scorer, self.problem(), **settings)  # type: ignore[call-arg, arg-type]

    def problem(self) -> Problem:
        run, dataset, task = self.run, self.dataset, self.goal.task
        origin = self.start.origin if self.start else None
        return Problem(
            dataset.train,
            task.name,
            task.truth,
            dataset.counts,
            run.seed,
            run.fit.batch_size,
            run.fit.negative_rate,
            run.trainer,
            self.growth,
            Prior(origin.rows, origin.counts(dataset.encoder.layout)) if origin else None,
        )

    def fit(self, listener: Listener) -> tuple[Model, Progress]:
        """Trains with early stopping, keeps the best epoch, and calibrates it."""
        progress = self._train(self.run.fit.epochs, self.run.fit.patience, self.validate, listener)
        return self.model(self.outputs()), progress

    def refit(self, epochs: int, outputs: Outputs) -> Model:
        """Trains on data that has no validation part, with the epochs and the calibration that an earlier fit found."""
        self._train(epochs, None, None, lambda _: False)
        return self.model(outputs)

    def _train(self, epochs: int, patience: int | None, validation: Validation | None, listener: Listener) -> Progress:
        name, member = self.run.model["name"], self.member
        with _seeded(self.run.seed):
            progress = Loop(
                self.learner, name, epochs, patience, validation, listener, self.checkpoint, self.leads
            ).run()
            # A new scorer, which is on the CPU and holds nothing of its learner.
            self.member = Member.of_class(type(member.scorer), member.settings, self.dataset.encoder.layout)
        self.member.scorer.load_state_dict(progress.best_state)
        return progress

    def model(self, outputs: Outputs) -> Model:
        dataset = self.dataset
        encoder = dataset.encoder.first_fields(self.member.scorer.fields_read)
        return Model(self.run.model["name"], encoder, [self.member], outputs, dataset.catalogue, dataset.trained)

    def outputs(self) -> Outputs:
        return self._calibrate(score_rows(self.member.scorer, self.dataset.valid))

    def _calibrate(self, scores: Array) -> Outputs:
        outputs, training = Outputs(), self.dataset.summary["parts"]["train"]
        for task in self.goal.outputs:
            offset = self.learner.offset if task is self.goal.task else None
            outputs[task] = task.calibrate(scores[:, None], task.outcomes(self.dataset.valid), training, offset)
        return outputs

    def validate(self, snapshot: Scorer) -> tuple[float, Figures]:
        scores = self.learner.validation_scores(snapshot, self.dataset.valid)
        if not np.isfinite(scores).all():
            return math.nan, {}
        predicted, found = self._calibrate(scores)(scores[:, None]), {}
        for metric in self.goal.recorded:
            task = task_of(metric)
            found[f"valid_{metric.name}"] = metric.measure(
                task.outcomes(self.dataset.valid), predicted[task.prediction]
            )
        deciding = self.goal.metric
        if math.isnan(value := found[f"valid_{deciding.name}"]):
            raise SettingError(f"The validation rows do not define the {deciding.title}; change evaluation.metric.")
        return deciding.sign * value, found

    def scored_parts(self, model: Model) -> dict[str, pl.DataFrame]:
        """The held-out rows with their scores, and again with stale history if the model reads any."""
        found = {}
        for name, part in (("valid", self.dataset.valid), ("test", self.dataset.test)):
            stale = {f"stale_{name}": part.stale} if part.stale and model.encoder.history else {}
            for key, fields in ({name: part} | stale).items():
                scores = score_rows(model.members[0].scorer, fields)
                found[key] = truth_of(part).with_columns(score=scores, **model.outputs(scores[:, None]))
        return found


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Leaves the caller's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield


def truth_of(part: Part) -> pl.DataFrame:
    return pl.DataFrame({column: np.array(part[column]) for column in TRUTH if column in part})
