"""The table that the settings describe: its files, side tables, labels and ratings."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from crossfield.data.copies import row_hashes
from crossfield.data.reading import cells, folders, sources, sql
from crossfield.data.reading.cells import IGNORED, LINE, SOURCE
from crossfield.data.reading.lookup import kept_lookup
from crossfield.data.reading.targets import TargetReader
from crossfield.errors import CrossfieldError, require
from crossfield.schema import PARTS, column_name
from crossfield.settings.data import Data, Format, SideTable

MAX_FIELDS = 500


class Chunk(NamedTuple):
    part: str  # the given part that it is from, or `all`
    raw: pl.DataFrame  # as the file has it, unrated rows too
    rows: pl.DataFrame  # as text, with side columns and targets


def main_files(data: Data) -> dict[str, list[Path]]:
    """The files of each given part, or of `all` when there is one source to split."""
    if data.path:
        return {"all": sources.find_files(data.path, data.file)}
    return {part: sources.find_files(source) for part in PARTS if (source := getattr(data, part))}


def companions(data: Data) -> dict[str, str]:
    """The sources that go with the main one, as far as they are set: `users`, `items` and the feature `index`."""
    named = {"users": data.users.path, "items": data.items.path, "index": data.format.feature_index}
    first = next(iter(main_files(data).values()))[0] if any(named.values()) else Path()
    return {key: sources.find_beside(name, first) for key, name in named.items() if name}


def all_files(data: Data) -> dict[str, list[Path]]:
    """Every file whose content matters."""
    return main_files(data) | {key: sources.find_files(source) for key, source in companions(data).items()}


def partition_values(data: Data) -> list[dict[str, str | None]]:
    """What each file's `key=value` folders may add to its rows."""
    named = [
        *data.columns.values(),
        *data.fields,
        *sql.all_inputs(data),
        *filter(None, (data.users.key, data.items.key)),
    ]
    return folders.partition_columns([file for files in all_files(data).values() for file in files], named)


def unused_files(data: Data, folder: Path) -> list[Path]:
    """The files under a folder that the settings do not read, other than hidden files and markers."""
    read = {file.resolve() for files in all_files(data).values() for file in files}
    found = sources.visible_files(folder)
    return sorted(file for file in found if file.resolve() not in read and file.suffix != ".dvc")


def require_columns(rows: pl.DataFrame, needed: dict[str, str]) -> None:
    """`needed` maps each column to who asks for it."""
    present = [column_name(name) for name in rows.columns if name not in (SOURCE, LINE)]
    for name, asker in needed.items():
        if name not in present:
            close = difflib.get_close_matches(name, present, 1)
            where = (rows.height and rows[SOURCE][0].rpartition(",")[0]) or "The input"
            hint = f"Did you mean '{close[0]}'? " if close else ""
            message = f"{where} has no column '{name}' ({asker}). {hint}It has: {', '.join(present[:50])}."
            if not close and rows.height and rows[SOURCE][0].endswith("line") and not set(needed) & set(present):
                message += " If those are not its columns, set data.format.separator or data.format.columns."
            raise CrossfieldError(message)


def read_side_tables(data: Data) -> dict[str, pl.DataFrame]:
    """The side tables by role, `user` or `item`. The first column of each is its key, named as in the main table."""
    sides = {role: rows.drop(SOURCE, LINE) for role, rows in _numbered_sides(data)}
    if len(sides) == 2:
        clash = sorted(set(sides["user"].columns[1:]) & set(sides["item"].columns[1:]) - _unread(data))
        require(not clash, f"The side tables of users and of items both have {clash}; rename one, or set data.ignore.")
    return sides


@contextmanager
def tracing_side_cells(data: Data) -> Iterator[None]:
    """Makes the error for a bad cell that was joined in name the side table's file and line, not the main table's."""
    try:
        yield
    except cells.CellError as error:
        for _, side in _numbered_sides(data):
            if error.column in side.columns[1:] and (same := side[error.column] == error.value).any():
                cells.refuse(side, same, error.column, error.problem)
        raise


def _numbered_sides(data: Data) -> Iterator[tuple[str, pl.DataFrame]]:
    files = all_files(data)
    for role, side in (("user", data.users), ("item", data.items)):
        if side.path:
            yield role, _read_side(role, side, files[f"{role}s"], data)


def _read_side(role: str, side: SideTable, files: list[Path], data: Data) -> pl.DataFrame:
    column = getattr(data, role)
    require(column, f"data.{role}s.path needs data.{role}.")
    key, unread, chunks = side.key or column, _unread(data), []
    for raw in sources.read(files, side.format, [key, *data.fields, *data.ignore, *sql.all_inputs(data)]):
        unused = [name for name in raw.columns if column_name(name) in unread and name not in (SOURCE, LINE)]
        blanked = raw.with_columns(pl.lit(None).alias(name) for name in unused if column_name(name) != key)
        chunks.append(cells.canonical_columns(cells.as_text(blanked)))
    require(chunks, f"{files[0]} has no rows.")
    rows = pl.concat(chunks, how="diagonal")
    require_columns(rows, {key: f"data.{role}s.key"})
    require(
        key == column or column not in rows.columns,
        f"{files[0]} has a column '{column}' beside its key '{key}', which takes that name; rename it.",
    )
    if (bad := rows[key].is_null() | ~rows[key].is_first_distinct()).any():
        cells.refuse(rows, bad, key, "is a duplicate or missing key; a side table needs one row for each")
    return rows.select(pl.col(key).alias(column), pl.exclude(key))


def _unread(data: Data) -> set[str]:
    """The ignored columns that no derived column needs."""
    return set(data.ignore) - set(sql.all_inputs(data))


def join_sides(rows: pl.DataFrame, sides: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Adds the columns that the rows do not bring themselves."""
    for side in sides:
        key, *others = side.columns
        if key in rows.columns and (absent := [name for name in others if name not in rows.columns]):
            found = kept_lookup(side)(rows[key])
            places = pl.Series(found.astype(np.uint32))
            if len(unknown := np.flatnonzero(found < 0)):
                places = places.scatter(unknown, None)
            rows = rows.hstack([side[name].gather(places) for name in absent])
    return rows


def read_table(data: Data, sides: Collection[pl.DataFrame]) -> Iterator[Chunk]:
    roles = {name: f"data.{role}" for role, name in data.columns.items()}
    inputs, unread = sql.all_inputs(data), _unread(data)
    listed = {name: "data.fields" for name in data.fields if name not in data.derive}
    listed |= dict.fromkeys(data.ignore, "data.ignore") | inputs
    beside = {name for side in sides for name in side.columns[1:]}
    kept = [side.drop(unread, strict=False) for side in sides]
    targets = TargetReader(data.roles, data.decimal)
    columns: dict[str, str] | None = None

    def require_few_fields(headers: Iterable[str]) -> None:
        names = {*map(column_name, headers), *beside} - {*data.never_fields, *data.ignore}
        require(len(names) <= MAX_FIELDS, f"{len(names)} fields are past the limit of {MAX_FIELDS}; see data.ignore.")

    unsettled = [name for name, mark in targets.marks.items() if not mark]
    for part, files in main_files(data).items():
        empty = True
        expected = [*roles, *listed, *(columns or ())]
        for raw in sources.read(files, data.format, expected, check_header=None if columns else require_few_fields):
            names = {column_name(name) for name in raw.columns if name not in (SOURCE, LINE)}
            if columns is None:
                require_columns(raw, roles | {name: asker for name, asker in listed.items() if name not in beside})
                require_few_fields(names)
                for name in data.derive:
                    require(name not in names | beside, f"data.derive.{name}: the data has that column; rename one.")
                clash = sorted(names & beside - unread)
                require(
                    not clash, f"The main table and a side table both have {clash}; rename one, or set data.ignore."
                )
                columns = dict.fromkeys(sorted(names - unread | set(roles)), f"{files[0]} has it")
            late = sorted(names - {*columns, *data.ignore, *beside}) if part in ("all", "train") else []
            if may_omit_columns(raw):
                columns |= dict.fromkeys(late, "")
            else:
                require_columns(raw, columns)
                require(not late, f"{raw[SOURCE][0]} {raw[LINE][0]}: earlier parts lack {late}; add it to data.ignore.")
            rows = cells.as_text(raw, set(columns))
            rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in columns if name not in names)
            rows = cells.canonical_columns(rows.select(SOURCE, LINE, *columns), skip=[data.time])
            for name in [name for name in unsettled if rows[name].str.contains(cells.EITHER_WAY).any()]:
                every_file = [file for paths in main_files(data).values() for file in paths]
                targets.marks[name] = source_mark(every_file, data.format, expected, name)
                unsettled.remove(name)
            if data.ignore:  # an ignored id still tells one event from another
                ignored = [name for name in raw.columns if column_name(name) in data.ignore]
                rows = rows.with_columns(pl.Series(IGNORED, row_hashes(raw, set(ignored) - {SOURCE, LINE})))
            empty = False
            yield Chunk(part, raw, targets(join_sides(rows, kept)))
        require(not empty, f"{files[0]} has no rows.")


def source_mark(files: Iterable[Path], form: Format, expected: Collection[str], column: str) -> str | None:
    """The decimal mark of a column, from the first chunk that shows one beyond doubt."""
    for raw in sources.read(files, form, expected):
        rows = cells.as_text(raw, {column})
        if column in rows.columns and (mark := cells.shown_mark(rows[column])):
            return mark
    return None


def may_omit_columns(rows: pl.DataFrame) -> bool:
    """A JSON object leaves out what is missing."""
    return sources.kind_by_name(Path(rows[SOURCE][0].rpartition(",")[0])) == "jsonl"
