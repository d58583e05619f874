"""The files that `init` writes: as they are now, and as each earlier release wrote them."""

import re
import secrets
import zipfile
from pathlib import Path

from crossfield.cli import merge
from crossfield.system.workspace import TEMPLATE

COPIED = ("conf", "pipelines", "dvc.yaml", "data.dvc", ".dvcignore", ".gitignore", ".dvc/config", ".dvc/.gitignore")
CONFIG = "conf/config.yaml"
PARAMS, NO_PARAMS = "params.yaml", "{}\n"

Texts = dict[str, str]  # by path in the project


def current() -> Texts:
    paths = [path for name in COPIED for path in (TEMPLATE / name, *sorted((TEMPLATE / name).rglob("*")))]
    files = {path.relative_to(TEMPLATE): path for path in paths if path.is_file()}
    return {name.as_posix(): path.read_text("utf-8") for name, path in files.items() if "__pycache__" not in name.parts}


def released(version: int) -> Texts:
    """A release that changes the template adds `git archive` of the last one here, and raises conf/template_version."""
    with zipfile.ZipFile(Path(__file__).with_name("released") / f"{version}.zip") as archive:
        return {file.filename: archive.read(file).decode() for file in archive.infolist() if not file.is_dir()}


def with_project_name(config: str, folder: Path) -> str:
    """conf/config.yaml with a `champion.project` that no other project has, and that stays when the folder moves."""
    settings = merge.load(config)
    champion = settings.setdefault("champion", {})
    if not isinstance(champion, dict) or champion.get("project"):
        return config
    name = re.sub(r"[^A-Za-z0-9]+", "-", folder.resolve().name)[:40].strip("-") or "project"
    champion["project"] = f"{name}-{secrets.token_hex(3)}"
    return merge.dump(settings, like=config)
