"""A few rows whose cells need no cleaning, read without Polars, each call to which costs tens of microseconds.

Any doubt raises `NotPlainError`, and the caller then takes the general way. A test holds the two together.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import polars as pl

from crossfield.data.features.columns import MAX_CELL_VALUES, Columns, Spelling, Values
from crossfield.data.features.numbers import EXACT
from crossfield.data.history.feature import AFTER_ALL
from crossfield.data.reading import times
from crossfield.data.reading.cells import FEW, are_plain
from crossfield.data.reading.lookup import kept_lookup
from crossfield.schema import Array, Field, column_name

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_SECONDS = re.compile(r"[0-9]{9,10}")
_ISO = re.compile(r"20[0-9]{2}-[0-9]{2}-[0-9]{2}[T ]([01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2}(\.[0-9]{1,6})?Z?")
_START, _TICK = datetime.fromisoformat("1970-01-01"), timedelta(microseconds=1)
_TEXT_TYPES = {str, int, type(None)}
_PLAIN_TYPES = {pl.String, pl.Null, pl.Float64, pl.Datetime("us")}

Cells = Callable[[], Sequence[Any]]  # a column, fetched only if a field needs it


class NotPlainError(Exception):
    """Never reaches a user."""


class PlainColumns(Columns):
    def __init__(
        self, columns: Mapping[str, Cells], height: int, spelling: Spelling, sides: Iterable[pl.DataFrame]
    ) -> None:
        if not 0 < height <= FEW:
            raise NotPlainError
        super().__init__(height, spelling)
        self.columns, self.sides = columns, sides
        self._known_texts: dict[str, list[str]] = {}

    @classmethod
    def of_clean(cls, rows: pl.DataFrame, spelling: Spelling) -> Self:
        return cls(_of_frame(rows), rows.height, spelling, ())

    @classmethod
    def of_raw(cls, rows: pl.DataFrame | Sequence[Any], spelling: Spelling, sides: Collection[pl.DataFrame]) -> Self:
        """From a frame or from records."""
        if len(rows) > FEW:
            raise NotPlainError
        columns = _of_frame(rows) if isinstance(rows, pl.DataFrame) else _of_records(rows)
        if not all(type(header) is str and ":" not in header for header in columns):  # a header may state its type
            raise NotPlainError
        named = {column_name(header): cells for header, cells in columns.items()}
        if len(named) < len(columns):
            raise NotPlainError
        return cls(named, len(rows), spelling, sides)

    def _cells(self, name: str) -> Sequence[Any]:
        if name in self.columns:
            return self.columns[name]()
        for side in self.sides:
            key, *others = side.columns
            if name in others and key in self.columns:
                column, places = side.get_column(name), kept_lookup(side)(self._texts(key))
                return [column.item(place) if place >= 0 else None for place in places.tolist()]
        raise NotPlainError

    def _texts(self, name: str) -> list[str]:
        if name not in self._known_texts:
            cells = self._cells(name)
            if not set(map(type, cells)) <= _TEXT_TYPES or not are_plain({cell for cell in cells if type(cell) is str}):
                raise NotPlainError
            self._known_texts[name] = ["" if cell is None else str(cell) for cell in cells]
        return self._known_texts[name]

    def _read(self, field: Field) -> Values:
        if field.calendar:
            if AFTER_ALL in self._given_times:
                raise NotPlainError
            return Values(times.calendar(pl.Series(self._given_times), field.calendar).to_list())
        if field.kind != "multi":
            return Values(self._texts(field.name))
        lists = [text.split(field.separator) for text in self._texts(field.name)]
        texts, lengths = [text for own in lists for text in own], list(map(len, lists))
        if max(lengths) > MAX_CELL_VALUES or not are_plain(set(texts)):
            raise NotPlainError
        return Values(texts, np.array(lengths))

    def numbers(self, field: Field) -> Array:
        cells = self._cells(EXACT + field.name if EXACT + field.name in self.columns else field.name)
        return np.array([_number(cell, self.spelling.mark(field)) for cell in cells])

    def times(self) -> Array:
        return np.array(self.columns[times.TIME]() if times.TIME in self.columns else self._given_times, np.int64)

    @cached_property
    def _given_times(self) -> list[int]:
        if self.spelling.time not in self.columns:
            return [AFTER_ALL] * self.height
        return [_time(cell, self.spelling.time_format) for cell in self._cells(str(self.spelling.time))]


def _of_records(records: Sequence[Mapping[Any, Any]]) -> dict[str, Cells]:
    def cells(name: Any) -> list[Any]:
        return [record.get(name) for record in records]

    return {name: partial(cells, name) for name in dict.fromkeys(name for record in records for name in record)}


def _of_frame(rows: pl.DataFrame) -> dict[str, Cells]:
    def cells(name: str) -> list[Any]:
        column = rows.get_column(name)
        if not ((dtype := column.dtype).is_integer() or dtype in _PLAIN_TYPES):
            raise NotPlainError
        return column.to_list()

    return {name: partial(cells, name) for name in rows.columns}


def _number(cell: Any, mark: str | None) -> float:
    if cell is None:
        return np.nan
    if type(cell) is float or (type(cell) is int and abs(cell) < 2**53):
        return float(cell)
    if type(cell) is str and _NUMBER.fullmatch(cell) and (mark != "," or "." not in cell):
        return float(cell)
    raise NotPlainError


def _time(cell: Any, time_format: str | None) -> int:
    if cell is None:
        return AFTER_ALL
    text = str(cell) if type(cell) in (str, int, datetime) else ""
    if time_format == times.EPOCH and _SECONDS.fullmatch(text):
        return int(text) * 1_000_000
    if time_format in (times.EPOCH, "year first") and _ISO.fullmatch(text):
        try:
            return (datetime.fromisoformat(text.removesuffix("Z")) - _START) // _TICK
        except ValueError:
            pass
    raise NotPlainError
