"""What MLflow calls to load a logged model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from crossfield.errors import CrossfieldError
from crossfield.serving.model import Model
from crossfield.serving.storage import read_model


@dataclass
class _Served:
    model: Model

    def predict(self, frame: Any, params: Any = None) -> Any:
        from crossfield.experiment.tracking import bad_request

        try:
            scored = self.model.predict(frame)
        except CrossfieldError as error:
            raise bad_request(error) from None
        return scored[self.model.outputs.names]


def _load_pyfunc(path: str) -> _Served:
    return _Served(read_model(Path(path)))
