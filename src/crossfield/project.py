"""Where a project keeps its things."""

import os
from pathlib import Path

from crossfield.files import PACKAGE

# A wheel carries the project's files; an editable install uses those of its checkout.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]


def is_project(folder: Path) -> bool:
    return (folder / "dvc.yaml").is_file() and (folder / "conf" / "pipeline.yaml").is_file()


def workspace() -> Path:
    """The project that the working folder is in, or else the working folder."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if is_project(folder)), here)


def home() -> Path:
    """Where runs and caches are kept. Under `dvc exp run --temp`, the workspace is a copy that will vanish."""
    root = os.environ.get("DVC_ROOT")
    return Path(root) if root and workspace().is_relative_to(Path(root) / ".dvc") else workspace()


def cache(kind: str) -> Path:
    """A folder for what can be made again."""
    folder = home() / ".crossfield" / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder
