"""Cells as text, and the labels and numbers that they spell."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import NoReturn

import numpy as np
import polars as pl

from crossfield.errors import CrossfieldError, require
from crossfield.schema import column_name

# Every frame says where its rows came from. A cleaned column name never starts with an underscore.
SOURCE, LINE = "_crossfield_source", "_crossfield_line"
IGNORED = "_ignored"  # a hash of the cells that data.ignore leaves out
LIST_MARK = "\x1f"  # ends each value of a cell that came as a real list
# Ends the text of a real number, such as JSON's 1.234, whose point could pass for a thousands mark. It is trimmed away.
NUMBER_MARK = "\u200a"

FEW = 512  # rows, on which Python is quicker than Polars
Texts = pl.Series | list[str]  # a list holds a few that are plain, with "" for a missing one

_LABELS = {
    **dict.fromkeys(("1", "+1", "true", "t", "yes", "y"), 1),
    **dict.fromkeys(("0", "false", "f", "no", "n"), 0),
    "-1": -1,
}
_RESPELLED = {"": None, "True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_NO_NUMBER = ["na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-", "?"]
_COULD_BE_THOUSANDS = r"^[+\u2212-]?[1-9]\d{0,2},\d{3}$"
EITHER_WAY = r"^[+\u2212-]?[1-9]\d{0,2}[.,]\d{3}$"
_ISO_TIME = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?$"
_TYPED_HEADER = re.compile(r"(.+):(?:token|float)(_seq)?")
_DECIMAL_COMMA = r"^[+-]?(\d*|\d{1,3}([. \u00a0\u202f]\d{3})+),\d+([eE][+-]?\d+)?$"
_THOUSANDS_COMMA = r"^[+-]?\d{1,3}(,\d{2,3})*,\d{3}(\.\d*)?$"


class CellError(CrossfieldError):
    """A cell that cannot be read. It keeps its parts, so that a joined cell can be traced to its own file."""

    def __init__(self, place: str, column: str, value: object, problem: str) -> None:
        super().__init__(place, column, value, problem)
        self.place, self.column, self.value, self.problem = place, column, value, problem

    def __str__(self) -> str:
        value = "an empty cell" if self.value is None else repr(str(self.value)[:60])
        return f"{self.place}, column '{self.column}': {value} {self.problem}."


def numbered(rows: pl.DataFrame, source: str, first: int) -> pl.DataFrame:
    places = [
        pl.Series(SOURCE, [source], pl.String).new_from_index(0, rows.height),
        pl.Series(LINE, np.arange(first, first + rows.height, dtype=np.int64)),
    ]
    return rows.hstack(places) if {SOURCE, LINE}.isdisjoint(rows.columns) else rows.with_columns(places)


def refuse(rows: pl.DataFrame, bad: pl.Series, column: str, problem: str) -> NoReturn:
    """Stop at the first bad row, naming its place and value."""
    row = rows.filter(bad).row(0, named=True)
    raise CellError(f"{row[SOURCE]} {row[LINE]}", column, row[column], problem)


def without_header_types(rows: pl.DataFrame, expected: Collection[str]) -> pl.DataFrame:
    """Reads RecBole's `user_id:token` as `user_id`, unless that header is `expected` whole. A `_seq` is a list."""
    typed = [match for header in rows.columns if (match := _TYPED_HEADER.fullmatch(header))]
    if not typed:
        return rows
    uses = Counter(map(column_name, [*rows.columns, *(match[1] for match in typed)]))
    typed = [match for match in typed if column_name(match[0]) not in expected and uses[column_name(match[1])] == 1]
    lists = [rows[match[0]].str.split(" ") for match in typed if match[2] and rows.schema[match[0]] == pl.String]
    return rows.with_columns(lists).rename({match[0]: match[1] for match in typed})


def as_text(rows: pl.DataFrame, only: set[str] | None = None) -> pl.DataFrame:
    """Columns under their clean names, as trimmed text or null, so that every source reads alike."""
    columns: dict[str, pl.Expr | pl.Series] = {SOURCE: rows[SOURCE], LINE: rows[LINE]}
    for position, column in enumerate(rows.get_columns()):
        name, dtype = column_name(column.name), column.dtype
        if column.name in (SOURCE, LINE) or (only is not None and name not in only):
            continue
        require(name not in columns, f"Two columns are both called '{name}'; rename one.")
        inner = dtype.inner if isinstance(dtype, pl.List | pl.Array) else dtype
        require(not inner.is_nested(), f"Column '{name}' is nested; flatten it, or add it to data.ignore.")
        ready = (len(column) <= FEW and dtype.is_integer()) or are_few_and_plain(column)
        columns[name] = column.cast(pl.String) if ready else _text(pl.nth(position), dtype)
    if not any(isinstance(own, pl.Expr) for own in columns.values()):
        return pl.DataFrame(columns)
    texts = rows.select(**columns)
    # Asking takes a sixth of the time that replacing does, and few columns need it.
    odd = texts.select(pl.exclude(SOURCE, LINE).is_in(list(_RESPELLED)).any())
    return texts.with_columns(pl.nth(2 + n).replace(_RESPELLED) for n, found in enumerate(odd.row(0)) if found)


def _text(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.List | pl.Array):
        each = _text(pl.element(), dtype.inner).replace(_RESPELLED)  # type: ignore[arg-type]
        values = column.cast(pl.List(dtype.inner)).list.eval(each)
        return values.list.join(LIST_MARK) + LIST_MARK
    if isinstance(dtype, pl.BaseExtension):
        return _text(column.ext.storage(), dtype.ext_storage())  # type: ignore[arg-type]
    if dtype == pl.Duration:
        return _text(column.dt.total_seconds(fractional=True), pl.Float64())
    if dtype == pl.Binary:
        column = column.map_elements(bytes_as_text, pl.String)
    if dtype.is_float():  # pandas turns whole numbers into floats when one is missing
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if dtype.is_integer():
        return column.cast(pl.String)
    return column.cast(pl.String).str.strip_chars()


def bytes_as_text(cell: bytes) -> str:
    """The text that the bytes spell, or else their hex digits."""
    try:
        return cell.decode()
    except UnicodeDecodeError:
        return cell.hex()


def canonical(cells: pl.Series) -> pl.Series:
    """One spelling for each value: accents composed, and ISO times without a `T`, idle zeros or a clock at midnight."""
    if not cells.to_frame().select(_may_be_respelled(pl.first())).item():
        return cells
    cells = cells.str.normalize("NFC")
    if (is_time := cells.str.contains(_ISO_TIME)).any():
        times = cells.str.replace("T", " ", literal=True).str.replace(r"(Z|\+00:?00)$", "")
        times = times.str.replace(r"([+-]\d\d)(\d\d)$", "$1:$2").str.replace(r"( \d\d:\d\d)($|[+-])", "$1:00$2")
        times = times.str.replace(r"(?:\.0+|(\.\d*[1-9])0*)($|[+-])", "$1$2").str.replace(r" 00:00:00($|[+-].*)", "")
        cells = times.zip_with(is_time.fill_null(False), cells)
    return cells


def canonical_columns(rows: pl.DataFrame, skip: Collection[str | None] = ()) -> pl.DataFrame:
    names = [name for name in rows.columns if name not in (SOURCE, LINE, *skip)]
    suspects = rows.select(_may_be_respelled(pl.selectors.by_name(names).as_expr()))
    return rows.with_columns(canonical(rows[column.name]) for column in suspects if column[0])


def _may_be_respelled(cells: pl.Expr) -> pl.Expr:
    """A quick test that rules out most columns: short cells of plain ASCII have one spelling."""
    sizes = cells.str.len_bytes()
    return (sizes.sum() != cells.str.len_chars().sum()) | (sizes >= len("2020-01-31 12:00")).any()


def respelled(text: pl.Expr) -> pl.Expr:
    """7.0 for 7 and the reverse, since pandas saves whole numbers as floats in a column that has a missing value."""
    return pl.when(text.str.ends_with(".0")).then(text.str.strip_suffix(".0")).otherwise(text + ".0")


def is_plain(text: str) -> bool:
    """Whether no function here would change a text, or take it for another spelling of a shorter one."""
    return (
        text.isprintable()
        and text == text.strip()
        and text not in _RESPELLED
        and not text.endswith(".0")
        and unicodedata.is_normalized("NFC", text)
        and not (":" in text and re.match(_ISO_TIME, text))
    )


def are_few_and_plain(cells: pl.Series) -> bool:
    return len(cells) <= FEW and cells.dtype == pl.String and are_plain(set(cells.to_list()) - {None})


def are_plain(texts: set[str]) -> bool:
    joined = "".join(texts)  # most ids are letters and digits alone, which one look at them all can tell
    return (joined.isascii() and joined.isalnum() and texts.isdisjoint(_RESPELLED)) or all(map(is_plain, texts))


def tokens(cells: pl.Expr, separator: str) -> pl.Expr:
    """The values of multi-valued cells. An empty cell has one, the empty text: missing is a value of its own."""
    text = cells.fill_null("")
    joined = text.str.replace_all(separator, LIST_MARK, literal=True)
    marked = pl.when(text.str.ends_with(LIST_MARK)).then(text).otherwise(joined)
    trimmed = marked.str.replace_all(rf"[\s{LIST_MARK}]*{LIST_MARK}[\s{LIST_MARK}]*", LIST_MARK)
    return trimmed.str.strip_chars(LIST_MARK).str.split(LIST_MARK)


def signed_labels(cells: pl.Series) -> pl.Series:
    """1, 0 or -1, and null where a cell is no label."""
    words = cells.str.to_lowercase().str.replace(r"[.,]0+$", "")
    return words.replace_strict(_LABELS, default=None, return_dtype=pl.Int8)


class LabelReader:
    """Reads a label column chunk by chunk, and notices a third value."""

    def __init__(self, column: str) -> None:
        self.column = column
        self.negative: int | None = None

    def __call__(self, rows: pl.DataFrame) -> pl.Series:
        labels = signed_labels(rows[self.column])
        if labels.has_nulls():
            hint = "is not a label: 1/0, 1/-1, true/false or yes/no. For scores, set data.rating and data.liked"
            hint += "; for kinds of event, list those that count in data.positive"
            refuse(rows, labels.is_null(), self.column, hint)
        negatives = labels.filter(labels < 1)
        if self.negative is None and len(negatives):
            self.negative = negatives[0]
        if len(negatives) and (third := (labels < 1) & (labels != self.negative)).any():
            hint = f"is a third label value, beside 1 and {self.negative}. For scores, set data.rating and data.liked"
            refuse(rows, third, self.column, hint)
        return (labels == 1).cast(pl.Int8)


def is_missing_number(cells: pl.Series) -> pl.Series:
    return cells.str.to_lowercase().is_in(_NO_NUMBER).fill_null(True)


def decimal_mark(cells: pl.Series) -> str | None:
    """The decimal mark that these cells use, or None if their commas could be read either way."""
    commas = cells.filter(cells.str.contains(",", literal=True))
    certain = commas.filter(~commas.str.contains(_COULD_BE_THOUSANDS))
    if certain.str.contains(_DECIMAL_COMMA).any():
        return ","
    return "." if commas.is_empty() or len(certain) or cells.str.contains(".", literal=True).any() else None


def shown_mark(cells: pl.Series) -> str | None:
    """The decimal mark that some cell shows beyond doubt, if one does."""
    certain = cells.filter(cells.str.contains("[.,]") & ~cells.str.contains(EITHER_WAY))
    return decimal_mark(certain) if len(certain) else None


def to_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """Floats, and null where a cell is no number."""
    plain = cells.cast(pl.Float64, strict=False)
    if decimal == "." and plain.null_count() == cells.null_count():
        return plain.fill_nan(None)
    cell = pl.first().str.replace("\u2212", "-").str.replace_all(r"(\d)[ '\u00a0\u202f](\d{3})", "$1$2")
    if decimal == ",":
        grouped = cell.str.contains(r"^[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$")
        cell = pl.when(grouped).then(cell.str.replace_all(".", "", literal=True)).otherwise(cell).str.replace(",", ".")
    else:
        cell = pl.when(cell.str.contains(_THOUSANDS_COMMA)).then(cell.str.replace_all(",", "")).otherwise(cell)
    return cells.to_frame().select(cell.cast(pl.Float64, strict=False).fill_nan(None)).to_series()


def plain_numbers(cells: pl.Series, mark: str | None) -> pl.Series:
    """Reads each cell by itself, and gives null where it is no number.

    `mark` decides the cells that can be read either way. Without one, `1.234` has a decimal point and `1,234` is null.
    """
    values = to_numbers(cells, mark or ".")
    if values.null_count() > cells.null_count():
        values = values.fill_null(to_numbers(cells, "." if mark == "," else ","))
    return values if mark else values.set(cells.str.contains(_COULD_BE_THOUSANDS).fill_null(False), None)


def numbers(rows: pl.DataFrame, column: str, decimal: str | None, hint: str) -> pl.Series:
    """A column of numbers with one decimal mark: `decimal`, or else the one that these rows show."""
    cells = rows[column]
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64).fill_nan(None)
    mark = decimal or decimal_mark(cells)
    values = to_numbers(cells, mark) if mark else plain_numbers(cells, None)
    return require_numbers(rows, column, values, hint)


def require_numbers(rows: pl.DataFrame, column: str, values: pl.Series, hint: str) -> pl.Series:
    """The `values` read from a column, if only its missing cells gave none."""
    cells = rows[column]
    if values.null_count() > cells.null_count() and (bad := values.is_null() & ~is_missing_number(cells)).any():
        if cells.filter(bad).str.contains(_COULD_BE_THOUSANDS)[0]:
            refuse(rows, bad, column, "could hold a decimal or a thousands comma; set data.decimal to ',' or '.'")
        refuse(rows, bad, column, f"is not a number; {hint}")
    return values


def ratings(rows: pl.DataFrame, column: str, decimal: str | None) -> pl.Series:
    values = numbers(rows, column, decimal, "data.rating needs one on every row").cast(pl.Float32)
    if (bad := ~values.is_finite().fill_null(False)).any():
        refuse(rows, bad, column, "is not a rating; data.rating needs a number on every row")
    return values


def weights(rows: pl.DataFrame, column: str, decimal: str | None) -> pl.Series:
    need = "data.weight needs a finite number, 0 or more, on every row"
    values = numbers(rows, column, decimal, need)
    if (bad := ~(values.cast(pl.Float32).is_finite() & (values >= 0)).fill_null(False)).any():
        refuse(rows, bad, column, f"is not a weight; {need}")
    return values
