"""Opens a saved model, wherever it is kept."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from crossfield.serving.model import Model
from crossfield.system.workspace import Workspace


@contextmanager
def model_folder(workspace: Workspace, source: str | os.PathLike[str]) -> Iterator[Path]:
    if not str(source).startswith(("runs:/", "models:/")):
        yield Path(source)
        return
    from crossfield.experiment.tracking import downloaded_model  # here, since MLflow is slow to import

    with downloaded_model(workspace, str(source)) as folder:
        yield folder


def load(workspace: Workspace, source: str | os.PathLike[str], allow: Collection[str] = ()) -> Model:
    with model_folder(workspace, source) as folder:
        return Model.load(folder, workspace, [allow] if isinstance(allow, str) else allow)
