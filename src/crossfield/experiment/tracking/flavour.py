"""The files that make a model folder an MLflow pyfunc model."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from mlflow import pyfunc
from mlflow.models import Model, ModelSignature
from mlflow.models.utils import _save_example
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType
from mlflow.utils.environment import _PythonEnv

from crossfield.system import files


def write_pyfunc(model: Path, folder: Path, run_id: str) -> None:
    """All but the model itself, which belongs in `data/model`."""
    folder.mkdir()
    manifest = files.read_json(model / "model.json")
    example, optional = manifest["example"], manifest["optional"]
    # Any type, because an id may come as a number or as text, and a list as a list or as joined text.
    inputs: list[Any] = [ColSpec(AnyType(), name, required=name in example) for name in [*example, *optional]]
    lines = {"click_probability": manifest["click"], "predicted_rating": manifest["rating"]}
    outputs: list[Any] = [ColSpec("double", name) for name, line in lines.items() if line]
    described = Model(run_id=run_id, signature=ModelSignature(Schema(inputs), Schema(outputs)))
    _save_example(described, pd.DataFrame([example]), str(folder))
    pyfunc.add_to_model(
        described, "crossfield.serving.pyfunc", data="data/model", python_env="python_env.yaml", conda_env="conda.yaml"
    )
    described.save(str(folder / "MLmodel"))
    requirements = [f"{name}=={version(name)}" for name in ("crossfield", "mlflow")]
    (folder / "requirements.txt").write_text("\n".join(requirements) + "\n", "utf-8")
    (folder / "conda.yaml").write_text(yaml.safe_dump({"dependencies": ["pip", {"pip": requirements}]}), "utf-8")
    _PythonEnv.current().to_yaml(folder / "python_env.yaml")
