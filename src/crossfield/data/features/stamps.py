"""Recognises time stamps by their values."""

import time

import polars as pl

from crossfield.data.features.kinds import named_like_an_id
from crossfield.data.reading import cells, times
from crossfield.errors import CrossfieldError

_DAY = 86_400_000_000  # microseconds
_GLANCE = 200
_EARLIEST = 25 * 365 * _DAY  # a number that would be a time before 1995 is more likely something else
_DATE_SPELLINGS = ("day first", "month first", "month name", "year first")
_NUMBER = r"^\d{8,19}([.,]\d+)?$"
# Stricter than the reader, which would take the version 1.2.10 for a date.
_DATE = r"^\d{4}[-/.]\d\d?[-/.]\d|\d[-/. ]\w+[-/., ]+\d{4}|\d[-/]\w+[-/]\d\d|\d\d\.\d\d\.\d\d|[A-Za-z]{3} \d\d?,? \d{4}"


def as_times(column: pl.Series) -> pl.Series | None:
    """Microseconds since 1970, null where a cell is no time; or None if the column holds no time stamps."""
    glance = column.drop_nulls().gather_every(column.count() // _GLANCE + 1)
    numbers, dates = (glance.filter(glance.str.contains(shape)) for shape in (_NUMBER, _DATE))
    shaped = dates if len(dates) else numbers
    # Some logs write 0 or "never" where there is no time.
    if shaped.is_empty() or glance.n_unique() - shaped.n_unique() > 1 + len(glance) // 20:
        return None
    spelling = _date_spelling(dates) if len(dates) else _number_spelling(numbers)
    if spelling is None:
        return None
    return times.parse(column.set(~column.str.contains(_DATE if len(dates) else _NUMBER), None), spelling)


def _date_spelling(dates: pl.Series) -> str | None:
    """A spelling that fits nearly all. Reading asks about the rest, and about day and month, if this is the time."""
    counts = {spelling: times.parse(dates, spelling).count() for spelling in _DATE_SPELLINGS}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] >= 0.9 * len(dates) else None


def _number_spelling(numbers: pl.Series) -> str | None:
    """A spelling that makes every number a likely time."""
    if named_like_an_id(numbers.name):
        return None
    try:
        spelling = times.infer_spelling([cells.numbered(numbers.to_frame("cell"), "", 1)], "cell", "day first")
    except CrossfieldError:
        return None
    latest = time.time() * 1e6 + 365 * _DAY
    return spelling if times.parse(numbers, spelling).is_between(_EARLIEST, latest).all() else None


def has_clock(stamps: pl.Series) -> bool:
    """Whether the stamps tell times of day apart."""
    return (stamps.drop_nulls() % _DAY).n_unique() > 2  # midnight is two times in UTC, where clocks change
