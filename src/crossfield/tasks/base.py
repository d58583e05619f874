"""What every task offers."""

import math
from typing import Any

import numpy as np

from crossfield.schema import Array, Json
from crossfield.tasks.calibration import Calibration
from crossfield.tasks.metrics import Metric, Outcomes


class Task:
    """What is predicted, and how it is judged. `training` is the training part's entry in a data set's summary."""

    name: str
    truth: str  # the column that holds the outcome
    prediction: str  # the column that is set beside it
    setting: str  # what gives a data set this task
    metrics: tuple[Metric, ...]  # the first chooses by default
    loss: Metric  # what its models minimise
    logistic = False  # whether a score is a logit
    also: tuple["Task", ...] = ()  # the tasks that its scores serve too, once calibrated

    def __repr__(self) -> str:
        return self.name

    @property
    def output(self) -> str:
        """The column that a model writes."""
        return self.prediction

    @property
    def roles(self) -> set[str]:
        """The roles that a data set needs for this task."""
        return {self.truth}

    def calibrate(self, scores: Array, outcomes: Outcomes, training: Json, offset: float | None = None) -> Calibration:
        """Fits predictions to scores [rows, members]. An `offset`, once added, puts them on the task's scale."""
        raise NotImplementedError

    def constant(self, training: Json) -> float:
        """The best prediction that knows nothing of a row."""
        raise NotImplementedError

    def evidence(self, outcomes: Outcomes) -> dict[str, Array]:
        """The kinds of row that a verdict needs enough of, each with how much every row counts."""
        return {"rows": outcomes.weights}

    def curves(self, outcomes: Outcomes, predicted: Array) -> dict[str, dict[str, Array]]:
        """For the report: each curve's two named axes."""
        return {}

    def outcomes(self, rows: Any) -> Outcomes:
        """From a frame or a prepared part."""
        weight, user = (np.asarray(rows[name]) if name in rows else None for name in ("weight", "group"))
        return Outcomes(np.asarray(rows[self.truth]), weight, user)

    def figures(self, outcomes: Outcomes, predicted: Array) -> dict[str, float]:
        found = {metric.name: metric.measure(outcomes, predicted) for metric in self.metrics}
        return {name: value for name, value in found.items() if not math.isnan(value)}
