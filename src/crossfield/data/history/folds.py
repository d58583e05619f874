"""Where there is no time: statistics of the training rows, which a training row gets from the other folds."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from crossfield.data.hashing import mixed
from crossfield.data.history.feature import Answers, Column, Events, Feature, Key, Queries, find
from crossfield.schema import Array

FOLDS = 10
_PRIOR = 1.0  # a mean is shrunk as if it had this many more rows, all at the mean


@dataclass(frozen=True)
class Totals:
    """For each value of a key, its rows and the sum of their outcomes less the mean outcome."""

    values: Array
    counts: Array
    sums: Array

    @classmethod
    def of(cls, column: Column, excess: Array, counts: Array | None = None) -> Self:
        counts, sums = (np.bincount(column.codes, own, len(column.values)) for own in (counts, excess))
        return cls(column.values, counts.astype(np.int32), sums)

    def __add__(self, other: "Totals") -> "Totals":
        values, counts, sums = (
            np.append(ours, theirs) for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)
        )
        return Totals.of(Column.of(values), sums, counts)

    def at(self, hashes: Array) -> tuple[Array, Array]:
        place = find(self.values, hashes)
        return self.counts[place] * (place >= 0), self.sums[place] * (place >= 0)


def in_own_fold(column: Column, excess: Array) -> tuple[Array, Array]:
    """For each of these rows, the count and the summed excess of its value within its fold."""
    fold, counts, sums = mixed(np.arange(len(excess))) % FOLDS, np.empty(len(excess), np.int32), np.empty(len(excess))
    for rows in (np.flatnonzero(fold == number) for number in range(FOLDS)):
        codes = column.codes[rows]
        own = Totals.of(Column(column.values, codes), excess[rows])
        counts[rows], sums[rows] = own.counts[codes], own.sums[codes]
    return counts, sums


def shrunken(counts: Array, sums: Array) -> Array:
    # Rounded, or what a subtraction leaves in the last digits would tell of the row's own outcome.
    return (sums / (counts + _PRIOR)).round(6).astype(np.float32)


@dataclass(eq=False)
class Folds(Feature):
    keys: list[Key]
    features: list[list[str]]  # for each key: count or rate
    mean: float
    totals: list[Totals]
    fitted: Events | None = None  # the rows that were added last, which can be replayed

    def __post_init__(self) -> None:
        self.delay = self.recent_items = 0
        self._own_fold: list[tuple[Array, Array]] = []

    @classmethod
    def fit(cls, keys: list[Key], features: list[list[str]], events: Events) -> Self:
        mean = float(events.outcome.mean(dtype=float))
        return cls(
            keys, features, mean, [Totals.of(own, events.outcome - np.float64(mean)) for own in events.columns], events
        )

    def look_up(self, queries: Queries) -> Answers:
        return self._answers([own.at(hashes) for own, hashes in zip(self.totals, queries.hashes, strict=True)])

    def replay(self, queries: Queries, draws: Array) -> Answers:
        """`draws` are the rows' positions among the events."""
        assert self.fitted is not None
        if not self._own_fold:
            excess = self.fitted.outcome - np.float64(self.mean)
            self._own_fold = [in_own_fold(column, excess) for column in self.fitted.columns]
        whole = (own.at(hashes) for own, hashes in zip(self.totals, queries.hashes, strict=True))
        return self._answers(
            [
                (n - own_n[draws], total - own[draws])
                for (n, total), (own_n, own) in zip(whole, self._own_fold, strict=True)
            ]
        )

    def _answers(self, totals: list[tuple[Array, Array]]) -> Answers:
        numbers = [
            counts if name == "count" else shrunken(counts, sums)
            for (counts, sums), own in zip(totals, self.features, strict=True)
            for name in own
        ]
        return Answers(np.array(numbers, np.float32), np.empty((len(totals[0][0]), 0), np.int32))

    def with_events(self, events: Events) -> Self:
        added = [Totals.of(column, events.outcome - np.float64(self.mean)) for column in events.columns]
        return replace(self, totals=[old + new for old, new in zip(self.totals, added, strict=True)], fitted=events)

    def save(self, folder: Path) -> None:
        np.savez(folder / "history_totals.npz", *(array for own in self.totals for array in vars(own).values()))

    @staticmethod
    def load_totals(folder: Path) -> list[Totals]:
        with np.load(folder / "history_totals.npz") as saved:
            arrays = [saved[f"arr_{n}"] for n in range(len(saved))]
        return [Totals(*arrays[n : n + 3]) for n in range(0, len(arrays), 3)]
