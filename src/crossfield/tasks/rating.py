"""What rating will this user give this item?"""

from dataclasses import replace

import numpy as np

from crossfield.schema import Array, Json
from crossfield.tasks.base import Task
from crossfield.tasks.calibration import Calibration, regress
from crossfield.tasks.click import CLICK
from crossfield.tasks.metrics import Metric, Outcomes


def _errors(outcomes: Outcomes, predicted: Array) -> Array:
    return np.abs(outcomes.truth - predicted, dtype=float)


RMSE = Metric(
    "rmse",
    "RMSE",
    "the root mean square of the errors, in units of the rating",
    False,
    lambda outcomes, predicted: outcomes.mean(_errors(outcomes, predicted) ** 2) ** 0.5,
    lambda outcomes, predicted, resamples: resamples.mean(_errors(outcomes, predicted) ** 2, outcomes.weights) ** 0.5,
)
MAE = Metric(
    "mae",
    "MAE",
    "the mean size of the errors, in units of the rating",
    False,
    lambda outcomes, predicted: outcomes.mean(_errors(outcomes, predicted)),
    lambda outcomes, predicted, resamples: resamples.mean(_errors(outcomes, predicted), outcomes.weights),
)


class Rating(Task):
    name, truth, prediction = "rating", "rating", "predicted_rating"
    setting = "a rating: data.rating"
    metrics, loss = (RMSE, MAE), RMSE
    also = (CLICK,)

    def calibrate(self, scores: Array, outcomes: Outcomes, training: Json, offset: float | None = None) -> Calibration:
        line = regress(scores, outcomes, logistic=False) if offset is None else Calibration([1.0], offset)
        return replace(line, limits=training["ratings"])

    def constant(self, training: Json) -> float:
        return training["mean_rating"]


RATING = Rating()
