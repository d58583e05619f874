"""What MLflow calls to load a logged model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow.exceptions import MlflowException

from crossfield.errors import CrossfieldError
from crossfield.serving.model import Model
from crossfield.serving.storage import read_model


@dataclass
class _Served:
    model: Model

    def predict(self, frame: Any, params: Any = None) -> Any:
        try:
            scored = self.model.predict(frame)
        except CrossfieldError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return scored[self.model.outputs.names]


def _load_pyfunc(path: str) -> _Served:
    return _Served(read_model(Path(path)))
