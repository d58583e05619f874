"""Fields and their kinds: the words that every other part shares."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Json = dict[str, Any]
Kind = Literal["categorical", "numeric", "multi"]

PARTS = ("train", "valid", "test")
FALLBACK = 0  # the row, within each field, of rare and unseen values
PADDING = -1  # fills the unused slots of a multi-valued field


@lru_cache(4096)
def column_name(header: str) -> str:
    """The name that a column goes by, whatever the case and spacing of its header."""
    return re.sub(r"[\s_\ufeff]+", "_", header).strip("_").casefold()


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    size: int  # rows in the embedding table, the fallback included
    separator: str = "|"
    hashed: bool = False
    edges: tuple[float, ...] = ()  # a numeric value's row is 1 + the count of edges at or below it
    decimal_comma: bool = False  # whether the training rows wrote this number with one
    calendar: str | None = None  # the part of the time column that this field holds
    decimal_unknown: bool = False  # whether the training rows showed no decimal mark, so that `1,234` is refused
    history: bool = False  # whether it is made from other rows, and is no column


@dataclass(frozen=True)
class Layout:
    """How encoded rows index the one embedding table.

    A padded row of ids has one slot for each single-valued field, then equally many slots for each multi-valued field.
    """

    sizes: tuple[int, ...]
    multi: int = 0  # the last `multi` fields are multi-valued
    user: int | None = None
    item: int | None = None
    names: tuple[str, ...] = ()
    numeric: tuple[int, ...] = ()  # the positions of the fields that also come as plain numbers
    history: tuple[int, ...] = ()  # the positions of those that are made from other rows
    recent_items: int = 0  # how many of its user's latest items a row brings

    @property
    def fields(self) -> int:
        return len(self.sizes)

    @property
    def single(self) -> int:
        return self.fields - self.multi

    @property
    def offsets(self) -> tuple[int, ...]:
        """Each field's first row in the table, then the table's length."""
        return (0, *accumulate(self.sizes))

    def slot_starts(self, slots: int) -> list[int]:
        """Each field's first slot in a row of this many ids, then that number."""
        width = (slots - self.single) // self.multi if self.multi else 0
        return [*range(self.single), *(self.single + width * bag for bag in range(self.multi + 1))]


@dataclass(frozen=True)
class Batch:
    """Encoded rows. Lists are ragged, so a long one costs only its own length."""

    ids: Array  # [rows, single-valued fields]
    numbers: Array  # [rows, numeric fields], NaN where missing
    lengths: Array  # [rows, multi-valued fields]
    starts: Array  # [rows, multi-valued fields]: where each list begins in `values`
    values: Array  # the ids in the lists
    recent: Array | None = None  # [rows, some]: ids of the items that the user last liked, latest first, then PADDING

    @classmethod
    def packed(cls, ids: Array, numbers: Array, lengths: Array, values: Array, recent: Array | None = None) -> Self:
        """From lists that follow each other in `values`, row by row."""
        starts = lengths.cumsum(dtype=np.int64).reshape(lengths.shape) - lengths
        return cls(ids, numbers, lengths, starts, values, recent)

    @classmethod
    def concatenate(cls, batches: Sequence["Batch"]) -> Self:
        pieces = [(batch.ids, batch.numbers, batch.lengths, batch.list_values()) for batch in batches]
        ids, numbers, lengths, values = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
        recent = [batch.recent for batch in batches if batch.recent is not None]
        return cls.packed(ids, numbers, lengths, values, np.concatenate(recent) if recent else None)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | Array) -> "Batch":
        arrays = self.ids, self.numbers, self.lengths, self.starts
        ids, numbers, lengths, starts = (_taken(array, rows) for array in arrays)
        return Batch(ids, numbers, lengths, starts, self.values, None if self.recent is None else self.recent[rows])

    def mixed(self, other: "Batch", taken: Array, layout: Layout) -> "Batch":
        """These rows, with the fields that `taken` marks from those of `other`, which has the same `values`."""
        single, lists, numeric = taken[: layout.single], taken[layout.single :], taken[list(layout.numeric)]
        return Batch(
            np.where(single, other.ids, self.ids),
            np.where(numeric, other.numbers, self.numbers),
            np.where(lists, other.lengths, self.lengths),
            np.where(lists, other.starts, self.starts),
            self.values,
            other.recent if layout.user is not None and taken[layout.user] else self.recent,
        )

    def list_values(self) -> Array:
        """The ids in these rows' lists, row by row."""
        return self.values[spans(self.starts.ravel(), self.lengths.ravel())]

    def padded(self, width: int = 1) -> Array:
        """[rows, slots], with at least `width` slots for each list."""
        if not self.lengths.shape[1]:
            return self.ids
        used = np.arange(self.lengths.max(initial=width)) < self.lengths[:, :, None]
        lists = np.full(used.shape, PADDING, np.int32)
        lists[used] = self.list_values()
        return np.concatenate([self.ids, lists.reshape(len(self), used.shape[1] * used.shape[2])], axis=1)


def _taken(array: Array, rows: slice | Array) -> Array:
    if isinstance(rows, slice):
        return array[rows]
    return array.take(rows, axis=0) if array.size else np.empty((len(rows), *array.shape[1:]), array.dtype)


def spans(starts: Array, lengths: Array) -> Array:
    """The ranges that have these starts and lengths, one after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def flatten(settings: Json, prefix: str = "") -> Json:
    """Nested settings under dotted keys."""
    flat: Json = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
