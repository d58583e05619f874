"""Writes a stream of frames to one file, in the format that its name gives."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import polars as pl
from pyarrow import parquet

from crossfield import files
from crossfield.errors import require

_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl")
# What a spreadsheet would run. A bare leading sign or @ is left alone, since real ids have them.
_FORMULA = r"^(\s*(?:=|[+\-@](?s:.*)[(!|]))"


def write(frames: Iterable[pl.DataFrame], path: Path) -> int:
    """Returns the row count. The file appears whole or not at all."""
    suffix, count = path.suffix.lower(), 0
    require(suffix in _SUFFIXES, f"The name of {path} must end in one of {', '.join(_SUFFIXES)}.")
    with files.writing(path) as partial, partial.open("wb") as file, ExitStack() as stack:
        writer = None
        for rows in frames:
            if suffix == ".parquet":
                table = rows.cast({pl.Null: pl.String}).to_arrow()
                writer = writer or stack.enter_context(parquet.ParquetWriter(file, table.schema))
                writer.write_table(table.cast(writer.schema))
            elif suffix == ".jsonl":
                rows.write_ndjson(file)
            else:
                separator = "\t" if suffix == ".tsv" else ","
                file.flush()
                _for_spreadsheets(rows).write_csv(file, include_header=file.tell() == 0, separator=separator)
            count += rows.height
    return count


def _for_spreadsheets(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.with_columns(pl.selectors.list().cast(pl.List(pl.String)).list.join("|"))
    rows = rows.with_columns(pl.selectors.by_dtype(pl.Categorical, pl.Enum).cast(pl.String))
    rows = rows.with_columns(pl.selectors.string().str.replace(_FORMULA, "'$1"))
    rows.columns = pl.Series(rows.columns).str.replace(_FORMULA, "'$1").to_list()
    return rows
