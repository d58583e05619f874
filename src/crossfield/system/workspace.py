"""Where a project keeps its things."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

PACKAGE = Path(__file__).parents[1]
# A wheel carries the project's files; an editable install uses those of its checkout.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parents[1]


@dataclass(frozen=True)
class Workspace:
    """Entry points find it, and hand it to everything else."""

    root: Path  # the project, or else the working folder
    home: Path  # keeps runs and caches; under `dvc exp run --temp`, the root is a copy that will vanish

    @classmethod
    def find(cls) -> Self:
        here = Path.cwd()
        root = next((folder for folder in (here, *here.parents) if _is_project(folder)), here)
        original = os.environ.get("DVC_ROOT")
        return cls(root, Path(original) if original and root.is_relative_to(Path(original) / ".dvc") else root)

    @property
    def is_project(self) -> bool:
        return _is_project(self.root)

    def cache(self, kind: str) -> Path:
        """A folder for what can be made again."""
        folder = self.home / ".crossfield" / kind
        folder.mkdir(parents=True, exist_ok=True)
        return folder


def _is_project(folder: Path) -> bool:
    return (folder / "dvc.yaml").is_file() and (folder / "conf" / "pipeline.yaml").is_file()
