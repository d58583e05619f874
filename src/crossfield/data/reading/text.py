"""Delimited text: find the header, then stream the rows strictly."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from crossfield.data.reading.cells import LINE, SOURCE, numbered, refuse
from crossfield.errors import CrossfieldError, require
from crossfield.schema import column_name
from crossfield.settings.data import Format

BLOCK_BYTES = 1 << 20  # also the longest line
_SEPARATORS = (",", "\t", ";", "|")
_HEAD_LINES = 100
_NUMBER = re.compile(r"\s*[+-]?\d+([.,]\d+)?\s*")
_FEATURE_LINE = re.compile(r"[+-]?[\d.]+(\s+\d+(:\d+)?:[\d.e+-]+)+\s*")


class EmptyFileError(CrossfieldError):
    """A file with no content, which is harmless as one part of several."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str | None
    names: list[str]
    skip: int  # lines above the first row


@contextmanager
def opened(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    """The file as text, decompressed if its name says so. A failure to decode it names the place."""
    try:
        with io.TextIOWrapper(pa.input_stream(str(path)), encoding) as text:
            yield text
    except UnicodeError:
        with io.TextIOWrapper(pa.input_stream(str(path)), encoding, errors="replace") as text:
            line = next((number for number, line in enumerate(text, 1) if "\ufffd" in line), 1)
        raise _not_encoded(path, line, encoding) from None
    except LookupError:
        raise CrossfieldError(f"data.format.encoding: there is no encoding '{encoding}'.") from None


def _not_encoded(path: Path, line: int, encoding: str) -> CrossfieldError:
    return CrossfieldError(f"{path}, line {line}: not {encoding} text; set data.format.encoding (cp1252, utf-16, ...).")


def line_blocks(path: Path, encoding: str) -> Iterator[pl.DataFrame]:
    """The lines that are not blank, in a column `text`."""
    first = 1
    with opened(path, encoding) as text:
        while lines := text.readlines(BLOCK_BYTES):
            block = numbered(pl.DataFrame({"text": lines}), f"{path}, line", first)
            first += len(lines)
            yield block.with_columns(pl.col("text").str.strip_chars("\ufeff\n ")).filter(pl.col("text") != "")


def find_dialect(path: Path, form: Format, expected: Collection[str], optional: Collection[str]) -> Dialect | None:
    """The header is the line with the most `expected` names. None means libFM lines."""
    with opened(path, form.encoding) as text:
        head = [line.lstrip("\ufeff") for line in islice(text, _HEAD_LINES)]
    if not any(line.strip() for line in head):
        raise EmptyFileError(f"{path} is empty.")
    if "\0" in head[0]:
        raise _not_encoded(path, 1, form.encoding)
    headless = bool(form.columns) or form.kind == "libfm"
    known = {*expected, *map(column_name, form.columns or ())}
    separators = dict.fromkeys(filter(None, (form.separator, *_SEPARATORS)))
    guesses = [_header(head, separator, form.quote, known) for separator in separators]
    # A separator that the user set gives way only to a header that another one finds.
    hits, best = max(guesses, key=lambda guess: (guess[0], guess[1].separator == form.separator, len(guess[1].names)))
    if len(best.names) == 1 and not hits and not form.separator and form.kind != "libfm":
        hits, best = _header(head, " ", form.quote, known)  # the last resort, since names and cells may hold spaces
    if not headless and not hits:
        _require_header(path, head, best)
    if hits >= 2 or not headless:
        return best
    if form.kind == "libfm":
        return None
    names = form.columns or []
    fewer = [name for name in names if column_name(name) not in optional]
    return Dialect(best.separator, form.quote, fewer if len(best.names) == len(fewer) else names, 0)


def _require_header(path: Path, head: list[str], dialect: Dialect) -> None:
    """Stops if the line taken for the header is a row like the next."""
    lines = head[dialect.skip - 1 : dialect.skip + 1]
    where = f"{path}, line {dialect.skip}"
    require(
        not _FEATURE_LINE.fullmatch(lines[0]),
        f"{where}: {lines[0].strip()[:60]!r} is a libFM or libffm line, not a header; set data=libfm.",
    )
    first, second = (_cells(line, dialect.separator, dialect.quote) for line in (lines[0], lines[-1]))
    numbers = [
        [bool(_NUMBER.fullmatch(cell)) for cell in pair] for pair in zip(first, second, strict=False) if all(pair)
    ]
    numbered_columns = first == [str(n) for n in range(len(first))]  # as pandas names them
    require(
        numbered_columns or not any(map(all, numbers)) or any(one != other for one, other in numbers),
        f"{where} looks like a row, not a header. Its {len(first)} columns hold: {', '.join(first[:50])}. "
        "Name them in order, as in 'data.format.columns=[user,item,rating]'.",
    )


def _header(head: list[str], separator: str, quote: str | None, known: set[str]) -> tuple[int, Dialect]:
    """How many known names the best header line holds under this separator, and its dialect."""
    rows = [_cells(line, separator, quote) for line in head]
    width = Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)
    full = [n for n, row in enumerate(rows) if width and len(row) == width[0][0] and 2 * sum(map(bool, row)) > len(row)]
    first = full[0] if full else 0
    hits = [len(known.intersection(map(column_name, row))) for row in rows]
    # Below the first full line, a single hit is just a value that looks like a name.
    line = max(range(len(rows)), key=lambda n: (hits[n] if n <= first or hits[n] > 1 else 0, n == first, -n))
    names = [name if column_name(name) else f"column_{n}" for n, name in enumerate(rows[line], 1)]
    return hits[line], Dialect(separator, quote, names, line + 1)


def _cells(line: str, separator: str, quote: str | None) -> list[str]:
    if len(separator) > 1 or not quote or quote not in line or len(line) > csv.field_size_limit():
        return line.rstrip("\n").split(separator)
    return next(csv.reader([line], delimiter=separator, quotechar=quote, skipinitialspace=True))


def read_delimited(path: Path, encoding: str, dialect: Dialect) -> Iterator[pl.DataFrame]:
    twice = [name for name, count in Counter(map(column_name, dialect.names)).items() if count > 1]
    require(not twice, f"{path}, line {dialect.skip}: two columns are both called '{''.join(twice[:1])}'; rename one.")
    reader = _read_split if len(dialect.separator) > 1 else _read_csv
    for rows in reader(path, encoding, dialect):
        cells = [pl.nth(n).str.strip_chars().fill_null("") for n in range(len(dialect.names))]
        if rows.select((cells[0] == "").any()).item():
            rows = rows.filter(pl.any_horizontal(cell != "" for cell in cells))
        yield rows


def _ragged(path: Path, line: int, found: int, dialect: Dialect) -> CrossfieldError:
    return CrossfieldError(
        f"{path}, line {line}: a ragged row, with {found} cells for {len(dialect.names)} columns. "
        "Mend it, or set data.format.separator or data.format.quote."
    )


def _read_split(path: Path, encoding: str, dialect: Dialect) -> Iterator[pl.DataFrame]:
    """Separators of several characters, such as MovieLens's `::`, which CSV readers do not take."""
    for block in line_blocks(path, encoding):
        block = block.filter(pl.col(LINE) > dialect.skip).with_columns(pl.col("text").str.split(dialect.separator))
        for cells, _, line in block.filter(pl.col("text").list.len() != len(dialect.names)).iter_rows():
            raise _ragged(path, line, len(cells), dialect)
        yield block.select(
            *(pl.col("text").list.get(n).alias(name) for n, name in enumerate(dialect.names)), SOURCE, LINE
        )


def _read_csv(path: Path, encoding: str, dialect: Dialect) -> Iterator[pl.DataFrame]:
    # Arrow's reader, because it streams compressed files in any encoding and reports short rows.
    ragged: list[arrow_csv.InvalidRow] = []
    blank: list[int] = []

    def on_ragged(row: arrow_csv.InvalidRow) -> str:
        if row.text.strip(dialect.separator + " \t\x1a"):
            ragged.append(row)
            return "error"
        blank.append(row.number)
        return "skip"

    next_line = dialect.skip + 1
    try:
        batches = arrow_csv.open_csv(
            pa.input_stream(str(path)),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=BLOCK_BYTES,
                skip_rows=dialect.skip,
                column_names=dialect.names,
                encoding=encoding,
            ),
            arrow_csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=dialect.quote or False,
                newlines_in_values=bool(dialect.quote),
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(dialect.names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
        for batch in batches:
            rows = numbered(pl.DataFrame(batch), f"{path}, line", next_line)
            while blank and rows.height and blank[0] <= rows[LINE][-1]:
                rows = rows.with_columns(pl.col(LINE) + (pl.col(LINE) >= blank.pop(0)))
            next_line = rows[LINE][-1] + 1 if rows.height else next_line
            if dialect.quote:
                _refuse_swallowed_rows(rows, dialect)
            yield rows
    except (pa.ArrowInvalid, UnicodeError) as error:
        if ragged:
            raise _ragged(path, ragged[0].number, ragged[0].actual_columns, dialect) from None
        for _ in line_blocks(path, encoding):  # names the line, if the cause is the encoding
            pass
        if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise CrossfieldError(f"{path}, after line {next_line}: {error}; check data.format.quote.") from None


def _refuse_swallowed_rows(rows: pl.DataFrame, dialect: Dialect) -> None:
    """A stray quote makes one cell of the rows that follow it."""
    whole_row = rf"\n(?:[^\n{re.escape(dialect.separator)}]*{re.escape(dialect.separator)}){{{len(dialect.names) - 1}}}"
    names = dialect.names
    broken = rows.select(pl.nth(range(len(names))).str.contains("\n", literal=True).any()).row(0)
    for name in (name for name, has_break in zip(names, broken, strict=True) if has_break):
        if (bad := rows[name].str.contains(whole_row)).any():
            refuse(rows, bad, name, "opens a quote that takes in later rows; mend it, or set data.format.quote=null")
