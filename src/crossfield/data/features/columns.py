"""Rows as the encoder asks for them: a field at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from crossfield.data.features.numbers import read_numbers
from crossfield.data.history.feature import AFTER_ALL
from crossfield.data.reading import cells, times
from crossfield.data.reading.cells import Texts
from crossfield.schema import Array, Field

MAX_CELL_VALUES = 1_000


class Values(NamedTuple):
    """Those of a field of categories."""

    texts: Texts
    lengths: Array | None = None  # of each row's list, if the field is multi-valued; none is empty


class Spelling(NamedTuple):
    """What reading a cell needs to know of a model."""

    time: str | None  # the column
    time_format: str | None
    mark: Callable[[Field], str | None]  # the decimal mark that decides a cell such as `1,234`


class Columns(ABC):
    def __init__(self, height: int, spelling: Spelling) -> None:
        self.height, self.spelling = height, spelling
        self._values: dict[str, Values] = {}

    def values(self, field: Field) -> Values:
        """Read once, since a field may be part of a history's key too."""
        if field.name not in self._values:
            self._values[field.name] = self._read(field)
        return self._values[field.name]

    @abstractmethod
    def _read(self, field: Field) -> Values: ...

    @abstractmethod
    def numbers(self, field: Field) -> Array:
        """Float64, and NaN where missing."""

    @abstractmethod
    def times(self) -> Array:
        """Microseconds. A row with no time comes after all."""


class CleanColumns(Columns):
    """Of a frame of clean rows, whatever its size and spelling."""

    def __init__(self, rows: pl.DataFrame, spelling: Spelling) -> None:
        super().__init__(rows.height, spelling)
        self.rows = rows

    def _read(self, field: Field) -> Values:
        if field.calendar:
            return Values(times.calendar(self._required_times, field.calendar))
        if field.kind != "multi":
            return Values(self.rows[field.name])
        lists = self.rows.select(cells.tokens(pl.col(field.name), field.separator)).to_series()
        lengths = lists.list.len().to_numpy().astype(np.int64)
        if (bad := lengths > MAX_CELL_VALUES).any():
            problem = f"holds more values than the limit of {MAX_CELL_VALUES:,}; see data.ignore"
            cells.refuse(self.rows, pl.Series(bad), field.name, problem)
        return Values(lists.explode(), lengths)

    @cached_property
    def _required_times(self) -> pl.Series:
        return times.read_each(self.rows, str(self.spelling.time), self.spelling.time_format)

    def numbers(self, field: Field) -> Array:
        return read_numbers(self.rows, field.name, self.spelling.mark(field)).to_numpy()

    def times(self) -> Array:
        rows, column, found = self.rows, str(self.spelling.time), np.full(self.height, AFTER_ALL)
        if times.TIME in rows.columns:
            return rows[times.TIME].to_numpy()
        if self.spelling.time in rows.columns and len(given := rows[column].is_not_null().arg_true()):
            found[given] = times.read_each(rows[given], column, self.spelling.time_format).to_numpy()
        return found
