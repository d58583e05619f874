"""Columns as numbers, whichever source they came from."""

import polars as pl

from crossfield.data.reading import cells

EXACT = "_exact_"  # begins the name of a column's numbers, where they are kept beside its text


def exact_numbers(column: pl.Series, mark: str | None) -> pl.Series | None:
    """A raw column whose real numbers no decimal mark can misread, or None if its plain text will do."""
    if column.dtype == pl.Float64:
        return column
    if mark != ",":
        return None
    if column.dtype == pl.Duration:
        return column.dt.total_seconds(fractional=True)
    if column.dtype.is_numeric():
        return column.cast(pl.String).cast(pl.Float64)  # as a Float32 is written, not as it is stored
    if column.dtype == pl.String:  # a fourth decimal leaves no doubt
        return column.str.replace(f"{cells.NUMBER_MARK}$", "0").str.strip_chars().replace("", None)
    return None


def unmistakable(reals: pl.Expr) -> pl.Expr:
    """Real numbers as text. 1.234 gets a fourth decimal, so that no decimal mark can take it for a thousand."""
    return reals.fill_nan(None).cast(pl.String).str.replace(r"(\.\d{3})$", "${1}0")


def read_numbers(rows: pl.DataFrame, name: str, mark: str | None, hint: str | None = None) -> pl.Series:
    """A column of clean rows, as floats. `mark` decides a cell such as `1,234`."""
    column = rows[EXACT + name] if EXACT + name in rows.columns else rows[name]
    if column.dtype.is_numeric():
        return column.cast(pl.Float64).fill_nan(None)
    return cells.require_numbers(rows, name, cells.plain_numbers(column, mark), hint or _hint(name))


def numeric_values(rows: pl.DataFrame, name: str, decimal: str | None) -> pl.Series:
    """A column of training rows as numbers, with the decimal mark that is set or that they show."""
    return cells.numbers(rows, name, decimal, _hint(name))


def _hint(name: str) -> str:
    return f"mend it, or make the field categorical in data.fields.{name}"
