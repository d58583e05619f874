"""From settings and a prepared data set to a trained model. It knows neither MLflow nor Hydra."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import torch
from pytorch_lightning import Trainer

from crossfield.data.dataset import Dataset, Part
from crossfield.errors import require
from crossfield.evaluation import metrics
from crossfield.evaluation.calibration import Line, Outputs, fit_line
from crossfield.experiment.record import TRUTH
from crossfield.models import base
from crossfield.models.mf import MF
from crossfield.schema import Array
from crossfield.serving.member import Member, score
from crossfield.serving.model import Model
from crossfield.settings import checking
from crossfield.settings.run import Run
from crossfield.training import loop
from crossfield.training.loop import Figures, Listener, Record
from crossfield.training.solver import Problem, Solver

_ROLE_SETTINGS = {"label": "a label: data.label, or data.liked for ratings", "time": "a time column: data.time"}


def solver_class(run: Run) -> type[Solver]:
    require(isinstance(run.model.get("solver"), dict), "model.solver is missing.")
    return checking.target(run.model["solver"], "crossfield.training")


def obstacle(run: Run) -> str | None:
    """Why the data does not allow this model."""
    roles = {*run.data.columns, *(["label"] if run.data.has_label else [])}
    lacking = [_ROLE_SETTINGS.get(role, f"data.{role}") for role in solver_class(run).needs if role not in roles]
    return f"{run.model['name']} needs {' and '.join(lacking)}." if lacking else None


def objective(run: Run) -> str:
    """The validation figure that picks epochs and trials."""
    return "rmse" if run.data.rating and "label" not in solver_class(run).needs else "auc"


@dataclass
class Fitting:
    run: Run
    dataset: Dataset
    trainer: Trainer
    checkpoint: Path
    fm: base.Model | None = None

    def __post_init__(self) -> None:
        run, dataset, kind = self.run, self.dataset, solver_class(self.run)
        torch.manual_seed(run.seed)
        self.member = Member.build(run.model, dataset.encoder.layout)
        if self.fm is not None:
            assert isinstance(self.member.module, base.Network) and isinstance(self.fm, base.Network)
            self.member.module.start_from(self.fm)
        precision, on_cpu = str(run.trainer.get("precision", 32)), self.trainer.strategy.root_device.type == "cpu"
        require(
            precision in ("auto", "32", "32-true", "bf16-mixed"), "trainer.precision must be auto, 32 or bf16-mixed."
        )
        problem = Problem(
            dataset.train, dataset.counts, run.seed, run.fit.batch_size, run.fit.negative_rate, precision, on_cpu
        )
        self.solver = kind(
            self.member.module, problem, **checking.arguments(kind, run.model["solver"], "model.solver.")
        )

    def fit(self, listener: Listener) -> tuple[Model, Record]:
        """Trains with early stopping, and keeps the best epoch."""
        fit = self.run.fit
        record = self._loop(fit.epochs, fit.patience, self._judge, listener)
        return self._model(self._outputs(lambda: _scores(self.member.module, self.dataset.valid))), record

    def refit(self, epochs: int, outputs: Outputs) -> Model:
        """Trains on data that has no validation part, with the epochs and the calibration that an earlier fit found."""
        self._loop(epochs, None, lambda *_: (0.0, {}), lambda _: False)
        return self._model(outputs)

    def _loop(self, epochs: int, patience: int | None, judge: loop.Judge, listener: Listener) -> Record:
        plan = loop.Plan(self.run.model["name"], epochs, patience, judge, listener, self.checkpoint)
        record = loop.fit(self.solver, self.trainer, plan)
        self.member.module.cpu().eval().load_state_dict(record.best_weights)
        return record

    def _model(self, outputs: Outputs) -> Model:
        encoder = self.dataset.encoder
        encoder = encoder.first_fields(2) if isinstance(self.member.module, MF) else encoder
        return Model(self.run.model["name"], encoder, [self.member], outputs, self.dataset.catalogue)

    def _outputs(self, valid_scores: Callable[[], Array]) -> Outputs:
        click = None
        if self.solver.logit_shift is not None:
            click = Line([1.0], self.solver.logit_shift)
        elif "label" in self.dataset.valid:
            click = fit_line(valid_scores(), self.dataset.valid["label"], logistic=True)
        if self.solver.target == "rating":
            return Outputs(click, Line([1.0], 0.0), self.dataset.summary["parts"]["train"]["ratings"])
        return Outputs(click, None, None)

    def _judge(self, candidate: base.Model) -> tuple[float, Figures]:
        valid = self.dataset.valid
        scores = _scores(candidate, valid, self.trainer)
        if not np.isfinite(scores).all():
            raise FloatingPointError
        predicted = self._outputs(lambda: scores)(scores)
        found: Figures = {}
        if (probability := predicted.get("click_probability")) is not None:
            label = valid["label"]
            found |= {
                "valid_auc": metrics.auc(label, probability),
                "valid_log_loss": metrics.log_loss(label, probability),
            }
        if "predicted_rating" in predicted:
            found["valid_rmse"] = metrics.rmse(valid["rating"], predicted["predicted_rating"])
        return -found["valid_rmse"] if objective(self.run) == "rmse" else found["valid_auc"], found


def _scores(module: base.Model, part: Part, trainer: Trainer | None = None) -> Array:
    """[rows, 1]. Ranks take turns at the blocks and then add up, which is exact, since the others leave zeros."""
    rank, ranks = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
    blocks = enumerate(block.padded() for block in part.blocks())
    scores = np.concatenate(
        [score(module, ids) if n % ranks == rank else np.zeros(len(ids), np.float32) for n, ids in blocks]
    )
    if trainer and ranks > 1:
        shared = torch.from_numpy(scores).to(trainer.strategy.root_device)
        scores = trainer.strategy.reduce(shared, reduce_op="sum").cpu().numpy()
    return scores[:, None]


def scored_rows(model: Model, part: Part) -> pl.DataFrame:
    scores = _scores(model.members[0].module, part)
    truth = {name: np.array(part[name]) for name in TRUTH if name in part}
    return pl.DataFrame(truth | {"score": scores[:, 0]} | model.outputs(scores))
