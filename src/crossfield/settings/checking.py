"""Checks settings against their shape, and says plainly what is wrong."""

import inspect
from typing import Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    create_model,
)

from crossfield.errors import SettingError
from crossfield.schema import Json


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, arbitrary_types_allowed=True)


S = TypeVar("S", bound=BaseModel)


def parse(section: type[S], values: Json, prefix: str = "") -> S:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = prefix + ".".join(map(str, first["loc"]))
        problem = "no such setting" if first["type"] == "extra_forbidden" else first["msg"].lower()
        raise SettingError(f"{key}: {problem}.") from None


def arguments(cls: type, settings: Json, prefix: str) -> Json:
    """The settings, checked against the keyword-only parameters of a class."""
    shape: Json = {}
    for owner in cls.__mro__:
        parameters = inspect.signature(owner).parameters.values()
        keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        for p in keywords:
            shape[p.name] = Any if p.annotation is p.empty else p.annotation, ... if p.default is p.empty else p.default
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):  # `**rest` goes on to the parent
            break
    given = {key: value for key, value in settings.items() if key != "_target_"}
    # Annotations that are text are looked up in the class's module.
    return dict(parse(create_model(cls.__name__, __base__=Section, __module__=cls.__module__, **shape), given, prefix))
