"""Fits the fields: vocabularies and bucket edges, from training rows alone."""

import numpy as np
import polars as pl

from crossfield.data.features.infer import Choices
from crossfield.data.features.numbers import numeric_values
from crossfield.data.reading import cells, times
from crossfield.errors import require
from crossfield.schema import Field
from crossfield.settings.data import Data

MAX_VOCABULARY = 100_000_000
_VALUES_AT_ONCE = 3_000_000
_HOUR = 3_600_000_000  # microseconds: the finest calendar part


def fit_fields(
    train: pl.LazyFrame, rows: int, sample: pl.DataFrame, choices: Choices, data: Data
) -> tuple[list[Field], dict[str, pl.Series]]:
    """Fields are ordered by name and values by first use, so that how a file is spelled changes no id."""
    fields, vocabularies = [], {}
    pairs = [(name, choice) for name in choices for choice in choices[name]]
    for name, choice in pairs:
        separator = choice.separator or data.list_separator
        shared_buckets = None if choice.min_count else data.hash_buckets
        if choice.kind == "numeric":
            mark = data.decimal or cells.shown_mark(sample[name])
            if not mark and sample.height < rows:
                mark = _mark_in_any_row(train, name)
            edges = bucket_edges(numeric_values(sample, name, mark), choice.buckets or data.buckets, data.quantiles)
            fields.append(
                Field(name, "numeric", len(edges) + 2, edges=edges, decimal_comma=mark == ",", decimal_unknown=not mark)
            )
        elif buckets := choice.hash_buckets or shared_buckets:
            fields.append(Field(name, choice.kind, buckets + 1, separator, hashed=True))
        else:
            value = cells.tokens(pl.col(name), separator) if choice.kind == "multi" else pl.col(name).fill_null("")
            # Distinct values grow no faster than the rows, so the sample bounds their number.
            passes = int(sample[name].n_unique() / sample.height * rows) // _VALUES_AT_ONCE + 1
            values = train.select(value.explode() if choice.kind == "multi" else value)
            vocabularies[name] = _frequent(values, choice.min_count or data.min_count, passes)
            fields.append(Field(name, choice.kind, len(vocabularies[name]) + 1, separator))
        require(
            sum(field.size for field in fields) <= MAX_VOCABULARY,
            f"'{name}' takes the vocabulary past the limit of {MAX_VOCABULARY:,} values; "
            "raise data.min_count, or hash into fewer buckets with data.hash_buckets.",
        )
    for part in data.calendar:
        name = f"_{part}"  # no column can have this name
        hours = train.select((pl.col(times.TIME) // _HOUR * _HOUR).unique()).collect(engine="streaming").to_series()
        seen = times.calendar(hours, part).unique()
        vocabularies[name] = seen.gather(seen.cast(pl.Int8).arg_sort())
        fields.append(Field(name, "categorical", len(seen) + 1, calendar=part))
    fields.sort(key=lambda field: (field.kind == "multi", field.name != data.user, field.name != data.item, field.name))
    return fields, vocabularies


def _mark_in_any_row(train: pl.LazyFrame, name: str) -> str | None:
    cell = pl.col(name)
    telling = train.select(cell).filter(cell.str.contains("[.,]")).filter(~cell.str.contains(cells.EITHER_WAY))
    return cells.shown_mark(telling.head(10_000).collect(engine="streaming").to_series())


def _frequent(values: pl.LazyFrame, min_count: int, passes: int) -> pl.Series:
    """Counts a share of the values in each pass, so that a long tail is never in memory at once."""
    numbered = values.select(value=pl.first()).with_row_index("first")
    kept = []
    for share in range(passes):
        some = numbered.filter(pl.col("value").hash() % passes == share) if passes > 1 else numbered
        counts = some.group_by("value").agg(pl.len(), pl.col("first").min())
        kept.append(counts.filter((pl.col("len") >= min_count) | (pl.col("value") == "")).collect(engine="streaming"))
    return pl.concat(kept).sort("first")["value"]


def bucket_edges(column: pl.Series, buckets: str, quantiles: int) -> tuple[float, ...]:
    """The lower edge of each bucket but the first. Every bucket holds training rows."""
    values = column.filter(column.is_finite()).sort().to_numpy()
    if len(values) == 0:
        return ()
    if buckets == "quantile":
        starts = values[np.arange(quantiles) * len(values) // quantiles]
        # The value after a heavy one, such as 0, starts a bucket too.
        heavy = starts[1:][starts[1:] == starts[:-1]]
        starts = np.append(starts, values[np.minimum(np.searchsorted(values, heavy, side="right"), len(values) - 1)])
    else:
        # The Criteo contest winners' floor(ln(x)^2), with a bucket for each whole number up to 2.
        size = np.abs(values)
        level = np.sign(values) * np.where(size > 2, 2 + np.floor(np.log(np.maximum(size, 2)) ** 2), np.ceil(size))
        starts = values[np.unique(level, return_index=True)[1]]
    return tuple(np.unique(starts)[1:].tolist())
