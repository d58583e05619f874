"""The shape of the settings in `conf/`. Their values live there alone."""

import importlib
import inspect
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    create_model,
    model_validator,
)

from crossfield.errors import CrossfieldError, require
from crossfield.schema import Json, Kind, column_name

Name = Annotated[str, AfterValidator(column_name)]
Names = Annotated[list[Name], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]
Share = Annotated[float, Field(gt=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, arbitrary_types_allowed=True)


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


class Roles(Section):
    label: Name | None
    rating: Name | None
    user: Name | None
    item: Name | None
    time: Name | None
    liked: float | None

    @property
    def has_label(self) -> bool:
        return self.label is not None or self.liked is not None

    @property
    def columns(self) -> dict[str, str]:
        """The column of each role that has one."""
        return {role: name for role in ("label", "rating", "user", "item", "time") if (name := getattr(self, role))}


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
    calendar: list[Literal["hour", "weekday", "day", "month"]]
    min_count: PositiveInt
    hash_buckets: PositiveInt | None
    buckets: Literal["quantile", "log"]
    quantiles: PositiveInt
    list_separator: str
    split: Split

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
        require(self.label or self.rating, "Set data.label or data.rating to the column to predict.")
        require(self.liked is None or self.rating, "data.liked needs data.rating.")
        require(self.time or not self.calendar, "data.calendar needs data.time.")
        require(self.split.valid + self.split.test < 1, "data.split.valid and data.split.test leave no training rows.")
        require(len(set(self.columns.values())) == len(self.columns), f"One column has two roles: {self.columns}.")
        for name in self.fields:
            require(name not in (self.label, self.rating, self.time), f"data.fields: '{name}' can never be a field.")
        for name in filter(None, (self.user, self.item)):
            require(name not in self.ignore, f"data.ignore: '{name}' is the user or the item; set that role to null.")
            listed = self.fields.get(name)
            require(
                not listed or listed.kind == "categorical", f"data.fields: '{name}' is an id, so it is categorical."
            )
        return self


class Fit(Section):
    epochs: PositiveInt
    patience: PositiveInt | None
    batch_size: PositiveInt | None
    negative_rate: Annotated[float, Field(gt=0, le=1)]
    refit: bool


class Evaluation(Section):
    resamples: Annotated[int, Field(ge=100)]
    k: PositiveInt
    ranking_pairs: NonNegativeInt


class Run(Section):
    """All that one training run needs."""

    data: Data
    model: Json
    fm: Json | None
    fit: Fit
    trainer: Json
    seed: NonNegativeInt
    out: str | None
    experiment: str


S = TypeVar("S", bound=BaseModel)


def parse(section: type[S], values: Json, prefix: str = "") -> S:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = prefix + ".".join(map(str, first["loc"]))
        problem = "no such setting" if first["type"] == "extra_forbidden" else first["msg"].lower()
        raise CrossfieldError(f"{key}: {problem}.") from None


def target(settings: Json, package: str) -> Any:
    """The class that `_target_` names. It must be in `package`, so a saved model cannot name other code."""
    name = str(settings.get("_target_"))
    require(name.startswith(package + "."), f"_target_ must name a class in {package}, not {name}.")
    module, _, attribute = name.rpartition(".")
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError):
        raise CrossfieldError(f"_target_: this version of crossfield has no {name}.") from None
    require(inspect.isclass(found) and found.__module__.startswith(package), f"{name} is not a class in {package}.")
    return found


def arguments(cls: type, settings: Json, prefix: str) -> Json:
    """The settings, checked against the keyword-only parameters of a class."""
    shape: Json = {}
    for owner in cls.__mro__:
        parameters = inspect.signature(owner).parameters.values()
        keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        shape |= {p.name: (p.annotation, ... if p.default is p.empty else p.default) for p in keywords}
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):  # `**rest` goes on to the parent
            break
    given = {key: value for key, value in settings.items() if key != "_target_"}
    return dict(parse(create_model(cls.__name__, __base__=Section, **shape), given, prefix))
