"""The training rows as sparse matrices: which rows have each value, and what describes a user or an item."""

from typing import NamedTuple

import numpy as np

from crossfield.kernels.effects import by_column
from crossfield.schema import Array, Batch, Layout, spans

_NO_SHARES = np.empty(0, np.float32)
_FIRST_LOOK = 20_000  # rows that rule most fields out as attributes


class Columns(NamedTuple):
    """A sparse matrix. Only the columns that have entries are kept."""

    ids: Array  # what each column stands for
    starts: Array
    rows: Array
    shares: Array  # empty where each row has a single 1

    @property
    def entries(self) -> tuple[Array, Array, Array]:
        return self.starts, self.rows, self.shares

    @property
    def counts(self) -> Array:
        return np.diff(self.starts)

    def column_of_rows(self) -> Array:
        """Where each row has one entry."""
        found = np.empty(len(self.rows), np.int32)
        found[self.rows] = np.repeat(np.arange(len(self.ids), dtype=np.int32), self.counts)
        return found

    def with_shares(self) -> "Columns":
        return self if len(self.shares) else self._replace(shares=np.ones(len(self.rows), np.float32))


def one_hot(ids: Array) -> Columns:
    lowest = int(ids.min())
    starts, order = by_column(ids.astype(np.int32) - np.int32(lowest), int(ids.max()) - lowest + 1)
    used = np.flatnonzero(np.diff(starts))
    return Columns(used + lowest, np.append(starts[used], len(ids)), order, _NO_SHARES)


def sparse(ids: Array, rows: Array, shares: Array) -> Columns:
    """From entries in the order of their rows. Those of one cell are added up."""
    matrix = one_hot(ids)
    rows, new = rows[matrix.rows].astype(np.int32), np.ones(len(rows), bool)
    new[1:] = rows[1:] != rows[:-1]
    new[matrix.starts[:-1]] = True
    firsts = np.flatnonzero(new)
    summed = np.add.reduceat(shares[matrix.rows].astype(np.float32), firsts)
    return Columns(matrix.ids, np.searchsorted(firsts, matrix.starts), rows[firsts], summed)


def of_field(batch: Batch, rows: Array, field: int, layout: Layout) -> Columns:
    """A list's values share a weight of 1."""
    if field < layout.single:
        return one_hot(batch.ids[rows, field])
    values, lengths = _lists(batch, rows, field - layout.single)
    return sparse(values, np.repeat(np.arange(len(rows)), lengths), np.repeat(1 / lengths, lengths))


def _lists(batch: Batch, rows: Array, number: int) -> tuple[Array, Array]:
    lengths = batch.lengths[rows, number].astype(np.int64)
    return batch.values[spans(batch.starts[rows, number], lengths)], lengths


def is_attribute(batch: Batch, rows: Array, examples: Array, field: int, layout: Layout) -> bool:
    """Whether each row has the same value as its example, which is a row of the same user or item."""

    def same(rows: Array, examples: Array) -> bool:
        if field < layout.single:
            return np.array_equal(batch.ids[rows, field], batch.ids[examples, field])
        return all(map(np.array_equal, *(_lists(batch, each, field - layout.single) for each in (rows, examples))))

    return all(same(rows[n : n + _FIRST_LOOK], examples[n : n + _FIRST_LOOK]) for n in range(0, len(rows), _FIRST_LOOK))


def who_rated_what(own: Columns, other: Columns) -> Columns:
    """For each user, the items that they rated, scaled to unit length; or the same for each item."""
    rows = np.repeat(np.arange(len(own.ids), dtype=np.int32), own.counts)
    matrix = sparse(other.column_of_rows()[own.rows], rows, np.ones(len(rows), np.float32))
    return matrix._replace(shares=(np.bincount(matrix.rows) ** -0.5).astype(np.float32)[matrix.rows])


def popularity(own: Columns) -> Columns:
    """How many rows each value has, shared between the nearest two powers of 3."""
    level = np.log(own.counts) / np.log(3)
    lower = np.floor(level)
    ids, shares = np.column_stack([lower, lower + 1]), np.column_stack([1 + lower - level, level - lower])
    return sparse(ids.ravel(), np.arange(len(level)).repeat(2), shares.ravel())
