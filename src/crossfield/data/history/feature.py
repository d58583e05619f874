"""What a feature with a memory is given, and what it must offer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from crossfield.data import compiled
from crossfield.schema import Array

Key = tuple[str, ...]  # the columns whose values make rows alike: one, or a cross
AFTER_ALL = np.iinfo(np.int64).max  # the time of a row that has none


def key_name(key: Key) -> str:
    return "*".join(key) if len(key) <= 3 else f"{len(key)}_columns"


@dataclass(frozen=True)
class Queries:
    """Rows to look up."""

    hashes: list[Array]  # for each key, each row's value of it
    time: Array  # microseconds


@dataclass(frozen=True)
class Answers:
    numbers: Array  # [features, rows], NaN where there is nothing to say
    recent_items: Array  # [rows, some]: positions in the item's field, latest first, then PADDING


@dataclass(frozen=True)
class Column:
    """A key's value on each of many rows, as `values[codes]`. The values are distinct and sorted."""

    values: Array
    codes: Array

    @classmethod
    def of(cls, hashes: Array) -> Self:
        ordered = np.sort(hashes)
        values = ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]]
        return cls(values, find(values, hashes))

    def __getitem__(self, rows: Array) -> "Column":
        codes = self.codes[rows]
        used = np.zeros(len(self.values), bool)
        used[codes] = True
        return Column(self.values[used], (used.cumsum(dtype=np.int32) - 1)[codes])

    @property
    def hashes(self) -> Array:
        return self.values[self.codes]


def find(values: Array, hashes: Array) -> Array:
    """Each hash's position among the sorted values, or -1."""
    return compiled.history().find(values, hashes)


@dataclass(frozen=True)
class Events:
    """Rows with their outcomes."""

    columns: list[Column]  # one for each key
    time: Array
    outcome: Array
    liked_item: Array  # the item's position in its field, or -1 if the row was no click

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Array) -> "Events":
        return Events([own[rows] for own in self.columns], self.time[rows], self.outcome[rows], self.liked_item[rows])

    @classmethod
    def concatenate(cls, parts: Sequence["Events"]) -> Self:
        by_key = zip(*(part.columns for part in parts), strict=True)
        columns = [Column.of(np.concatenate([column.hashes for column in own])) for own in by_key]
        arrays = ([part.time, part.outcome, part.liked_item] for part in parts)
        return cls(columns, *(np.concatenate(own) for own in zip(*arrays, strict=True)))


class Feature:
    """Remembers events, and gives each row some numbers. Training and serving call the same `look_up`."""

    keys: list[Key]
    features: list[list[str]]  # for each key, which numbers it gives
    delay: int  # microseconds until an outcome is known
    recent_items: int  # how many it gives for a row
    follows_time = False  # whether later events can be added

    @property
    def names(self) -> list[str]:
        """Of its numbers, as fields. No column's name starts so."""
        return [f"_{key_name(key)}_{name}" for key, own in zip(self.keys, self.features, strict=True) for name in own]

    def look_up(self, queries: Queries) -> Answers:
        raise NotImplementedError

    def replay(self, queries: Queries, draws: Array) -> Answers:
        """For rows that are among its events, so that none meets its own outcome. `draws` number them."""
        raise NotImplementedError

    def with_events(self, events: Events) -> Self:
        """A copy that knows these too."""
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        raise NotImplementedError
