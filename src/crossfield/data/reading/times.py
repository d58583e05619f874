"""Times as people write them, read as microseconds since 1970 in UTC."""

from collections.abc import Iterable
from itertools import product

import polars as pl

from crossfield.data.reading.cells import decimal_mark, refuse, to_numbers

EPOCH, SPREADSHEET = "epoch", "spreadsheet"
_CLOCKS = (
    " %H:%M:%S%.f",
    "",
    " %H:%M",
    " %H:%M:%S%.f%#z",
    " %H:%M:%S%.f %#z",
    " %H:%M%#z",
    " %I:%M:%S %p",
    " %I:%M %p",
)
# Two-digit years come first, because %Y would also take 20 as the year 20.
_DATES = {
    "year first": ("%Y-%m-%d",),
    "day first": ("%d-%m-%y", "%d-%m-%Y"),
    "month first": ("%m-%d-%y", "%m-%d-%Y"),
    "month name": ("%d-%B-%y", "%d-%B-%Y", "%d %B %Y", "%B %d %Y", "%a %d %B %Y", "%A %B %d %Y"),
}
_SHAPES = {
    "year first": r"^\d{4}\D",
    "day first": r"^\d\d?\D\d",
    "month first": r"^\d\d?\D\d",
    "month name": r"[A-Za-z]{3}",
    "%Y%m%d": r"^(19|20)\d{6}$",
    "%Y%m%d%H%M%S": r"^(19|20)\d{12}$",
    SPREADSHEET: r"^[3-5]\d{4}([.,]\d+)?$",  # days since 1900, from 1982 to 2064
    EPOCH: r"^[+-]?[\d.]",
}
_HINT = "set data.time_format to 'day first', 'month first' or a pattern such as '%d/%m/%Y %H:%M'"


def parse(cells: pl.Series, spelling: str) -> pl.Series:
    """Microseconds, and null where a cell is not in this spelling: `epoch`, a family of dates, or a pattern."""
    if spelling == EPOCH:
        return _epoch(cells)
    if spelling == SPREADSHEET:
        seconds = (to_numbers(cells.str.replace(",", "."), ".") - 25_569) * 86_400
        return seconds.round().cast(pl.Int64, strict=False) * 1_000_000
    if spelling not in _DATES:
        if "%H" in spelling and not any(code in spelling for code in ("%M", "%T", "%R")):
            cells, spelling = cells + ":00", spelling + ":%M"  # the parser takes no hour without a minute
        return _strptime(cells, spelling)
    cells = cells.str.replace(r"^(\d+)[/.](\w+)[/.]", "$1-$2-").str.replace(r"(\d)T", "$1 ")
    cells = cells.str.replace_all(",", "", literal=True).str.replace(r" ?(Z|UTC|GMT)$", "")
    times = pl.Series(dtype=pl.Int64).extend_constant(None, len(cells))
    for clock, date in product(_CLOCKS, _DATES[spelling]):
        left = times.is_null().arg_true()
        if left.is_empty():
            break
        times = times.scatter(left, _strptime(cells.gather(left), date + clock))
    return times


def _strptime(cells: pl.Series, pattern: str) -> pl.Series:
    return cells.str.to_datetime(pattern, time_unit="us", strict=False).dt.epoch("us")


def _epoch(cells: pl.Series) -> pl.Series:
    """The size of a number gives its unit: the next smaller unit would put it before 1973."""
    whole = cells.cast(pl.Int64, strict=False)
    value = whole if not whole.has_nulls() else to_numbers(cells, decimal_mark(cells) or ".")
    number = pl.first()
    fine = pl.when(number.abs() >= 10**17).then(number // 1000).when(number.abs() >= 10**14).then(number)
    micro = fine.when(number.abs() >= 10**11).then(number * 1000).otherwise(number * 1_000_000)
    return value.to_frame().select(micro.cast(pl.Int64, strict=False)).to_series()


def infer_spelling(chunks: Iterable[pl.DataFrame], column: str, known: str | None = None) -> str:
    """The one spelling that fits the whole column. `known` breaks a tie between day first and month first."""
    spellings = list(dict.fromkeys(filter(None, (known, *_SHAPES))))
    unclear = None
    for rows in chunks:
        cells = rows[column]
        shaped = {name: cells.set(~cells.str.contains(_SHAPES.get(name, "")), None) for name in spellings}
        parsed = {name: parse(text, name) for name, text in shaped.items() if text.count()}
        spellings = [name for name, times in parsed.items() if not times.has_nulls()]
        if not spellings:
            best = min(parsed.values(), key=pl.Series.null_count, default=cells.clear(len(cells)))
            refuse(rows, best.is_null(), column, f"is not a time spelled like the others; mend it, or {_HINT}")
        if unclear is None and {"day first", "month first"} <= set(spellings):
            differs = parsed["day first"] != parsed["month first"]
            unclear = rows.filter(differs).head(1) if differs.any() else None
    if unclear is not None and {"day first", "month first"} <= set(spellings) and known not in spellings:
        refuse(unclear, pl.Series([True]), column, f"could be day first or month first; {_HINT}")
    return spellings[0]


def read(rows: pl.DataFrame, column: str, spelling: str) -> pl.Series:
    times = parse(rows[column], spelling)
    if times.has_nulls():
        refuse(rows, times.is_null(), column, f"is not a time in data.time_format '{spelling}'")
    return times


def calendar(times: pl.Series, part: str) -> pl.Series:
    """The hour, weekday (Monday is 1), day or month, as text."""
    return getattr(times.cast(pl.Datetime("us")).dt, part)().cast(pl.String)
