"""Raw rows to rows of the embedding table."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from crossfield.data.hashing import combined, mixed, text_checksums
from crossfield.data.history.feature import AFTER_ALL, Answers, Feature, Key, Queries
from crossfield.data.history.storage import load_history, save_history
from crossfield.data.parallel import for_each
from crossfield.data.reading import cells, times
from crossfield.data.reading.table import join_sides, require_columns
from crossfield.errors import require
from crossfield.schema import FALLBACK, PADDING, Array, Batch, Field, Json, Layout, column_name, spans
from crossfield.settings.checking import parse
from crossfield.settings.data import Format, Roles
from crossfield.system.files import read_json, write_json

MAX_CELL_VALUES = 1_000
_EXACT = "_exact_"  # begins the name of a column's numbers, where they are kept beside its text
_LARGEST = np.finfo(np.float32).max


class Lookup:
    """Finds the positions of texts in a fixed list. Building it once keeps a single look-up quick."""

    def __init__(self, values: pl.Series) -> None:
        self.position = pl.first().fill_null("").cast(pl.Enum(values), strict=False).to_physical().cast(pl.Int32)

    def __call__(self, texts: pl.Series) -> Array:
        """-1 where a text is not in the list."""
        found = texts.to_frame().select(self.position).to_series()
        for respell in (_with_or_without_point, cells.canonical):
            if found.has_nulls():
                missed = found.is_null().arg_true()
                own = texts.gather(missed)
                if not (others := respell(own)).equals(own):
                    found = found.scatter(missed, others.to_frame().select(self.position).to_series())
        return found.fill_null(-1).to_numpy()


def _with_or_without_point(texts: pl.Series) -> pl.Series:
    return texts.to_frame().select(cells.respelled(pl.first())).to_series()


@dataclass(eq=False)
class Encoder:
    roles: Roles
    fields: list[Field]
    vocabularies: dict[str, pl.Series]  # the value at position n has row n + 1 of its field
    sides: dict[str, pl.DataFrame]
    format: Format
    decimal: str | None
    time_format: str | None
    canonical_hashes: bool = True  # false for a saved model that hashed each value as it was spelled
    history: Feature | None = None  # fills the fields that are marked so, in their order

    @cached_property
    def layout(self) -> Layout:
        position = {field.name: n for n, field in enumerate(self.fields) if field.kind != "numeric"}
        user, item = (position.get(name or "") for name in (self.roles.user, self.roles.item))
        multi = sum(field.kind == "multi" for field in self.fields)
        sizes, names = tuple(field.size for field in self.fields), tuple(field.name for field in self.fields)
        numeric = tuple(n for n, field in enumerate(self.fields) if field.kind == "numeric")
        made = tuple(n for n, field in enumerate(self.fields) if field.history)
        return Layout(sizes, multi, user, item, names, numeric, made, self.history.recent_items if self.history else 0)

    @cached_property
    def columns(self) -> list[str]:
        """The raw columns that the fields come from."""
        own = (field for field in self.fields if not field.history)
        return list(dict.fromkeys(str(self.roles.time) if field.calendar else field.name for field in own))

    @cached_property
    def optional_columns(self) -> list[str]:
        """Those that rows may bring: side columns, and the time that history is looked up at."""
        time = [str(self.roles.time)] if self.history and self.history.follows_time else []
        return [name for name in dict.fromkeys([*self.columns, *time]) if name not in self.required_columns]

    @cached_property
    def required_columns(self) -> list[str]:
        """Those that no side table supplies."""
        beside = {name for side in self.sides.values() for name in side.columns[1:]}
        return [name for name in self.columns if name not in beside]

    @cached_property
    def _lookups(self) -> dict[str, Lookup]:
        return {name: Lookup(values) for name, values in self.vocabularies.items()}

    def example(self) -> dict[str, str]:
        """A row that can be encoded."""
        known = {name: values[0] for name, values in self.vocabularies.items() if len(values)}
        return {
            name: "2020-01-31 12:00:00" if name == self.roles.time else known.get(name, "1")
            for name in self.required_columns
        }

    def reading(self, changes: dict[str, str]) -> "Encoder":
        """This encoder for a file that is written another way. The keys are those of the data's settings."""
        own: Json = {"decimal": self.decimal, "time_format": self.time_format}
        form: Json = self.format.model_dump()
        for key, value in changes.items():
            section, name = (
                (form, key.removeprefix("data.format.")) if "format." in key else (own, key.removeprefix("data."))
            )
            require(name in section, f"Cannot set {key} here: only data.format.*, data.decimal and data.time_format.")
            section[name] = None if value == "null" else value.strip("[]").split(",") if name == "columns" else value
        require(own["decimal"] in (None, ".", ","), "data.decimal must be '.' or ','.")
        return replace(
            self, format=parse(Format, form, "data.format."), decimal=own["decimal"], time_format=own["time_format"]
        )

    def first_fields(self, count: int) -> "Encoder":
        """An encoder of the leading fields alone, which gives them the same ids. They need no side table."""
        if count == len(self.fields):
            return self
        fields = self.fields[:count]
        listed = [field.name for field in fields if field.kind != "numeric" and not field.hashed]
        vocabularies = {name: self.vocabularies[name] for name in listed}
        return replace(self, fields=fields, vocabularies=vocabularies, sides={}, history=None)

    def of_columns(self, names: set[str]) -> "Encoder":
        """One that cleans just these columns. Its ids are not this one's."""
        return replace(self, fields=[field for field in self.fields if field.name in names], history=None)

    def clean(self, raw: pl.DataFrame, also: tuple[str, ...] = ()) -> pl.DataFrame:
        """Raw rows as text, with their side columns."""
        wanted = {*self.columns, *self.optional_columns, *also}
        raw = cells.without_header_types(raw, wanted)
        require_columns(raw, dict.fromkeys(self.required_columns, "a field of the model"))
        headers = {column_name(header): header for header in raw.columns}
        needs_text = {*also, *(field.name for field in self.fields if field.kind != "numeric")}
        exact = []
        for field in self.fields:
            if field.kind == "numeric" and field.name in headers:
                values = _exact_numbers(raw[headers[field.name]], self._mark(field))
                if values is not None:
                    exact.append(values.alias(_EXACT + field.name if field.name in needs_text else field.name))
        rows = cells.as_text(raw, wanted - {values.name for values in exact})
        return join_sides(rows.with_columns(exact), self.sides.values())

    def _mark(self, field: Field) -> str | None:
        """The decimal mark that decides a cell such as `1,234`."""
        return self.decimal or ("," if field.decimal_comma else None if field.decimal_unknown else ".")

    def numbers(self, rows: pl.DataFrame, field: Field) -> pl.Series:
        """A numeric field of clean rows, as floats."""
        column = rows[_EXACT + field.name] if _EXACT + field.name in rows.columns else rows[field.name]
        if column.dtype.is_numeric():
            return column.cast(pl.Float64).fill_nan(None)
        values = cells.plain_numbers(column, self._mark(field))
        return cells.require_numbers(rows, field.name, values, _number_hint(field.name))

    def encode(self, rows: pl.DataFrame, unseen: Counter[str] | None = None, past: Answers | None = None) -> Batch:
        """Encodes clean rows. `unseen` counts the values that take their field's fallback.

        `past` replaces the look-up in the history, for rows that are a part of it.
        """
        layout = self.layout
        if rows.height and any(field.calendar for field in self.fields):
            column = str(self.roles.time)
            time = times.read_each(rows, column, self.time_format)
            rows = rows.with_columns(times.calendar(time, f.calendar).alias(f.name) for f in self.fields if f.calendar)
        lists = [bag(rows, field) for field in self.fields[layout.single :]]
        lengths = np.array([cell.list.len() for cell in lists], np.int16).reshape(layout.multi, rows.height).T
        # A field is filled at a time, so the arrays are transposed at the end.
        ids = np.empty((layout.single, rows.height), np.int32)
        numbers = np.empty((len(layout.numeric), rows.height), np.float32)
        batch = Batch.packed(ids.T, numbers.T, lengths, np.empty(lengths.sum(), np.int32))
        if rows.is_empty():
            return batch
        offsets, _ = layout.offsets, self._lookups  # built before the threads
        past = past or (self.history.look_up(self.queries(rows, self.history.keys)) if self.history else None)
        made = dict(zip((n for n, f in enumerate(self.fields) if f.history), past.numbers if past else (), strict=True))

        def fill(number: int) -> None:
            field, own = self.fields[number], number - layout.single
            if field.kind == "numeric":
                values = made[number] if field.history else self.numbers(rows, field).to_numpy()
                numbers[layout.numeric.index(number)] = values.clip(-_LARGEST, _LARGEST)
                codes = _buckets(values, field)
            else:
                codes = self.codes(lists[own].explode() if field.kind == "multi" else rows[field.name], field)
                if unseen is not None and not field.hashed:
                    unseen[field.name] += int((codes == FALLBACK).sum())
            if field.kind == "multi":
                batch.values[spans(batch.starts[:, own], lengths[:, own])] = offsets[number] + codes
            else:
                ids[number] = offsets[number] + codes

        for_each(fill, range(layout.fields), rows.height)
        recent = None
        if past and layout.recent_items and layout.item is not None:
            recent = np.where(past.recent_items == PADDING, PADDING, past.recent_items + np.int32(offsets[layout.item]))
        return replace(batch, ids=np.ascontiguousarray(ids.T), numbers=np.ascontiguousarray(numbers.T), recent=recent)

    def queries(self, rows: pl.DataFrame, keys: list[Key]) -> Queries:
        """Clean rows, as a history asks for them."""
        values = {name: self.identities(rows, name) for name in {name for key in keys for name in key}}
        time = np.full(rows.height, AFTER_ALL)
        if times.TIME in rows.columns:
            time = rows[times.TIME].to_numpy()
        elif self.roles.time in rows.columns and len(given := rows[str(self.roles.time)].is_not_null().arg_true()):
            time[given] = times.read_each(rows[given], str(self.roles.time), self.time_format).to_numpy()
        return Queries([combined([values[name] for name in key]) for key in keys], time)

    def identities(self, rows: pl.DataFrame, name: str) -> Array:
        """A number for each cell of a column, which tells even unseen values apart. A number's is its bucket."""
        field = min((field for field in self.fields if field.name == name), key=lambda field: field.kind == "numeric")
        if field.kind == "numeric":
            return _buckets(self.numbers(rows, field).to_numpy(), field)
        lists = bag(rows, field) if field.kind == "multi" else None
        values = rows[name] if lists is None else lists.explode()
        codes = self.codes(values, field).astype(np.uint64)
        if len(unknown := np.flatnonzero(codes == FALLBACK)):
            codes[unknown] = mixed(text_checksums(values.gather(unknown)))
        if lists is None:
            return codes
        lengths = lists.list.len().to_numpy().astype(np.int64)
        return np.add.reduceat(mixed(codes), lengths.cumsum() - lengths)  # no list is empty

    def codes(self, values: pl.Series, field: Field) -> Array:
        """Each text's row within a field of categories."""
        if not field.hashed:
            return self._lookups[field.name](values) + 1
        sums = text_checksums(values, self.canonical_hashes)
        return np.where(sums == 0, FALLBACK, 1 + sums % (field.size - 1))

    def save(self, folder: Path) -> None:
        description = {
            "roles": self.roles.model_dump(),
            "fields": [asdict(field) for field in self.fields],
            "sides": list(self.sides),
            "format": self.format.model_dump(),
            "decimal": self.decimal,
            "time_format": self.time_format,
            "canonical_hashes": self.canonical_hashes,
        }
        write_json(folder / "encoder.json", description)
        vocabulary = pl.DataFrame(schema={"field": pl.String, "value": pl.String, "id": pl.Int64})
        for field, offset in zip(self.fields, self.layout.offsets, strict=False):
            if field.kind != "numeric" and not field.hashed:
                values = self.vocabularies[field.name].to_frame("value")
                vocabulary.vstack(
                    values.select(field=pl.lit(field.name), value="value", id=pl.int_range(pl.len()) + offset + 1),
                    in_place=True,
                )
        vocabulary.write_parquet(folder / "vocabulary.parquet")
        for role, side in self.sides.items():
            side.write_parquet(folder / f"{role}_side.parquet")
        if self.history:
            save_history(self.history, folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        saved = read_json(folder / "encoder.json")
        fields = [Field(**field | {"edges": tuple(field["edges"])}) for field in saved["fields"]]
        values = pl.read_parquet(folder / "vocabulary.parquet", columns=["value"], glob=False).to_series()
        vocabularies, start = {}, 0
        for field in fields:
            if field.kind != "numeric" and not field.hashed:
                vocabularies[field.name] = values.slice(start, field.size - 1)
                start += field.size - 1
        sides = {role: pl.read_parquet(folder / f"{role}_side.parquet", glob=False) for role in saved["sides"]}
        roles, form = Roles(**saved["roles"]), Format(**saved["format"])
        spelling = saved["decimal"], saved["time_format"], saved.get("canonical_hashes", False)
        return cls(roles, fields, vocabularies, sides, form, *spelling, load_history(folder))


def _buckets(values: Array, field: Field) -> Array:
    return np.where(np.isnan(values), FALLBACK, 1 + np.searchsorted(field.edges, values, side="right"))


def bag(rows: pl.DataFrame, field: Field) -> pl.Series:
    values = rows.select(cells.tokens(pl.col(field.name), field.separator)).to_series()
    if (bad := values.list.len() > MAX_CELL_VALUES).any():
        cells.refuse(rows, bad, field.name, f"holds more values than the limit of {MAX_CELL_VALUES:,}; see data.ignore")
    return values


def _exact_numbers(column: pl.Series, mark: str | None) -> pl.Series | None:
    """A raw column whose real numbers no decimal mark can misread, or None if its plain text will do."""
    if column.dtype == pl.Float64:
        return column
    if mark != ",":
        return None
    if column.dtype == pl.Duration:
        return column.dt.total_seconds(fractional=True)
    if column.dtype.is_numeric():
        return column.cast(pl.String).cast(pl.Float64)  # as a Float32 is written, not as it is stored
    if column.dtype == pl.String:  # a fourth decimal leaves no doubt
        return column.str.replace(f"{cells.NUMBER_MARK}$", "0").str.strip_chars().replace("", None)
    return None


def numeric_values(rows: pl.DataFrame, name: str, decimal: str | None) -> pl.Series:
    """A column of training rows as numbers, with the decimal mark that is set or that they show."""
    return cells.numbers(rows, name, decimal, _number_hint(name))


def _number_hint(name: str) -> str:
    return f"mend it, or make the field categorical in data.fields.{name}"
