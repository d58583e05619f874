"""95% intervals that count both kinds of noise: which users are in the test rows, and which seeds were drawn."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy.special import stdtrit

from crossfield.evaluation.metrics import log_losses
from crossfield.schema import Array

MAX_GROUPS = 1024


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


class Bootstrap:
    """Resamples users, or rows where there are none. Every model meets the same resamples, so gaps are paired.

    Past MAX_GROUPS, users are dealt at random into that many groups. The variance is the same, and a resample then
    costs nothing for each row.
    """

    def __init__(self, rows: int, users: Array | None, resamples: int, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)
        unit = np.arange(rows)
        if users is not None and (users != users[0]).any():
            _, first, unit = np.unique(users, return_index=True, return_inverse=True)
            unit = first.argsort().argsort()[unit]  # numbered by first row, so that the users' hashes do not matter
        self.groups = min(int(unit.max()) + 1, MAX_GROUPS)
        self.group = (rng.permutation(unit.max() + 1) % self.groups)[unit]
        draws = rng.multinomial(self.groups, np.full(self.groups, 1 / self.groups), resamples)
        self.weights = np.vstack([np.ones(self.groups), draws])  # the first "resample" is the rows as they are

    def replicates(self, metric: str, truth: Array, predicted: Array) -> Array:
        """`auc`, `log_loss` or `rmse` on every resample."""
        if metric == "auc":
            order = predicted.argsort()
            wins = _wins(truth[order].astype(np.int8), predicted[order].astype(float), self.group[order], self.groups)
            with np.errstate(invalid="ignore"):
                return ((self.weights @ wins) * self.weights).sum(1) / (self._sum(truth) * self._sum(1 - truth))
        losses = log_losses(truth, predicted) if metric == "log_loss" else np.square(truth - predicted)
        mean = self._sum(losses) / self._sum(np.ones(len(truth)))
        return mean if metric == "log_loss" else np.sqrt(mean)

    def _sum(self, values: Array) -> Array:
        return self.weights @ np.bincount(self.group, values, self.groups)

    def interval(self, model: Array, other: Array | None = None) -> Interval:
        """For a model's mean over seeds, or its gap to another's. Each is replicates [seeds, resamples]."""
        mean = model.mean(0) - (0 if other is None else other.mean(0))
        variance = float(np.nanvar(mean[1:], ddof=1))
        uncertainty = variance**2 / max(self.groups - 1, 1)
        for seeds in (model, other):
            if seeds is not None and len(seeds) > 1:
                # Seeds differ partly by luck on these rows, which the resampling has counted already.
                luck = np.nanvar((seeds - seeds.mean(0))[:, 1:], axis=1, ddof=1).sum() / (len(seeds) - 1)
                extra = max(seeds[:, 0].var(ddof=1) - luck, 0) / len(seeds)
                variance += extra
                uncertainty += extra**2 / (len(seeds) - 1)
        # Student's t, with Satterthwaite's degrees of freedom.
        half = float(stdtrit(variance**2 / uncertainty, 0.975) * variance**0.5) if uncertainty else 0.0
        return Interval(float(mean[0]), float(mean[0] - half), float(mean[0] + half))


@njit(cache=True)
def _wins(label: Array, score: Array, group: Array, groups: int) -> Array:
    """[g, h] counts the positives of g that outrank negatives of h, with ties as half. Rows are sorted by score."""
    wins, below = np.zeros((groups, groups)), np.zeros(groups)
    start = 0
    while start < len(score):
        end = start + 1
        while end < len(score) and score[end] == score[start]:
            end += 1
        for n in range(start, end):
            below[group[n]] += 0.5 * (1 - label[n])
        for n in range(start, end):
            if label[n]:
                row = wins[group[n]]
                for h in range(groups):
                    row[h] += below[h]
        for n in range(start, end):
            below[group[n]] += 0.5 * (1 - label[n])
        start = end
    return wins
