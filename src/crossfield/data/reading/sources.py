"""Any source, be it a file, a folder or a glob, as a stream of frames."""

import glob
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import parquet

from crossfield.data.parallel import read_ahead
from crossfield.data.reading import arrow, folders
from crossfield.data.reading.cells import (
    EITHER_WAY,
    LINE,
    LIST_MARK,
    NUMBER_MARK,
    SOURCE,
    bytes_as_text,
    numbered,
    without_header_types,
)
from crossfield.data.reading.libfm import read_libfm
from crossfield.data.reading.text import EmptyFileError, find_dialect, line_blocks, read_delimited
from crossfield.errors import CrossfieldError, require
from crossfield.schema import column_name
from crossfield.settings.data import Format
from crossfield.system.files import is_in
from crossfield.system.workspace import Workspace

CHUNK_ROWS = 65_536
MAX_COLUMNS = 2_000
_KINDS = {
    **dict.fromkeys((".csv", ".tsv"), "text"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
}
_EITHER_WAY = re.compile(EITHER_WAY)


def find_files(source: str, inside: str | None = None) -> list[Path]:
    """The files of a source in natural order, so that day_2 precedes day_10. `inside` picks from a folder."""
    path = Path(source).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        found = list(path.glob(inside)) if inside else visible_files(path)
        require(found, f"{source} holds no {inside or 'files'}.")
    else:
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        root = next((folder for folder in path.parents if not glob.has_magic(str(folder))), path)
        found = [file for file in found if not _hidden(file, root)] or found
    found = [file for file in found if file.is_file()]
    require(found, f"No such file: {source}")
    folders.refuse_logged_tables(found)
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def visible_files(folder: Path) -> list[Path]:
    return [file for file in folder.rglob("*") if file.is_file() and not _hidden(file, folder)]


def _hidden(file: Path, root: Path) -> bool:
    """Whether it is a writer's own file, such as Spark's `_SUCCESS`."""
    return any(name.startswith((".", "_")) for name in file.relative_to(root).parts)


def find_beside(name: str, main: Path) -> str:
    """A companion of the main file: in its folder, or else in the working folder or the project's."""
    folders = main.parent, Path(), Workspace.find().root
    return next((str(folder / name) for folder in folders if is_in(folder, name)), name)


def read(
    files: Iterable[Path],
    form: Format,
    expected: Collection[str],
    optional: Collection[str] = (),
    check_header: Callable[[list[str]], None] | None = None,
) -> Iterator[pl.DataFrame]:
    """Rows as the files have them, with their places and their partition columns. Empty parts are passed over.

    `expected` names help to find a header. A file with no header may lack the `optional` columns.
    `check_header` sees the names of a text file before any of its rows is read.
    """
    paths = list(files)
    for path, partition in zip(paths, folders.partition_columns(paths, expected), strict=True):
        try:
            for rows in read_ahead(_in_chunks(_read_file(path, form, expected, optional, check_header))):
                own = set(map(column_name, rows.columns))
                added = [pl.lit(v, pl.String).alias(key) for key, v in partition.items() if column_name(key) not in own]
                yield without_header_types(rows.with_columns(added), expected)
        except EmptyFileError:
            if len(paths) == 1:
                raise
        except (OSError, pa.ArrowException) as error:
            raise CrossfieldError(f"Cannot read {path}: {error}") from None


def kind_by_name(path: Path) -> str | None:
    return next((_KINDS[suffix] for suffix in map(str.lower, reversed(path.suffixes[-2:])) if suffix in _KINDS), None)


def _read_file(
    path: Path,
    form: Format,
    expected: Collection[str],
    optional: Collection[str],
    check_header: Callable[[list[str]], None] | None,
) -> Iterator[pl.DataFrame]:
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    require(not {".xlsx", ".xls", ".zip"} & suffixes, f"{path} is a workbook or an archive; save it as CSV.")
    if not path.stat().st_size:
        raise EmptyFileError(f"{path} is empty.")
    kind = kind_by_name(path) or form.kind
    if kind == "parquet":
        return _read_parquet(path, expected)
    if kind == "jsonl":
        return _read_json_lines(path, form.encoding)
    if dialect := find_dialect(path, form, expected, optional):
        require(len(dialect.names) <= MAX_COLUMNS, f"{path} has more columns than the limit of {MAX_COLUMNS:,}.")
        if check_header:
            check_header(dialect.names)
        return read_delimited(path, form.encoding, dialect)
    return read_libfm(path, form, Path(find_beside(form.feature_index, path)) if form.feature_index else None)


def _in_chunks(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Joins small frames, since each step on a frame has a fixed cost."""
    held: list[pl.DataFrame] = []
    for rows in frames:
        held.append(rows)
        if sum(map(len, held)) >= CHUNK_ROWS or len(held) == 12:
            yield pl.concat(held, how="diagonal_relaxed", rechunk=True)
            held = []
    if any(map(len, held)):
        yield pl.concat(held, how="diagonal_relaxed", rechunk=True)


def _read_parquet(path: Path, expected: Collection[str]) -> Iterator[pl.DataFrame]:
    first = 1
    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
        # pandas saves an index that has no name under a name like this.
        index = [name for name in file.schema_arrow.names if re.fullmatch(r"__index_level_\d+__", name)]
        for stored in file.iter_batches(CHUNK_ROWS):
            batch = stored.drop_columns([name for name in index if column_name(name) not in expected])
            require(len(set(batch.schema.names)) == batch.num_columns, f"{path} has two columns of one name.")
            rows = pl.DataFrame(map(arrow.to_series, batch.schema.names, batch.columns))
            yield numbered(rows, f"{path}, row", first)
            first += batch.num_rows


def _read_json_lines(path: Path, encoding: str) -> Iterator[pl.DataFrame]:
    # Numbers are kept as they were written, so that a long id survives and a column may mix kinds.
    decoder = json.JSONDecoder(parse_int=str, parse_float=_spell_number)
    for block in line_blocks(path, encoding):
        records = []
        for text, source, line in block.iter_rows():
            try:
                records.append(dict(decoder.decode(text).items()))
            except (ValueError, AttributeError):
                raise CrossfieldError(f"{source} {line}: JSON Lines needs one whole object on each line.") from None
        names = dict.fromkeys(name for record in records for name in record)
        columns = [from_objects(name, [record.get(name) for record in records]) for name in names]
        yield pl.DataFrame([*columns, block[SOURCE], block[LINE]])


def from_frame(frame: Any) -> pl.DataFrame:
    """A Polars or pandas frame as Polars."""
    if isinstance(frame, pl.LazyFrame | pl.DataFrame):
        return frame.collect() if isinstance(frame, pl.LazyFrame) else frame
    require(hasattr(frame, "dtypes"), f"Expected a Polars or pandas frame, not {type(frame).__name__}.")
    return pl.DataFrame(_from_pandas(str(name), cells) for name, cells in frame.items())


def _from_pandas(name: str, cells: Any) -> pl.Series:
    if cells.dtype == object or str(cells.dtype).startswith(("period", "interval")):
        return from_objects(name, cells.astype(object).where(cells.notna(), None).tolist())
    return arrow.to_series(name, pa.array(cells))


def from_objects(name: str, cells: list[Any]) -> pl.Series:
    spelled = [cell if type(cell) is str else _spell(cell) for cell in cells]
    texts = pl.Series(name, spelled, pl.String)
    if texts.null_count() == len(texts):
        return texts.cast(pl.Null)
    if all(text is None or text.endswith(LIST_MARK) for text in spelled):
        return texts.str.split(LIST_MARK).list.filter(pl.element() != "")
    return texts


def _spell_number(text: str) -> str:
    return text + NUMBER_MARK if _EITHER_WAY.match(text) else text.removesuffix(".0")


def _spell(cell: Any) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    if type(cell) is int:
        return str(cell)
    if isinstance(cell, float):
        return None if cell != cell else _spell_number(str(cell))
    if isinstance(cell, Decimal):
        return str(cell) + NUMBER_MARK if _EITHER_WAY.match(str(cell)) else str(cell)
    if isinstance(cell, timedelta):
        return _spell(cell.total_seconds())
    if isinstance(cell, bytes):
        return bytes_as_text(cell)
    if isinstance(cell, bool | dict):
        return json.dumps(cell)
    if isinstance(cell, list | tuple) or getattr(cell, "ndim", False):
        return LIST_MARK.join(filter(None, map(_spell, cell))) + LIST_MARK
    return str(cell)
