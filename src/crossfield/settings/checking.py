"""Checks settings against their shape, and says plainly what is wrong."""

import importlib
import inspect
from typing import Any, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    create_model,
)

from crossfield.errors import CrossfieldError, require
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
