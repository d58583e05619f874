"""95% intervals that count both kinds of noise: which users are in the test rows, and which seeds were drawn."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri, stdtrit

from crossfield.schema import Array
from crossfield.tasks.base import Task
from crossfield.tasks.metrics import Metric, Outcomes, Resamples

MAX_GROUPS = 1024
FEWEST_ROWS = 10  # of each kind; with fewer, only a fluke shows a gap between two models
FEWEST_USERS = 6  # five users all favour the same one of two equal models one time in 16, which is above 5%
TAIL = 0.025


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

    A resample keeps each user on the toss of a coin, and an interval is the middle 95% of the resamples' figures
    (Hartigan, 1969). For a mean, that is the exact test which swaps two models' predictions user by user, so it holds
    however few or unequal the users are. Drawing with replacement does not. It is only approximate for models that err
    in opposite directions, and too sure of those if a few rows carry much of the weight.

    Past MAX_GROUPS, users are dealt at random into that many groups. The variance is the same, and a resample then
    costs nothing for each row.
    """

    def __init__(self, task: Task, outcomes: Outcomes, resamples: int, seed: int = 0) -> None:
        rng, user = np.random.default_rng(seed), outcomes.user
        unit, self.by_user = np.arange(len(outcomes.truth)), False
        if user is not None and (user != user[0]).any():
            _, first, unit = np.unique(user, return_index=True, return_inverse=True)
            unit = first.argsort().argsort()[unit]  # numbered by first row, so that the users' hashes do not matter
            self.by_user = True
        units = int(unit.max()) + 1
        counts = rng.integers(2, size=(resamples + 1, min(units, MAX_GROUPS))).astype(float)
        counts[0] = 1  # the first "resample" is the rows as they are
        self.outcomes, self.resamples = outcomes, Resamples((rng.permutation(units) % MAX_GROUPS)[unit], counts)
        self.too_little = _lacking(task.evidence(outcomes), unit)

    def replicates(self, metric: Metric, predicted: Array) -> Array:
        """The figure on the rows as they are, then on every resample. NaN where one does not define it."""
        assert metric.resample
        figures = metric.resample(self.outcomes, predicted, self.resamples)
        lone_user = self.outcomes.user is not None and not self.by_user
        if lone_user and math.isnan(metric.measure(replace(self.outcomes, user=None), predicted)):
            figures[1:] = np.nan  # a figure of whole users is the same in any of one user's rows, and would look sure
        return figures

    def interval(self, model: Array, other: Array | None = None) -> Interval:
        """For a model's mean over seeds, or its gap to another's. Each is replicates [seeds, resamples + 1].

        Unbounded with `too_little`, and also where this metric alone rests on too few users, as user AUC can.
        """
        mean = (model.mean(0) - (0 if other is None else other.mean(0))).round(12)  # rounding must not break a tie
        value, defined = float(mean[0]), np.sort(mean[1:][~np.isnan(mean[1:])])
        # A resample without a figure could lie on either side, so it counts towards both tails.
        rank = int(TAIL * len(mean)) - (len(mean) - 1 - len(defined))
        if self.too_little or rank < 1:
            return Interval(value, -math.inf, math.inf)
        margin = _seed_margin(float(defined.var()), [model] if other is None else [model, other])
        low = value - math.hypot(max(value - defined[rank - 1], 0), margin)
        high = value + math.hypot(max(defined[-rank] - value, 0), margin)
        if other is None:  # metrics end at 0 or 1 if anywhere, so neither is crossed unless some figure crossed it
            low = max(low, 0.0) if np.nanmin(model) >= 0 else low
            high = min(high, 1.0) if np.nanmax(model).round(12) <= 1 else high
        return Interval(value, low, high)


def _lacking(evidence: dict[str, Array], unit: Array) -> str | None:
    for kind, weights in evidence.items():
        rows, users = int(np.count_nonzero(weights)), int(np.count_nonzero(np.bincount(unit, weights)))
        if rows < FEWEST_ROWS:
            return f"only {_count(rows, kind)}" if rows else f"no {kind}"
        if users < FEWEST_USERS:
            return f"{kind} from only {_count(users, 'users')}"
    return None


def _count(number: int, things: str) -> str:
    return f"{number} {things.removesuffix('s') if number == 1 else things}"


def _seed_margin(variance: float, models: list[Array]) -> float:
    """What the noise between seeds adds, in quadrature, to each side of an interval whose resamples vary so much."""
    total, uncertainty = variance, 0.0
    for seeds in models:
        if len(seeds) > 1:
            # Seeds differ partly by luck on these rows, which the resampling has counted already.
            luck = np.nanvar((seeds - seeds.mean(0))[:, 1:], axis=1, ddof=1).sum() / (len(seeds) - 1)
            extra = max(seeds[:, 0].var(ddof=1) - luck, 0) / len(seeds)
            total += extra
            uncertainty += extra**2 / (len(seeds) - 1)
    if not uncertainty:
        return 0.0
    # Student's t, with Satterthwaite's degrees of freedom.
    return math.sqrt(max(stdtrit(total**2 / uncertainty, TAIL) ** 2 * total - ndtri(TAIL) ** 2 * variance, 0))
