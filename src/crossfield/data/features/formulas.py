"""Computes the columns of `data.derive`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self

import polars as pl

from crossfield.data.features.numbers import read_numbers, unmistakable
from crossfield.data.reading import cells, sql, times
from crossfield.schema import Json


@dataclass(frozen=True)
class Input:
    """How a formula reads one column."""

    name: str
    type: Literal["text", "list", "number", "boolean", "time"]
    spelling: str | None = None  # a list's separator, a number's decimal mark, or a time's format

    def read(self, rows: pl.DataFrame, setting: str) -> pl.Series:
        if self.type == "number":
            return read_numbers(rows, self.name, self.spelling, f"{setting} needs one")
        column = rows[self.name]
        if self.type == "time":
            given = column.is_not_null().arg_true()
            moments = pl.Series(dtype=pl.Int64).extend_constant(None, rows.height)
            return moments.scatter(given, times.read_each(rows[given], self.name, self.spelling)).cast(pl.Datetime)
        if self.type == "boolean":
            values = cells.signed_labels(column)
            if (bad := values.is_null() & column.is_not_null()).any():
                cells.refuse(rows, bad, self.name, f"is neither true nor false, as {setting} needs")
            return values == 1
        text = pl.first().str.replace(r"^(-?\d+)\.0$", "$1")  # pandas saves 7 as 7.0
        if self.type == "list":
            text = cells.tokens(text, str(self.spelling)).list.join(str(self.spelling))
        text = text.str.strip_suffix(cells.LIST_MARK).replace("", None)
        return cells.canonical(column).to_frame().select(text).to_series()


@dataclass(frozen=True)
class Formula:
    name: str
    definition: list[str] | str  # the columns of a cross, or SQL
    inputs: tuple[Input, ...]

    @classmethod
    def from_json(cls, saved: Json) -> Self:
        return cls(saved["name"], saved["definition"], tuple(Input(**own) for own in saved["inputs"]))

    @property
    def columns(self) -> list[str]:
        return [own.name for own in self.inputs]

    def reading(self, decimal: str | None, time: str | None, time_format: str | None) -> Self:
        """This formula for a file with another decimal mark, or another format in its `time` column."""

        def spelling(own: Input) -> str | None:
            return (decimal if own.type == "number" else time_format if own.name == time else None) or own.spelling

        return replace(self, inputs=tuple(replace(own, spelling=spelling(own)) for own in self.inputs))

    def __call__(self, rows: pl.DataFrame) -> pl.Series:
        """The column for clean rows, as text like any other."""
        values = pl.DataFrame({own.name: own.read(rows, f"data.derive.{self.name}") for own in self.inputs})
        try:
            return self.of_values(values)
        except pl.exceptions.PolarsError as error:
            raise sql.failure(self.name, "fails on these rows", error) from None

    def of_values(self, values: pl.DataFrame) -> pl.Series:
        if isinstance(self.definition, str):
            return _as_text(sql.compute(self.name, self.definition, values)).alias(self.name)
        texts = (_as_text(column) if column.dtype != pl.String else column for column in values)
        escaped = pl.all().fill_null("").str.replace_all(r"[\\&]", r"\$0")
        return pl.DataFrame(list(texts)).select(pl.concat_str(escaped, separator="&").alias(self.name)).to_series()


def derive(rows: pl.DataFrame, formulas: Iterable[Formula]) -> pl.DataFrame:
    columns = [formula(rows) for formula in formulas]
    return rows.with_columns(columns) if columns else rows


def _as_text(values: pl.Series) -> pl.Series:
    """A division by zero gives a missing value."""
    rows = values.to_frame("value")
    if values.dtype.is_float() or values.dtype.is_decimal() or values.dtype == pl.Duration:
        real = pl.first().dt.total_seconds(fractional=True) if values.dtype == pl.Duration else pl.first()
        real = real.cast(pl.Float64)
        text = unmistakable(pl.when(real.is_finite()).then(real)).str.strip_suffix(".0").replace("-0", "0")
        return rows.select(text.alias(values.name)).to_series()
    return cells.canonical(cells.as_text(cells.numbered(rows, "", 1))["value"]).alias(values.name)
