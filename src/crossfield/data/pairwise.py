"""Tells the columns that depend on both the user and the item from plain context, on training rows.

Each test compares neighbours: rows that follow each other among those with the same user, item or other key.
"""

from functools import cached_property
from itertools import product

import numpy as np
import polars as pl

from crossfield.data.features import kinds
from crossfield.data.features.encoder import Encoder
from crossfield.data.hashing import combined
from crossfield.data.reading.targets import LABEL, RATING
from crossfield.data.reading.times import TIME
from crossfield.schema import Array

_ROWS = 30_000
_EVIDENCE = 20  # neighbours that would differ by chance
_STEADY, _ALIKE = 0.1, 0.5  # how much neighbours differ, as a share of what other rows do
_ATTRIBUTES = 4  # of the user, and of the item
_MANY_VALUES = 100  # more than a clock or a calendar has
_HOUR = 3_600_000_000  # microseconds


def pair_columns(sample: pl.DataFrame, encoder: Encoder, of_item: list[str]) -> list[str]:
    """`of_item` are the columns that seem to describe the item, as a flag that is seldom set does too."""
    user, item = str(encoder.roles.user), str(encoder.roles.item)
    names = [name for name in encoder.required_columns if name not in (user, item, encoder.roles.time)]
    if not names:
        return []
    log = _Log(sample, encoder)
    others = [name for name in encoder.columns if name not in (user, item, encoder.roles.time)]
    of_user = [name for name in others if log.is_within(_STEADY, name, user)]
    of_item = [name for name in others if name in of_item and log.is_within(_ALIKE, name, item)]
    keys = list(product([user, *of_user[:_ATTRIBUTES]], [item, *of_item[:_ATTRIBUTES]]))
    return [
        name
        for name in names
        if name not in (*of_user, *of_item)
        and (
            any(log.is_fixed_by(name, *key) for key in keys)
            or log.differs_within_a_moment(name)
            or log.follows_item(name, log.codes(name), ranked=False)
            or log.is_a_measure_of_the_pair(name)
        )
    ]


class _Log:
    """Some users' rows, in the order of time."""

    def __init__(self, sample: pl.DataFrame, encoder: Encoder) -> None:
        self.user, self.item, self.decimal = str(encoder.roles.user), str(encoder.roles.item), encoder.decimal
        self.numeric = set(encoder.decimal_marks)
        rows = sample.filter(pl.col(self.user).hash() % (sample.height // _ROWS + 1) == 0)
        rows = rows if rows.height > _ROWS // 4 else sample.head(_ROWS)
        self.rows = rows.sort(TIME, maintain_order=True) if TIME in rows.columns else rows
        self._codes: dict[str, Array] = {}
        self._neighbours: dict[tuple[str, ...], Array] = {}

    def codes(self, name: str) -> Array:
        if name not in self._codes:
            self._codes[name] = self.rows[name].hash().to_numpy()
        return self._codes[name]

    def neighbours(self, *key: str) -> Array:
        """[2, pairs]: the positions of an earlier and a later row."""
        if key not in self._neighbours:
            values = combined([self.codes(name) for name in key])
            order = values.argsort(kind="stable")
            pairs = np.stack([order[:-1], order[1:]])
            self._neighbours[key] = pairs[:, values[pairs[0]] == values[pairs[1]]]
        return self._neighbours[key]

    def apart(self, pairs: Array, name: str) -> Array:
        """The pairs that differ in this column."""
        return pairs[:, self.codes(name)[pairs[0]] != self.codes(name)[pairs[1]]]

    @cached_property
    def any_two(self) -> Array:
        return np.random.default_rng(0).integers(self.rows.height, size=(2, _ROWS))

    @cached_property
    def by_user(self) -> Array:
        return self.codes(self.user).argsort(kind="stable")

    def gap(self, values: Array, pairs: Array, ranked: bool = False) -> float:
        """The share of pairs that differ, or the mean squared gap of their ranks. With no pairs, that of any two."""
        one, other = values[pairs if pairs.size else self.any_two]
        return float(np.mean((one - other) ** 2 if ranked else one != other))

    def is_within(self, share: float, name: str, key: str) -> bool:
        values = self.codes(name)
        return self.gap(values, self.neighbours(key)) <= share * self.gap(values, self.any_two)

    def is_fixed_by(self, name: str, of_user: str, of_item: str) -> bool:
        """Whether a value comes back with its pair after the user has had another, as a session's device does not."""
        values, pairs = self.codes(name), self.neighbours(of_user, of_item)
        own, changes = values[self.by_user], np.zeros(len(values), np.int64)
        changes[self.by_user[1:]] = np.cumsum(own[1:] != own[:-1])
        pairs = pairs[:, changes[pairs[0]] != changes[pairs[1]]]
        usual = min(
            self.gap(values, rows) for rows in (self.neighbours(of_user), self.neighbours(of_item), self.consecutive)
        )
        return pairs.shape[1] * usual >= _EVIDENCE and self.gap(values, pairs) <= _STEADY * usual

    @cached_property
    def consecutive(self) -> Array:
        """Rows that follow each other with another item. They share whatever just depends on the time."""
        first = np.arange(self.rows.height - 1)
        return self.apart(np.stack([first, first + 1]), self.item)

    @cached_property
    def same_moment(self) -> Array:
        """Items that a user was shown together. Empty if the clock is coarse, or rows meet only by chance."""
        if TIME in self.rows.columns and (self.rows[TIME] % _HOUR).n_unique() > 1:
            pairs = self.apart(self.neighbours(self.user, TIME), self.item)
            if pairs.shape[1] >= self.rows.height / 4:
                return pairs
        return np.empty((2, 0), np.int64)

    def differs_within_a_moment(self, name: str) -> bool:
        values = self.codes(name)
        usual = self.gap(values, self.any_two)
        return self.same_moment.shape[1] * usual >= _EVIDENCE and self.gap(values, self.same_moment) >= _ALIKE * usual

    def follows_item(self, name: str, values: Array, ranked: bool) -> bool:
        """Whether an item's rows are far more alike than a user's, or than those of about the same time."""
        pairs = self.apart(self.neighbours(self.item), self.user)
        others = self.any_two, self.apart(self.neighbours(self.user), self.item), self.consecutive
        usual = min(self.gap(values, rows, ranked) for rows in others)
        enough = pairs.shape[1] * self.gap(self.codes(name), self.any_two) >= 5 * _EVIDENCE
        return enough and self.gap(values, pairs, ranked) < _ALIKE * usual

    def is_a_measure_of_the_pair(self, name: str) -> bool:
        """A number that follows the item, or that has many values, jumps from row to row and predicts the outcome."""
        numbers = kinds.as_numbers(self.rows[name], self.decimal) if name in self.numeric else None
        if numbers is None:
            return False
        ranks = (numbers.rank() / (numbers.count() + 1)).fill_null(0.5).to_numpy()
        if self.follows_item(name, ranks, ranked=True):
            return True
        steps = min(self.gap(ranks, rows, ranked=True) for rows in (self.neighbours(self.user), self.consecutive))
        jumps = steps >= _ALIKE * self.gap(ranks, self.any_two, ranked=True)
        return jumps and numbers.n_unique() > _MANY_VALUES and self._predicts((ranks * 10).astype(np.int64))

    def _predicts(self, tenths: Array) -> bool:
        """Whether they explain the outcome within a user: beyond chance, and enough to matter."""
        if RATING not in self.rows.columns and LABEL not in self.rows.columns:
            return False
        outcome = pl.col(RATING if RATING in self.rows.columns else LABEL).cast(pl.Float64)
        excess = self.rows.select(outcome - outcome.mean().over(self.user)).to_series().to_numpy()
        explained = np.sum(np.bincount(tenths, excess) ** 2 / np.maximum(np.bincount(tenths), 1))
        return bool(explained > max(45, 0.003 * len(excess)) * excess.var())
