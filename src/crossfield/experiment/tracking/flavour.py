"""The files that make a model folder an MLflow pyfunc model."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow import pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Object, Property

from crossfield.schema import Json
from crossfield.system import files
from crossfield.tasks.known import TASKS


def write_pyfunc(model: Path, folder: Path, run_id: str) -> None:
    """All but the model itself, which belongs in `data/model`. It is uploaded from where it lies, to save a copy."""
    manifest, described = files.read_json(model / "model.json"), Model(run_id=run_id)
    with tempfile.TemporaryDirectory() as temporary:
        empty = Path(temporary) / "model"
        empty.mkdir()
        pyfunc.save_model(
            folder,
            loader_module="crossfield.serving.pyfunc",
            data_path=str(empty),
            mlflow_model=described,
            signature=_signature(manifest),
            input_example=pd.DataFrame([manifest["example"]]),
            pip_requirements=[f"{name}=={version(name)}" for name in ("crossfield", "mlflow")],
            uv_project_path=empty,  # or MLflow would add the working folder's uv.lock and pyproject.toml
        )
    described.model_size_bytes = sum(path.stat().st_size for path in model.rglob("*"))
    described.save(str(folder / "MLmodel"))


def _signature(manifest: Json) -> ModelSignature:
    """No column is required here, since `params` may supply it. The model itself names any that it lacks."""
    columns = [*manifest["example"], *manifest["optional"]]
    # As text, or MLflow would read `007` in a CSV as 7. It still passes on the numbers and lists of a JSON request.
    inputs: list[Any] = [ColSpec("string", name, required=False) for name in columns]
    outputs: list[Any] = [ColSpec("double", task.output) for name, task in TASKS.items() if manifest.get(name)]
    params = [
        ParamSpec("k", "long", None),
        ParamSpec("candidates", "string", [], (-1,)),
        ParamSpec("keep_seen", "boolean", None),
        ParamSpec("by_prediction", "boolean", False),
        ParamSpec("context", Object([Property(name, AnyType(), required=False) for name in columns]), {}),
    ]
    return ModelSignature(Schema(inputs), Schema(outputs), ParamSchema(params))
