"""A bounded sample of a log's fingerprints, which tells the log's own rows from new ones that equal them by chance."""

import math
from dataclasses import astuple, dataclass, field

import numpy as np

from crossfield.schema import Array

MOST_KEPT = 60_000
_DROPPED_BITS = np.uint64(24)  # the 40 that are left save room, and their collisions count as chance
_SURE = 14.0  # a likelihood-ratio statistic that chance reaches once in 10,000 times
_DRIFT = 0.05  # how much the odds of a chance match may rise, since new rows are never drawn just as the old were


@dataclass(frozen=True)
class Matches:
    """How some rows compare with a sketch. The counts of several chunks add up."""

    rows: int = 0
    sampled: int = 0  # rows whose fingerprint the sketch would have kept
    absent: int = 0  # of those, the rows that the log lacks
    single: int = 0  # and those that it has exactly once
    distinct_absent: int = 0  # a row that is repeated is no more evidence than it is once
    distinct_single: int = 0

    def __add__(self, other: "Matches") -> "Matches":
        return Matches(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True, eq=False)
class Sketch:
    """The smallest fingerprints, in order, and how many rows have each. Equal rows are kept or left together."""

    values: Array = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: Array = field(default_factory=lambda: np.empty(0, np.int64))

    def with_rows(self, fingerprints: Array) -> "Sketch":
        return self.merged(Sketch(*np.unique(self._sampled(fingerprints), return_counts=True)))

    def merged(self, other: "Sketch") -> "Sketch":
        """The sketch of both logs' rows."""
        values, counts = np.concatenate([self.values, other.values]), np.concatenate([self.counts, other.counts])
        order = np.argsort(values, kind="stable")
        values, counts = values[order], counts[order]
        is_first = np.ones(len(values), bool)
        is_first[1:] = values[1:] != values[:-1]
        starts = np.flatnonzero(is_first)
        return Sketch(values[starts[:MOST_KEPT]], np.add.reduceat(counts, starts)[:MOST_KEPT])

    def _sampled(self, fingerprints: Array) -> Array:
        values = fingerprints >> _DROPPED_BITS
        return values[values <= self.values[-1]] if len(self.values) >= MOST_KEPT else values

    def match(self, fingerprints: Array) -> Matches:
        values, rows = np.unique(self._sampled(fingerprints), return_counts=True)
        places = np.searchsorted(self.values, values).clip(max=len(self.values) - 1)
        counts = np.where(self.values[places] == values, self.counts[places], 0)
        absent, single = rows[counts == 0], rows[counts == 1]
        return Matches(
            len(fingerprints), int(rows.sum()), int(absent.sum()), int(single.sum()), len(absent), len(single)
        )

    def old_rows(self, matches: Matches) -> float:
        """About how many of the matched rows are the log's own; 0 unless chance cannot explain the matches.

        Only rare rows tell: those that the log has once or never. An old one is always there once. How often a new one
        is follows from leaving each of the log's own rows out, as in Good and Turing's estimate.
        """
        singles, paired = int(np.count_nonzero(self.counts == 1)), 2 * int(np.count_nonzero(self.counts == 2))
        rare = matches.distinct_absent + matches.distinct_single
        if not singles or not rare:
            return 0.0
        found, chance = matches.distinct_single / rare, paired / (singles + paired)
        if not _is_above(found, rare, chance * (1 + _DRIFT * (1 - chance)), singles + paired / 2):
            return 0.0
        old_singles = (matches.absent + matches.single) * (found - chance) / (1 - chance)
        old = min(old_singles * int(self.counts.sum()) / singles, matches.sampled - matches.absent)
        return matches.rows * old / matches.sampled


def _is_above(rate: float, trials: float, other_rate: float, other_trials: float) -> bool:
    """Whether one observed rate is surely above another, by the G-test."""
    pooled = (rate * trials + other_rate * other_trials) / (trials + other_trials)

    def divergence(own: float) -> float:
        return sum(p * math.log(p / q) for p, q in ((own, pooled), (1 - own, 1 - pooled)) if p)

    return rate > other_rate and 2 * (trials * divergence(rate) + other_trials * divergence(other_rate)) > _SURE
