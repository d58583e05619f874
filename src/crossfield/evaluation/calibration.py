"""From raw scores to probabilities and ratings. Calibration and blending are the same linear fit."""

from dataclasses import dataclass

import numpy as np

from crossfield.evaluation.metrics import sigmoid
from crossfield.schema import Array

_MOST_ROWS = 500_000  # a handful of weights needs no more


@dataclass(frozen=True)
class Line:
    """`scores @ weights + intercept`, for scores [rows, members]."""

    weights: list[float]
    intercept: float

    def __call__(self, scores: Array) -> Array:
        return sum(
            (w * scores[:, n].astype(float) for n, w in enumerate(self.weights)), np.full(len(scores), self.intercept)
        )


@dataclass(frozen=True)
class Outputs:
    """What a model predicts from its members' scores."""

    click: Line | None  # gives a logit
    rating: Line | None
    rating_range: list[float] | None

    @property
    def names(self) -> list[str]:
        return ["click_probability"] * bool(self.click) + ["predicted_rating"] * bool(self.rating)

    def __call__(self, scores: Array) -> dict[str, Array]:
        columns = {}
        if self.click:
            columns["click_probability"] = sigmoid(self.click(scores))
        if self.rating and self.rating_range:
            columns["predicted_rating"] = self.rating(scores).clip(self.rating_range[0], self.rating_range[1])
        return columns


def fit_line(scores: Array, target: Array, logistic: bool) -> Line:
    """Logistic or linear regression by Newton's method, with no negative weight.

    Models are so alike that free weights would cancel each other and follow the noise.
    """
    from scipy.optimize import nnls

    stride = len(scores) // _MOST_ROWS + 1
    x, y = scores[::stride].astype(float), target[::stride].astype(float)
    centre, scale = x.mean(0), np.where(x.std(0) > 1e-9, x.std(0), np.inf)
    x = (x - centre) / scale
    weights, intercept = np.zeros(x.shape[1]), float(np.log(y.mean() / (1 - y.mean()))) if logistic else 0.0
    for _ in range(25 if logistic else 1):
        value = x @ weights + intercept
        mean = sigmoid(value) if logistic else value
        curvature = np.maximum(mean * (1 - mean), 1e-9) if logistic else np.ones(len(y))
        goal = value + (y - mean) / curvature
        x_mean, goal_mean = np.average(x, 0, curvature), np.average(goal, weights=curvature)
        spread = (x - x_mean) * curvature[:, None]
        # The unit ridge keeps a perfect ranking's weight finite.
        root = np.linalg.cholesky(spread.T @ (x - x_mean) + np.eye(len(weights)))
        before, weights = weights, nnls(root.T, np.linalg.solve(root, spread.T @ (goal - goal_mean)))[0]
        intercept = float(goal_mean - x_mean @ weights)
        if np.abs(weights - before).max() < 1e-7:
            break
    return Line((weights / scale).tolist(), intercept - float(centre @ (weights / scale)))
