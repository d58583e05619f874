"""From raw scores to predictions. Calibration and blending are the same linear fit."""

from dataclasses import dataclass

import numpy as np

from crossfield.schema import Array
from crossfield.tasks.metrics import Outcomes

_MOST_ROWS = 500_000  # a handful of weights needs no more


def sigmoid(logit: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logit.astype(np.float64)))


@dataclass(frozen=True)
class Calibration:
    """`scores @ weights + intercept` for scores [rows, members], as a probability or held within limits."""

    weights: list[float]
    intercept: float
    logistic: bool = False
    limits: list[float] | None = None

    def linear(self, scores: Array) -> Array:
        """Adds one member at a time, since a matrix product's rounding depends on the other rows."""
        terms = (weight * scores[:, n].astype(float) for n, weight in enumerate(self.weights))
        return sum(terms, np.full(len(scores), self.intercept))

    def __call__(self, scores: Array) -> Array:
        values = sigmoid(self.linear(scores)) if self.logistic else self.linear(scores)
        return values.clip(self.limits[0], self.limits[1]) if self.limits else values


def regress(scores: Array, outcomes: Outcomes, logistic: bool) -> Calibration:
    """Logistic or linear regression by Newton's method, with no negative weight.

    Models are so alike that free weights would cancel each other and follow the noise.
    """
    from scipy.optimize import nnls

    x, y, row_weights = _thinned(scores, outcomes, logistic)
    if logistic:  # half a row of each class keeps the fit finite where a class is missing
        y = (y * row_weights.sum() + 0.5) / (row_weights.sum() + 1)
    centre, scale = x.mean(0), np.where(x.std(0) > 1e-9, x.std(0), np.inf)
    x, mean = (x - centre) / scale, np.average(y, weights=row_weights)
    weights, intercept = np.zeros(x.shape[1]), float(np.log(mean / (1 - mean))) if logistic else 0.0
    for _ in range(25 if logistic else 1):
        value = x @ weights + intercept
        fitted = sigmoid(value) if logistic else value
        slope = np.maximum(fitted * (1 - fitted), 1e-9) if logistic else 1.0
        goal, curvature = value + (y - fitted) / slope, slope * row_weights
        x_mean, goal_mean = np.average(x, 0, curvature), np.average(goal, weights=curvature)
        spread = (x - x_mean) * curvature[:, None]
        # The unit ridge keeps a perfect ranking's weight finite.
        root = np.linalg.cholesky(spread.T @ (x - x_mean) + np.eye(len(weights)))
        solved = nnls(root.T, np.linalg.solve(root, spread.T @ (goal - goal_mean)))[0]
        step, shift = solved - weights, float(goal_mean - x_mean @ solved) - intercept
        longest = np.abs(x @ step + shift).max()
        share = min(1, 4 / longest) if logistic and longest else 1  # a rare class can make a full step overshoot
        weights, intercept = weights + share * step, intercept + share * shift
        if longest < 1e-4:
            break
    return Calibration((weights / scale).tolist(), intercept - float(centre @ (weights / scale)), logistic)


def _thinned(scores: Array, outcomes: Outcomes, logistic: bool) -> tuple[Array, Array, Array]:
    """Every nth row of a large part, weighted to stand for the rest. Clicks are rare, so they are thinned apart."""
    truth, pieces, weights = outcomes.truth, [], []
    for rows in [np.flatnonzero(truth == value) for value in (0, 1)] if logistic else [np.arange(len(truth))]:
        pieces.append(rows[:: len(rows) // _MOST_ROWS + 1])
        weights.append(outcomes[pieces[-1]].weights * len(rows) / max(len(pieces[-1]), 1))
    kept, weight = np.concatenate(pieces), np.concatenate(weights)
    return scores[kept].astype(float), truth[kept].astype(float), weight * len(truth) / weight.sum()
