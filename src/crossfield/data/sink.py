"""Writes a stream of frames to one file, in the format that its name gives."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import polars as pl
from pyarrow import parquet

from crossfield.data.reading import cells
from crossfield.errors import require
from crossfield.system import files

_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl")
# What a spreadsheet would run. A bare leading sign or @ is left alone, since real ids have them.
_FORMULA = r"^(\s*(?:=|[+\-@](?s:.*)[(!|]))"


def write(frames: Iterable[pl.DataFrame], path: Path) -> int:
    """Returns the row count. The file appears whole or not at all."""
    suffix, heights = path.suffix.lower(), []
    require(suffix in _SUFFIXES, f"The name of {path} must end in one of {', '.join(_SUFFIXES)}.")

    def counted() -> Iterator[pl.DataFrame]:
        for rows in frames:
            heights.append(rows.height)
            yield rows.with_columns(pl.selectors.string().str.strip_suffix(cells.NUMBER_MARK))

    with files.writing(path) as partial, partial.open("wb") as file:
        if suffix == ".parquet":
            tables = (rows.cast({pl.Null: pl.String}).to_arrow() for rows in counted())
            first = next(tables)
            with parquet.ParquetWriter(file, first.schema) as writer:
                for table in chain([first], tables):
                    writer.write_table(table.cast(first.schema))
        elif suffix == ".jsonl":
            for rows in counted():
                rows.write_ndjson(file)
        else:
            write_text(counted(), file, "\t" if suffix == ".tsv" else ",")
    return sum(heights)


def write_text(frames: Iterable[pl.DataFrame], file: BinaryIO, separator: str) -> None:
    for number, rows in enumerate(frames):
        _for_spreadsheets(rows).write_csv(file, include_header=number == 0, separator=separator)


def _for_spreadsheets(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.with_columns(pl.selectors.duration().dt.total_seconds(fractional=True))
    rows = rows.with_columns(pl.selectors.binary().map_elements(cells.bytes_as_text, pl.String))
    rows = rows.with_columns(pl.selectors.struct().struct.json_encode())
    for name, dtype in rows.schema.items():
        inner = dtype.inner if isinstance(dtype, pl.List) else dtype
        require(not inner.is_nested(), f"Column '{name}' is nested, so write to a .parquet or .jsonl file.")
    rows = rows.with_columns(pl.selectors.list().cast(pl.List(pl.String)).list.join("|"))
    rows = rows.with_columns(pl.selectors.by_dtype(pl.Categorical, pl.Enum).cast(pl.String))
    rows = rows.with_columns(pl.selectors.string().str.replace(_FORMULA, "'$1"))
    rows.columns = pl.Series(rows.columns).str.replace(_FORMULA, "'$1").to_list()
    return rows
