"""What MLflow calls to load a logged model.

Every logged model stores this module's path and calls its `_load_pyfunc`, so neither may be moved or renamed.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import polars as pl
from mlflow.exceptions import MlflowException

from crossfield.errors import CrossfieldError, require
from crossfield.schema import Json
from crossfield.serving.model import Model
from crossfield.system.workspace import Workspace


@dataclass
class _Served:
    model: Model

    def predict(self, frame: pd.DataFrame, params: Json | None = None) -> pd.DataFrame:
        """Scores the rows. With `k` or `candidates` among the params, it ranks items for each row's user."""
        try:
            return self._answer(frame, **(params or {}))
        except CrossfieldError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None  # the server answers 400

    def _answer(
        self,
        frame: pd.DataFrame,
        k: int | None = None,
        candidates: list[str] | None = None,
        keep_seen: bool | None = None,
        by_prediction: bool = False,
        context: Json | None = None,
    ) -> pd.DataFrame:
        require(len(frame.columns), f"The rows have none of the columns {', '.join(self.model.encoder.columns)}.")
        for name, value in (context or {}).items():
            require(name not in frame, f"'{name}' is both in the rows and in the context.")
            frame = frame.assign(**{name: [value] * len(frame)})
        self._require_whole_ids(frame)
        if k is None and not candidates:
            return self.model.predict(frame)[self.model.outputs.names]
        item = self.model.encoder.roles.item
        require(item not in frame, f"With k or candidates, the rows are users: leave out '{item}'.")
        if k is None:  # every candidate gets its score
            k, keep_seen = len(candidates or ()), True
        return self.model.recommend(
            frame, k, candidates=candidates or None, keep_seen=keep_seen, by_prediction=by_prediction
        ).to_pandas()

    def _require_whole_ids(self, frame: pd.DataFrame) -> None:
        """Refuses a number that may have been `007`, as MLflow reads a CSV for the models of the first release."""
        for name in frame.select_dtypes("number"):
            spellings = self._padded_ids.get(name, {})
            lost = next((number for number in frame[name] if number in spellings), None) if spellings else None
            if lost is not None:
                raise CrossfieldError(
                    f"'{name}' came as the number {lost}, but the model knows it as '{spellings[lost]}'. "
                    "Send ids as text, in JSON."
                )

    @cached_property
    def _padded_ids(self) -> dict[str, dict[Any, str]]:
        """For each field, the known values that start with a zero, by the number that they would be read as."""
        padded = {}
        for name, values in self.model.encoder.vocabularies.items():
            ids = values.filter(values.str.contains(r"^0[0-9]+$"))
            padded[name] = dict(zip(ids.cast(pl.Float64), ids, strict=True))
        return padded


def _load_pyfunc(path: str) -> _Served:
    return _Served(Model.load(Path(path), Workspace.find()))
