"""What a metric is, and what it is computed from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from crossfield.schema import Array


@dataclass(frozen=True)
class Outcomes:
    """What happened on some rows."""

    truth: Array
    weight: Array | None = None
    user: Array | None = None

    def __getitem__(self, rows: slice | Array) -> "Outcomes":
        weight, user = (None if values is None else values[rows] for values in (self.weight, self.user))
        return Outcomes(self.truth[rows], weight, user)

    @property
    def weights(self) -> Array:
        return np.ones(len(self.truth)) if self.weight is None else self.weight.astype(float)

    def mean(self, values: Array) -> float:
        return float(
            values.mean(dtype=float) if self.weight is None else ratio(values @ self.weights, self.weights.sum())
        )


@dataclass(frozen=True)
class Resamples:
    """Rows fall into groups, and each resample takes each group some number of times."""

    group: Array  # [rows]
    counts: Array  # [resamples, groups]

    def total(self, values: Array) -> Array:
        return self.counts @ np.bincount(self.group, values, self.counts.shape[1])

    def mean(self, values: Array, weights: Array) -> Array:
        return ratio(self.total(values * weights), self.total(weights))


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    meaning: str  # for a reader who has not met it
    higher_is_better: bool
    measure: Callable[[Outcomes, Array], float]  # NaN where the rows do not define it
    resample: Callable[[Outcomes, Array, Resamples], Array] | None = None  # a metric that chooses models needs this

    @property
    def sign(self) -> int:
        """A figure multiplied by this is higher when better."""
        return 1 if self.higher_is_better else -1


def ratio(above: Array | float, below: Array | float) -> Array:
    """NaN for zero over zero."""
    with np.errstate(invalid="ignore"):
        return np.divide(above, below)
