"""A scorer with the settings that build it again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from crossfield.errors import require
from crossfield.models.scorer import Scorer
from crossfield.schema import Json, Layout
from crossfield.settings import checking
from crossfield.system import classes

_TRAINING_KEYS = ("name", "solver", "init", "task", "search")


@dataclass(eq=False)
class Member:
    settings: Json  # `_target_` and its arguments
    scorer: Scorer

    @classmethod
    def build(cls, model: Json, layout: Layout, project: Path) -> Self:
        """An untrained one, from a model's settings. It imports the class that they name."""
        require("_target_" in model, "model._target_ is missing.")
        own = {key: value for key, value in model.items() if key not in _TRAINING_KEYS}
        own["_target_"] = classes.stored_name(str(own["_target_"]))
        return cls.of_class(classes.find_class(own["_target_"], Scorer, project), own, layout)

    @classmethod
    def of_class(cls, kind: type[Scorer], settings: Json, layout: Layout) -> Self:
        return cls(settings, kind(layout, **checking.arguments(kind, settings, "model.")).eval())  # type: ignore[call-arg]

    @property
    def target(self) -> str:
        return self.settings["_target_"]
