"""A bounded sample of a log's fingerprints, which tells the log's own rows from new ones that equal them by chance."""

import math
from dataclasses import astuple, dataclass, field, replace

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
    learned: Array = field(default_factory=lambda: np.empty(0, np.int64))  # how many of those were training rows

    def with_rows(self, fingerprints: Array, training: bool) -> "Sketch":
        values, counts = np.unique(self._sampled(fingerprints), return_counts=True)
        return self.merged(Sketch(values, counts, counts * training))

    def merged(self, other: "Sketch") -> "Sketch":
        """The sketch of both logs' rows."""
        values = np.concatenate([self.values, other.values])
        order = np.argsort(values, kind="stable")
        values = values[order]
        is_first = np.ones(len(values), bool)
        is_first[1:] = values[1:] != values[:-1]
        starts = np.flatnonzero(is_first)
        pairs = (self.counts, other.counts), (self.learned, other.learned)
        counts, learned = (np.add.reduceat(np.concatenate(pair)[order], starts)[:MOST_KEPT] for pair in pairs)
        return Sketch(values[starts[:MOST_KEPT]], counts, learned)

    def continued(self, later: "Sketch") -> "Sketch":
        """Merges a later log, in which this one's validation rows may come again. They then count once."""
        both = self.merged(later)
        again = np.minimum(self._look_up(both.values, self.counts - self.learned), later._look_up(both.values))
        return replace(both, counts=both.counts - again)

    def _look_up(self, values: Array, counts: Array | None = None) -> Array:
        places = np.searchsorted(self.values, values).clip(max=len(self.values) - 1)
        return np.where(self.values[places] == values, (self.counts if counts is None else counts)[places], 0)

    def training_rows(self, fingerprints: Array) -> Array:
        """Marks the stretch, at the start or the end of these rows, that is mostly the log's own training rows."""
        training, values = replace(self, counts=self.learned), fingerprints >> _DROPPED_BITS
        sampled = np.flatnonzero(self._would_keep(values))
        change = _change_point(training._look_up(values[sampled]) > 0)
        cut, marks = sampled[change] if change else 0, np.zeros(len(values), bool)
        for stretch in (slice(cut), slice(cut, None)):
            marks[stretch] = training.old_rows(training.match(fingerprints[stretch])) > len(marks[stretch]) / 2
        return marks

    def training_share(self, fingerprints: Array) -> float:
        training = replace(self, counts=self.learned)
        return training.old_rows(training.match(fingerprints)) / max(len(fingerprints), 1)

    def _would_keep(self, values: Array) -> Array:
        return values <= self.values[-1] if len(self.values) >= MOST_KEPT else np.ones(len(values), bool)

    def _sampled(self, fingerprints: Array) -> Array:
        values = fingerprints >> _DROPPED_BITS
        return values[self._would_keep(values)]

    def match(self, fingerprints: Array) -> Matches:
        values, rows = np.unique(self._sampled(fingerprints), return_counts=True)
        counts = self._look_up(values)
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


def _change_point(found: Array) -> int:
    """Where the share of True most likely changes, or 0 if it may well be steady."""

    def likelihood(hits: Array, trials: Array) -> Array:
        return np.add(*(n * np.log(np.maximum(n, 1) / np.maximum(trials, 1)) for n in (hits, trials - hits)))

    hits, trials = np.append(0, found.cumsum()), np.arange(len(found) + 1)
    fits = likelihood(hits, trials) + likelihood(hits[-1] - hits, trials[-1] - trials)
    return int(fits.argmax()) if fits.max() - fits[0] > _SURE else 0  # twice the usual bar: every place is tried


def _is_above(rate: float, trials: float, other_rate: float, other_trials: float) -> bool:
    """Whether one observed rate is surely above another, by the G-test."""
    pooled = (rate * trials + other_rate * other_trials) / (trials + other_trials)

    def divergence(own: float) -> float:
        return sum(p * math.log(p / q) for p, q in ((own, pooled), (1 - own, 1 - pooled)) if p)

    return rate > other_rate and 2 * (trials * divergence(rate) + other_trials * divergence(other_rate)) > _SURE
