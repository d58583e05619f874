"""`crossfield init`: a ready DVC project, on the sample or on the user's own data."""

import shutil
import subprocess
from pathlib import Path

from crossfield.cli import template
from crossfield.cli.own_data import adopt, describe
from crossfield.errors import require
from crossfield.system.console import say
from crossfield.system.workspace import TEMPLATE, Workspace


def create(folder: Path, source: str | None, overrides: list[str]) -> None:
    written = (*template.COPIED, template.PARAMS, "data")
    taken = [name for name in written if (folder / name).exists() and name != ".gitignore"]
    holds_log = bool(source) and Path(str(source)).resolve().is_relative_to((folder / "data").resolve())
    advice = "choose a new folder" + (", or add --upgrade" if Workspace(folder, folder).is_project else "")
    require(not taken or (holds_log and taken == ["data"]), f"{folder} already has {', '.join(taken)}; {advice}.")
    require(source or not overrides, "Overrides describe --data, which is missing.")
    described = describe(source, overrides, folder if holds_log else None) if source else None

    for name in template.COPIED:
        original, copy = TEMPLATE / name, folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if original.is_dir():
            shutil.copytree(original, copy, ignore=shutil.ignore_patterns("__pycache__"), copy_function=shutil.copyfile)
        else:
            with copy.open("ab") as file:  # an existing .gitignore keeps its lines
                file.write((b"\n" if file.tell() else b"") + original.read_bytes())
    (folder / template.PARAMS).write_text(template.NO_PARAMS, "utf-8")
    config = folder / template.CONFIG
    config.write_text(template.with_project_name(config.read_text("utf-8"), folder), "utf-8")
    # `check-ignore` exits with 1 only inside a repository that would track the project.
    if subprocess.run(["git", "check-ignore", "-q", "dvc.yaml"], cwd=folder, capture_output=True).returncode != 1:
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True, capture_output=True)
    if described:
        adopt(folder, *described)
    say(f"Made {folder}. Next: cd {folder} && dvc repro")
