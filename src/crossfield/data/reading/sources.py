"""Any source, be it a file, a folder or a glob, as a stream of frames."""

import glob
import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
from pyarrow import parquet

from crossfield.data.parallel import read_ahead
from crossfield.data.reading.cells import LINE, LIST_MARK, SOURCE, numbered
from crossfield.data.reading.libfm import read_libfm
from crossfield.data.reading.text import find_dialect, line_blocks, read_delimited
from crossfield.errors import CrossfieldError, require
from crossfield.settings.data import Format

CHUNK_ROWS = 65_536
MAX_COLUMNS = 2_000
_KINDS = {".parquet": "parquet", ".pq": "parquet", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}


def find_files(source: str, inside: str | None = None) -> list[Path]:
    """The files of a source in natural order, so that day_2 precedes day_10. `inside` picks from a folder."""
    path = Path(source).expanduser()
    if path.is_dir():
        found = [file for file in path.rglob("*") if not re.search(r"(^|/)[._]", file.relative_to(path).as_posix())]
        found = (list(path.glob(inside)) if inside else found) or []
        require(found, f"{source} holds no {inside or 'files'}.")
    else:
        found = [path] if path.exists() else [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    found = [file for file in found if file.is_file()]
    require(found, f"No such file: {source}")
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def find_beside(name: str, main: Path) -> str:
    """A companion of the main file: in its folder, or else where the name says."""
    return str(main.parent / name) if any(glob.iglob(str(Path(glob.escape(str(main.parent))) / name))) else name  # noqa: PTH207


def read(
    files: Iterable[Path], form: Format, expected: Collection[str], optional: Collection[str] = ()
) -> Iterator[pl.DataFrame]:
    """Rows as the files have them, with their places.

    `expected` names help to find a header. A file with no header may lack the `optional` columns.
    """
    for path in files:
        try:
            yield from read_ahead(_in_chunks(_read_file(path, form, expected, optional)))
        except (OSError, pa.ArrowException) as error:
            raise CrossfieldError(f"Cannot read {path}: {error}") from None


def _read_file(
    path: Path, form: Format, expected: Collection[str], optional: Collection[str]
) -> Iterator[pl.DataFrame]:
    suffixes = [suffix.lower() for suffix in path.suffixes[-2:]]
    kind = next((_KINDS[suffix] for suffix in suffixes if suffix in _KINDS), None)
    kind = kind or ("text" if {".csv", ".tsv"} & set(suffixes) else form.kind)
    require(not {".xlsx", ".xls", ".zip"} & set(suffixes), f"{path} is a workbook or an archive; save it as CSV.")
    if kind == "parquet":
        return _read_parquet(path)
    if kind == "jsonl":
        return _read_json_lines(path, form.encoding)
    if dialect := find_dialect(path, form, expected, optional):
        require(len(dialect.names) <= MAX_COLUMNS, f"{path} has more columns than the limit of {MAX_COLUMNS:,}.")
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


def _read_parquet(path: Path) -> Iterator[pl.DataFrame]:
    first = 1
    with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
        for batch in file.iter_batches(CHUNK_ROWS):
            yield numbered(pl.DataFrame(batch), f"{path}, row", first)
            first += batch.num_rows


def _read_json_lines(path: Path, encoding: str) -> Iterator[pl.DataFrame]:
    # Numbers are kept as they were written, so that a long id survives and a column may mix kinds.
    decoder = json.JSONDecoder(parse_int=str, parse_float=lambda text: text.removesuffix(".0"))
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
        return frame.lazy().collect()
    require(hasattr(frame, "dtypes"), f"Expected a Polars or pandas frame, not {type(frame).__name__}.")
    return pl.DataFrame(
        from_objects(str(name), cells.where(cells.notna(), None).tolist())
        if cells.dtype == object
        else pl.Series(str(name), pa.array(cells))
        for name, cells in frame.items()
    )


def from_objects(name: str, cells: list[Any]) -> pl.Series:
    texts = pl.Series(name, [cell if type(cell) is str else _spell(cell) for cell in cells], pl.String)
    if texts.count() == 0:
        return texts.cast(pl.Null)
    if texts.str.ends_with(LIST_MARK).all():
        return texts.str.split(LIST_MARK).list.filter(pl.element() != "")
    return texts


def _spell(cell: Any) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    if isinstance(cell, float):
        return None if cell != cell else str(cell).removesuffix(".0")
    if isinstance(cell, bool | dict):
        return json.dumps(cell)
    if isinstance(cell, list | tuple) or getattr(cell, "ndim", False):
        return LIST_MARK.join(filter(None, map(_spell, cell))) + LIST_MARK
    return str(cell)
