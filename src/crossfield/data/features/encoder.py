"""Raw rows to rows of the embedding table."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import polars as pl

from crossfield.data.features.coding import Coder
from crossfield.data.features.columns import CleanColumns, Columns, Spelling
from crossfield.data.features.formulas import Formula, Input, derive
from crossfield.data.features.numbers import EXACT, exact_numbers, read_numbers
from crossfield.data.features.plain import NotPlainError, PlainColumns
from crossfield.data.history.feature import Answers, Feature, Key, Queries
from crossfield.data.history.storage import load_history, save_history
from crossfield.data.reading import cells
from crossfield.data.reading.table import join_sides, require_columns
from crossfield.errors import require
from crossfield.schema import Array, Batch, Field, Json, Layout, column_name
from crossfield.settings.checking import parse
from crossfield.settings.data import Format, Roles
from crossfield.system.files import read_json, write_json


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
    formulas: Sequence[Formula] = ()  # of the fields that are derived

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
        return list(dict.fromkeys(name for field in self.fields for name in self.columns_of(field)))

    def columns_of(self, field: Field) -> list[str]:
        own = [] if field.history else [str(self.roles.time) if field.calendar else field.name]
        return next((formula.columns for formula in self.formulas if formula.name == field.name), own)

    @cached_property
    def _inputs(self) -> list[Input]:
        """Each way in which a raw column is read."""
        derived = {formula.name for formula in self.formulas}
        own = [
            Input(field.name, "number", self._mark(field)) if field.kind == "numeric" else Input(field.name, "text")
            for field in self.fields
            if field.name not in derived and not field.history
        ]
        return own + [used for formula in self.formulas for used in formula.inputs]

    @cached_property
    def decimal_marks(self) -> dict[str, str | None]:
        """Of the raw columns that are read as numbers."""
        return {own.name: own.spelling for own in reversed(self._inputs) if own.type == "number"}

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
    def _askers(self) -> dict[str, str]:
        inputs = {name: f"data.derive.{formula.name}" for formula in self.formulas for name in formula.columns}
        return {name: inputs.get(name, "a field of the model") for name in self.required_columns}

    @cached_property
    def _coder(self) -> Coder:
        return Coder(self.fields, self.layout, self.vocabularies, self.canonical_hashes)

    @property
    def _spelling(self) -> Spelling:
        return Spelling(self.roles.time, self.time_format, self._mark)

    def example(self) -> dict[str, str]:
        """A row that can be encoded."""
        known = {name: values[0] for name, values in self.vocabularies.items() if len(values)}
        timed = {self.roles.time, *(own.name for own in self._inputs if own.type == "time")}
        return {
            name: "2020-01-31 12:00:00" if name in timed else known.get(name, "1") for name in self.required_columns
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
        formulas = [formula.reading(own["decimal"], self.roles.time, own["time_format"]) for formula in self.formulas]
        return replace(self, format=parse(Format, form, "data.format."), formulas=formulas, **own)

    def first_fields(self, count: int) -> "Encoder":
        """An encoder of the leading fields alone, which gives them the same ids. They need no side table."""
        if count == len(self.fields):
            return self
        fields = self.fields[:count]
        listed = [field.name for field in fields if field.kind != "numeric" and not field.hashed]
        return replace(
            self._of_fields(fields), vocabularies={name: self.vocabularies[name] for name in listed}, sides={}
        )

    def of_columns(self, names: set[str]) -> "Encoder":
        """One that cleans just these columns. Its ids are not this one's."""
        return self._of_fields([field for field in self.fields if field.name in names])

    def _of_fields(self, fields: list[Field]) -> "Encoder":
        formulas = [formula for formula in self.formulas if any(field.name == formula.name for field in fields)]
        return replace(self, fields=fields, formulas=formulas, history=None)

    def clean(self, raw: pl.DataFrame, also: tuple[str, ...] = ()) -> pl.DataFrame:
        """Raw rows as text, with their side columns and derived columns."""
        wanted = {*self.columns, *self.optional_columns, *also}
        raw = cells.without_header_types(raw, wanted)
        require_columns(raw, self._askers)
        headers = {column_name(header): header for header in raw.columns}
        needs_text = {*also, *(own.name for own in self._inputs if own.type != "number")}
        exact = []
        for name, mark in self.decimal_marks.items():
            if name in headers and (values := exact_numbers(raw[headers[name]], mark)) is not None:
                exact.append(values.alias(EXACT + name if name in needs_text else name))
        rows = cells.as_text(raw, wanted - {values.name for values in exact})
        return derive(join_sides(rows.hstack(exact), self.sides.values()), self.formulas)

    def _mark(self, field: Field) -> str | None:
        """The decimal mark that decides a cell such as `1,234`."""
        return self.decimal or ("," if field.decimal_comma else None if field.decimal_unknown else ".")

    def numbers(self, rows: pl.DataFrame, field: Field) -> pl.Series:
        """A numeric field of clean rows, as floats."""
        return read_numbers(rows, field.name, self._mark(field))

    def encode(self, rows: pl.DataFrame, unseen: Counter[str] | None = None, past: Answers | None = None) -> Batch:
        """Encodes clean rows. `unseen` counts the values that take their field's fallback.

        `past` replaces the look-up in the history, for rows that are a part of it.
        """
        with suppress(NotPlainError):
            return self._encode(PlainColumns.of_clean(rows, self._spelling), unseen, past)
        return self._encode(CleanColumns(rows, self._spelling), unseen, past)

    def encode_plain(self, raw: pl.DataFrame | Sequence[Any], unseen: Counter[str] | None = None) -> Batch | None:
        """What `clean` and `encode` make of a frame or of records, if they are few and plain enough to skip `clean`."""
        if self.formulas:
            return None
        try:
            return self._encode(PlainColumns.of_raw(raw, self._spelling, self.sides.values()), unseen, None)
        except NotPlainError:
            return None

    def _encode(self, columns: Columns, unseen: Counter[str] | None, past: Answers | None) -> Batch:
        if self.history and not past and columns.height:
            past = self.history.look_up(self._coder.queries(columns, self.history.keys))
        return self._coder.batch(columns, past, unseen)

    def queries(self, rows: pl.DataFrame, keys: list[Key]) -> Queries:
        """Clean rows, as a history asks for them."""
        with suppress(NotPlainError):
            return self._coder.queries(PlainColumns.of_clean(rows, self._spelling), keys)
        return self._coder.queries(CleanColumns(rows, self._spelling), keys)

    def identities(self, rows: pl.DataFrame, name: str) -> Array:
        return self._coder.identities(CleanColumns(rows, self._spelling), name)

    def codes(self, values: pl.Series, field: Field) -> Array:
        return self._coder.codes(values, field)

    def save(self, folder: Path) -> None:
        description = {
            "roles": self.roles.model_dump(),
            "fields": [asdict(field) for field in self.fields],
            "sides": list(self.sides),
            "format": self.format.model_dump(),
            "decimal": self.decimal,
            "time_format": self.time_format,
            "canonical_hashes": self.canonical_hashes,
            "derive": [asdict(formula) for formula in self.formulas],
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
        formulas = [Formula.from_json(formula) for formula in saved.get("derive", ())]
        return cls(roles, fields, vocabularies, sides, form, *spelling, load_history(folder), formulas)
