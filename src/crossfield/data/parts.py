"""Writes the raw rows of each part, so that other tools can train and be scored on the same split."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from crossfield.data import sink
from crossfield.data.dataset import Dataset
from crossfield.data.features.encoder import Encoder
from crossfield.data.prepare import data_digest
from crossfield.data.reading.cells import LINE, LIST_MARK, SOURCE
from crossfield.data.reading.table import Chunk, all_files, read_side_tables, read_table
from crossfield.data.reading.targets import LABEL, RATING, WEIGHT
from crossfield.errors import require
from crossfield.schema import PARTS, column_name
from crossfield.settings.data import Data
from crossfield.system import files
from crossfield.system.console import progress, say

ROW_ID = "row_id"


def write_parts(data: Data, dataset: Dataset, folder: Path) -> dict[str, int]:
    """Writes `{train,valid,test}.parquet`, and gives the row count of each."""
    require(dataset.digest == data_digest(data), "The data has changed since it was prepared; run the command again.")
    _require_apart(data, folder)
    # Training's arrays leave copies out, so its rows are those that are not held out.
    part_of_row = np.zeros(sum(part["rows"] for part in dataset.summary["parts"].values()), np.int8)
    part_of_row[dataset.valid[ROW_ID]], part_of_row[dataset.test[ROW_ID]] = 1, 2
    with files.publishing(folder, "train.parquet") as partial:
        # A later chunk may bring a new column or a wider type, so the pieces wait until all types are known.
        waiting = partial / "pieces"
        waiting.mkdir()
        pieces: dict[str, list[Path]] = {part: [] for part in PARTS}
        types: dict[str, set[pl.DataType]] = {}
        for number, rows in enumerate(_numbered_rows(data, dataset.encoder)):
            for name, dtype in rows.schema.items():
                types.setdefault(name, set()).add(dtype)
            parts = part_of_row[rows[ROW_ID].to_numpy()]
            for part in np.unique(parts):
                pieces[PARTS[part]].append(path := waiting / f"{number}-{part}.parquet")
                rows.filter(parts == part).write_parquet(path, compression="lz4", statistics=False)
        schema = {name: _common_type(found) for name, found in types.items()}
        counts = {
            part: sink.write((_read_as(path, schema, data) for path in paths), partial / f"{part}.parquet")
            for part, paths in pieces.items()
        }
        shutil.rmtree(waiting)
    return counts


def _require_apart(data: Data, folder: Path) -> None:
    out = folder.resolve()
    sources = [Path(source).expanduser().resolve() for key in ("path", *PARTS) if (source := getattr(data, key))]
    holds_data = any(file.resolve().is_relative_to(out) for paths in all_files(data).values() for file in paths)
    among_data = not data.file and any(out.is_relative_to(source) for source in sources)
    require(not holds_data and not among_data, f"{folder} is where the data is read from; choose another folder.")


def _numbered_rows(data: Data, encoder: Encoder) -> Iterator[pl.DataFrame]:
    added = [ROW_ID, "label"] if data.has_label and not data.label else [ROW_ID]
    headers: dict[str, str] = {}  # by column name, since files may spell one header in several ways
    start = 0
    for chunk in progress(read_table(data, read_side_tables(data).values()), "writing"):
        rows = _with_numbers(chunk, data, encoder)
        names = [column_name(header) for header in rows.columns]
        for header, name in zip(rows.columns, names, strict=True):
            if name not in headers:
                headers[name] = _free_header(header, names) if name in added else header
        rows = rows.rename(
            {h: headers[name] for h, name in zip(rows.columns, names, strict=True) if names.count(name) == 1}
        )
        rows = rows.insert_column(0, pl.Series(ROW_ID, np.arange(start, start + rows.height, dtype=np.int64)))
        start += rows.height
        yield rows.with_columns(label=chunk.rows[LABEL]) if "label" in added else rows


def _free_header(header: str, taken: list[str]) -> str:
    free = f"source_{header}"
    while column_name(free) in taken:
        free = f"source_{free}"
    say(f"The data's own '{header}' is written as '{free}', since crossfield adds a column of that name.")
    return free


def _with_numbers(chunk: Chunk, data: Data, encoder: Encoder) -> pl.DataFrame:
    """The raw rows that were staged, with their side columns, and with numbers where text spells them."""
    _, raw, rows = chunk
    if rows.height < raw.height:  # unrated rows are in no part
        raw = raw.filter(pl.col(LINE).is_in(rows[LINE].implode()))
    raw = raw.drop(SOURCE, LINE)
    own = set(map(column_name, raw.columns))
    raw = raw.hstack([column for column in rows if column.name not in own and not column.name.startswith("_")])
    numeric = [field for field in encoder.fields if field.kind == "numeric" and field.name in rows.columns]
    numbers = {field.name: encoder.numbers(rows, field) for field in numeric}
    for name, target in ((data.label, LABEL), (data.rating, RATING), (data.weight, WEIGHT)):
        if name:  # by way of its text, a rating of 3.7 does not become 3.70000005
            numbers[name] = rows[target].cast(pl.String).cast(pl.Float64) if target == RATING else rows[target]
    text = [column.name for column in raw if column.dtype == pl.String and column_name(column.name) in numbers]
    return raw.with_columns(numbers[column_name(header)].alias(header) for header in text)


def _common_type(types: set[pl.DataType]) -> pl.DataType:
    if pl.String() in types:
        return pl.String()
    return pl.concat((pl.DataFrame(schema={"cell": dtype}) for dtype in types), how="vertical_relaxed").dtypes[0]


def _read_as(path: Path, schema: dict[str, pl.DataType], data: Data) -> pl.DataFrame:
    rows = pl.read_parquet(path, glob=False)
    columns = []
    for name, dtype in schema.items():
        column = rows[name] if name in rows.columns else pl.Series(name, dtype=dtype).extend_constant(None, rows.height)
        if dtype == pl.String:
            listed = data.fields.get(column_name(name))
            column = _as_text(column, (listed and listed.separator) or data.list_separator)
        columns.append(column.cast(dtype))
    return pl.DataFrame(columns)


def _as_text(column: pl.Series, separator: str) -> pl.Series:
    """A list among text is joined, as a text file would have it."""
    if isinstance(column.dtype, pl.List | pl.Array):
        return column.cast(pl.List(pl.String)).list.join(separator)
    return column.cast(pl.String).str.strip_suffix(LIST_MARK).str.replace_all(LIST_MARK, separator, literal=True)
