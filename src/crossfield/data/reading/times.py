"""Times as people write them, read as microseconds since 1970 in UTC."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import product

import polars as pl

from crossfield.data.reading.cells import plain_numbers, refuse, to_numbers

TIME = "_time"  # the column of times that have been read, in microseconds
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
_YEAR = r"(?:19[7-9]\d|20[0-6]\d)"
# Day, month and year run together. Saved as a number, such a date has lost any leading zero.
_RUN_TOGETHER = rf"^(\d\d?)(\d\d)({_YEAR})((?:\d\d){{0,3}})$"
_EPOCH_LIKE = "%y%m%d%H%M"  # from 2010 to 2019, these are also the epoch seconds of 2001 to 2030
# Where several spellings fit, the earliest here is taken, so a year of four digits beats one of two.
_SHAPES = {
    "year first": r"^\d{4}\D",
    "%Y%m%d": r"^(19|20)\d{6}$",
    "%Y%m%d%H": rf"^{_YEAR}\d{{6}}$",
    "%Y%m%d%H%M": rf"^{_YEAR}\d{{8}}$",
    "%Y%m%d%H%M%S": r"^(19|20)\d{12}$",
    "%Y%m%d%H%M%S%3f": rf"^{_YEAR}\d{{13}}$",
    "%Y%m": rf"^{_YEAR}\d\d$",
    **{f"%Y{mark}%m": rf"^{_YEAR}[{mark}]\d\d$" for mark in "-/."},
    **{f"%m{mark}%Y": rf"^\d\d?[{mark}]{_YEAR}$" for mark in "-/."},
    **dict.fromkeys(("day first", "month first"), rf"^\d\d?\D\d|^\d{{3,4}}{_YEAR}(\d{{4}}|\d{{6}})?$"),
    "month name": r"[A-Za-z]{3}",
    "%y%m%d%H": r"^[0-3]\d{7}$",
    _EPOCH_LIKE: r"^[0-3]\d{9}$",
    "%y%m%d%H%M%S": r"^[0-3]\d{11}$",
    **dict.fromkeys(("%y%m%d", "%d%m%y", "%m%d%y"), r"^\d{6}$"),
    SPREADSHEET: r"^[3-5]\d{4}([.,]\d+)?$",  # days since 1900, from 1982 to 2064
    EPOCH: r"^[+-]?[\d.]",
}
# Spellings that are equally likely, so that only a setting can choose between them.
_RIVALS = (("day first", "month first"), ("%y%m%d", "%d%m%y"), ("%y%m%d", "%m%d%y"), ("%d%m%y", "%m%d%y"))
_USUAL_EPOCHS = (631_152_000 * 10**6, 1_970_000_000 * 10**6)  # 1990 to 2032
_MOSTLY = 0.9
_HINT = "set data.time_format to 'day first', 'month first', 'epoch' or a pattern such as '%d/%m/%Y %H:%M'"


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
        if "%m" in spelling and not any(code in spelling for code in ("%d", "%e", "%-d")):
            cells, spelling = cells + " 01", spelling + " %d"  # nor a month without a day
        return _strptime(cells, spelling)
    if spelling in ("day first", "month first") and cells.str.contains(_RUN_TOGETHER).any():
        cells = cells.str.replace(_RUN_TOGETHER, "$1-$2-$3 ${4}000000")
        cells = cells.str.replace(r" (\d\d)(\d\d)(\d\d)0*$", " $1:$2:$3")
    cells = cells.str.replace(r"^(\d+)[/.](\w+)[/.]", "$1-$2-").str.replace(r"(\d)T", "$1 ")
    cells = cells.str.replace_all(",", "", literal=True).str.replace(r" ?(Z|UTC|GMT)$", "")
    times = _nulls(len(cells))
    for clock, date in product(_CLOCKS, _DATES[spelling]):
        left = (times.is_null() & cells.is_not_null()).arg_true()
        if left.is_empty():
            break
        times = times.scatter(left, _strptime(cells.gather(left), date + clock))
    return times


def _nulls(count: int) -> pl.Series:
    return pl.Series(dtype=pl.Int64).extend_constant(None, count)


def _strptime(cells: pl.Series, pattern: str) -> pl.Series:
    return cells.str.to_datetime(pattern, time_unit="us", strict=False).dt.epoch("us")


def _epoch(cells: pl.Series) -> pl.Series:
    """The size of a number gives its unit: the next smaller unit would put it before 1973."""
    number = pl.first()
    fine = pl.when(number.abs() >= 10**17).then(number // 1000).when(number.abs() >= 10**14).then(number)
    micro = fine.when(number.abs() >= 10**11).then(number * 1000).otherwise(number * 1_000_000)
    micro = micro.cast(pl.Int64, strict=False)
    times = cells.cast(pl.Int64, strict=False).to_frame().select(micro).to_series()
    if times.has_nulls():
        times = times.fill_null(plain_numbers(cells, None).to_frame().select(micro).to_series())
    return times


def _shaped(cells: pl.Series, spelling: str) -> pl.Series:
    """As `parse`, but only for cells of the spelling's usual shape, since the parser is lenient."""
    fits = cells.str.contains(_SHAPES.get(spelling, "")).fill_null(False)
    return parse(cells.set(~fits, None), spelling) if fits.any() else _nulls(len(cells))


def infer_spelling(chunks: Iterable[pl.DataFrame], column: str, known: str | None = None) -> str:
    """The one spelling that fits the whole column. `known` is taken if it fits."""
    spellings = list(dict.fromkeys(filter(None, (known, *_SHAPES))))
    misses, seen = dict.fromkeys(spellings, 0), 0
    first_miss: dict[str, pl.DataFrame] = {}
    unclear: dict[tuple[str, str], pl.DataFrame] = {}
    usual_epochs = True
    for chunk in chunks:
        rows = chunk.filter(pl.col(column).is_first_distinct())
        parsed = {name: _shaped(rows[column], name) for name in misses}
        seen += rows.height
        for name, times in parsed.items():
            misses[name] += times.null_count()
            if times.has_nulls() and name not in first_miss:
                first_miss[name] = rows.filter(times.is_null()).head(1)
        if all(misses.values()):
            best = min(parsed, key=lambda name: parsed[name].null_count())
            _refuse(first_miss[best], column, "is not a time spelled like the others; mend it, or")
        for one, other in _RIVALS:
            if one in parsed and other in parsed and (differs := parsed[one] != parsed[other]).any():
                unclear.setdefault((one, other), rows.filter(differs).head(1))
        usual_epochs = usual_epochs and EPOCH in parsed and parsed[EPOCH].is_between(*_USUAL_EPOCHS).all()
        # A few epoch seconds may look like dates by chance, but not many over several days.
        if _EPOCH_LIKE in parsed and rows.height > 31 and rows[column].str.head(6).n_unique() > 1:
            unclear.setdefault((EPOCH, _EPOCH_LIKE), rows.head(1))
        misses = {name: count for name, count in misses.items() if count <= (1 - _MOSTLY) * seen}
    fitting = [name for name, count in misses.items() if not count]
    if known in fitting:
        return str(known)
    spelling = EPOCH if usual_epochs and EPOCH in fitting else fitting[0]
    if spelling != EPOCH or usual_epochs:
        for (one, other), row in unclear.items():
            if spelling == one and other in fitting:
                _refuse(row, column, f"could be {one} or {other};")
    # Dates with a few faults among them are not to pass for seconds since 1970.
    elif nearly := [name for name in misses if name not in (EPOCH, SPREADSHEET)]:
        _refuse(first_miss[nearly[0]], column, f"is not a time like the others, which are {nearly[0]}; mend it, or")
    return spelling


def _refuse(row: pl.DataFrame, column: str, problem: str) -> None:
    refuse(row, pl.Series([True]), column, f"{problem} {_HINT}")


def read(rows: pl.DataFrame, column: str, spelling: str) -> pl.Series:
    """The times of a column that has one spelling."""
    times = parse(rows[column], spelling)
    if times.has_nulls():
        refuse(rows, times.is_null(), column, f"is not a time in data.time_format '{spelling}'")
    return times


def read_each(rows: pl.DataFrame, column: str, spelling: str | None) -> pl.Series:
    """Reads each cell by itself: in `spelling` if it fits, and else in the one way that it can be read."""
    times = _shaped(rows[column], spelling) if spelling else _nulls(rows.height)
    for name in _SHAPES:
        left = times.is_null().arg_true()
        if left.is_empty():
            break
        cells = rows[column].gather(left)
        found = _shaped(cells, name)
        if name == EPOCH:
            found = found.set(~found.is_between(*_USUAL_EPOCHS).fill_null(False), None)
        elif name.startswith(("%y", "%d", "%m%d")):
            continue  # digits with a two-digit year never speak for themselves
        elif name == "day first" and found.count() and (differs := found != _shaped(cells, "month first")).any():
            refuse(rows[left], differs, column, f"could be day first or month first; {_HINT}")
        times = times.scatter(left, found)
    if spelling and times.has_nulls():  # a setting also holds for cells of an unusual shape
        times = times.fill_null(parse(rows[column], spelling))
    if times.has_nulls():
        refuse(rows, times.is_null(), column, f"is not a time in '{spelling}', as the model reads them; {_HINT}")
    return times


def period(first: int, last: int) -> str:
    """The dates of two times, as text."""
    start = datetime.fromtimestamp(0, UTC)
    return " to ".join(f"{start + timedelta(microseconds=int(time)):%Y-%m-%d}" for time in (first, last))


def calendar(times: pl.Series, part: str) -> pl.Series:
    """The hour, weekday (Monday is 1), day or month, as text."""
    return getattr(times.cast(pl.Datetime("us")).dt, part)().cast(pl.String)
