"""The shape of `conf/data/`."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)
from pydantic_core import PydanticCustomError

from crossfield.errors import require
from crossfield.schema import Kind, column_name
from crossfield.settings.checking import Section

Name = Annotated[str, AfterValidator(column_name)]
Names = Annotated[list[Name], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]
Numbers = Annotated[list[float], BeforeValidator(lambda values: values if isinstance(values, list) else [values])]
Texts = Annotated[
    list[str], BeforeValidator(lambda values: list(map(str, values if isinstance(values, list) else [values])))
]
Share = Annotated[float, Field(gt=0, lt=1)]


class Format(Section):
    kind: Literal["parquet", "jsonl", "text", "libfm"] | None
    encoding: str
    separator: str | None
    quote: str | None
    columns: list[str] | None
    feature_index: str | None


class SideTable(Section):
    path: str | None
    key: Name | None
    format: Format


class FieldChoice(Section):
    """A column that the user lists. Null takes the value in `data`."""

    kind: Kind
    min_count: PositiveInt | None = None
    hash_buckets: PositiveInt | None = None
    buckets: Literal["quantile", "log"] | None = None
    separator: str | None = None


Choice = Annotated[FieldChoice, BeforeValidator(lambda choice: {"kind": choice} if isinstance(choice, str) else choice)]


class Split(Section):
    by: Literal["time", "user_time", "last_n", "random"] | None
    valid: Share
    test: Share
    valid_from: str | None
    test_from: str | None
    n: PositiveInt
    seed: NonNegativeInt


def _seconds(delay: object) -> object:
    spelled = re.fullmatch(r"([\d.]+) ?(s|m|min|h|d)", delay) if isinstance(delay, str) else None
    return float(spelled[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[spelled[2][0]] if spelled else delay


class History(Section):
    keys: list[Names] | None = None
    features: list[Annotated[str, Field(pattern=r"^(count|rate|surprise|gap|recent_[1-9]\d*)$")]] | None = None
    delay: Annotated[float, BeforeValidator(_seconds), Field(ge=0, le=1e9)] = 0  # seconds
    items: Annotated[int, Field(ge=0, le=1000)] = 20
    stale: Annotated[float, Field(ge=0, le=1)] = 0.25


def _switched(history: object) -> object:
    return {} if history is True else None if history is False else history


def _definition(value: object) -> list[str] | str:
    if isinstance(value, str):
        return value
    if isinstance(value, list) and all(isinstance(name, str | int) for name in value) and len(set(value)) > 1:
        return [column_name(str(name)) for name in value]
    raise PydanticCustomError("definition", "give a list of two or more columns, or an expression as text")


Definition = Annotated[list[str] | str, BeforeValidator(_definition)]


def _without_nulls(derive: object) -> object:
    """Null takes back a column that another config declares."""
    if isinstance(derive, dict):
        return {name: definition for name, definition in derive.items() if definition is not None}
    return {} if derive is None else derive


class Roles(Section):
    label: Name | None
    rating: Name | None
    user: Name | None
    item: Name | None
    time: Name | None
    liked: float | None
    unrated: Numbers | None = None
    weight: Name | None = None
    positive: Texts | None = None

    @property
    def has_label(self) -> bool:
        return self.label is not None or self.liked is not None

    @property
    def has_outcome(self) -> bool:
        """Without one, every row is a positive event, and the job is ranking."""
        return bool(self.label or self.rating)

    @property
    def columns(self) -> dict[str, str]:
        """The column of each role that has one."""
        roles = ("label", "rating", "user", "item", "time", "weight")
        return {role: name for role in roles if (name := getattr(self, role))}

    @property
    def never_fields(self) -> set[str]:
        """The columns whose role keeps them from being fields."""
        return {name for role, name in self.columns.items() if role not in ("user", "item")}


class Data(Roles):
    name: str
    path: str | None
    file: str | None
    train: str | None
    valid: str | None
    test: str | None
    format: Format
    users: SideTable
    items: SideTable
    decimal: Literal[".", ","] | None
    time_format: str | None
    ignore: Names
    fields: dict[Name, Choice]
    derive: Annotated[dict[Name, Definition], BeforeValidator(_without_nulls)] = Field(default_factory=dict)
    calendar: list[Literal["hour", "weekday", "day", "month"]]
    min_count: PositiveInt
    hash_buckets: PositiveInt | None
    buckets: Literal["quantile", "log"]
    quantiles: PositiveInt
    list_separator: str
    split: Split
    repeats: bool | None = None
    history: Annotated[History | None, BeforeValidator(_switched)] = History()

    @property
    def roles(self) -> Roles:
        return Roles(**self.model_dump(include=set(Roles.model_fields)))

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        require(self.path or self.train, "Set data.path, or data.train, data.valid and data.test.")
        require(self.train or not (self.valid or self.test), "data.valid and data.test need data.train.")
        require(
            not (self.path and self.train), "Set data.path or data.train, not both; data=table starts with neither."
        )
        require(
            self.has_outcome or (self.user and self.item),
            "Set data.label or data.rating to the column to predict; or, to rank items, data.user and data.item.",
        )
        require(self.positive is None or (self.positive and self.label), "data.positive needs data.label and a value.")
        require(self.liked is None or self.rating, "data.liked needs data.rating.")
        require(not self.unrated or self.rating, "data.unrated needs data.rating.")
        require(self.time or not self.calendar, "data.calendar needs data.time.")
        require(self.split.valid + self.split.test < 1, "data.split.valid and data.split.test leave no training rows.")
        require(len(set(self.columns.values())) == len(self.columns), f"One column has two roles: {self.columns}.")
        for name in self.fields:
            require(name not in self.never_fields, f"data.fields: '{name}' can never be a field.")
        for name, definition in self.derive.items():
            require(name, "data.derive: a column needs a name.")
            require(name not in self.columns.values(), f"data.derive.{name}: a column with a role cannot be derived.")
            require(name not in self.ignore, f"data.derive.{name} is in data.ignore; set it to null to leave it out.")
            kind = self.fields[name].kind if name in self.fields else "categorical"
            require(
                isinstance(definition, str) or kind == "categorical",
                f"data.fields: '{name}' is a cross, so it is categorical.",
            )
        for name in filter(None, (self.user, self.item)):
            require(name not in self.ignore, f"data.ignore: '{name}' is the user or the item; set that role to null.")
            listed = self.fields.get(name)
            require(
                not listed or listed.kind == "categorical", f"data.fields: '{name}' is an id, so it is categorical."
            )
        return self
