"""`crossfield init`: a ready DVC project, on the sample or on the user's own data."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from omegaconf import OmegaConf

from crossfield import config, project
from crossfield.console import say
from crossfield.data import roles
from crossfield.data.infer import choose_fields
from crossfield.data.staging import Staged
from crossfield.data.table import all_files, read_side_tables
from crossfield.errors import require
from crossfield.schema import Json
from crossfield.settings import Format, parse

_COPIED = ("conf", "pipelines", "dvc.yaml", "data.dvc", ".dvcignore", ".gitignore", ".dvc/config", ".dvc/.gitignore")
_LOOKED_AT = 500_000  # rows


def create(folder: Path, source: str | None, overrides: list[str]) -> None:
    taken = [name for name in (*_COPIED, "params.yaml", "data") if (folder / name).exists() and name != ".gitignore"]
    own_data = bool(source) and Path(str(source)).resolve().is_relative_to((folder / "data").resolve())
    require(taken in ([], ["data"] * own_data), f"{folder} already has {', '.join(taken)}; choose a new folder.")
    require(source or not overrides, "Overrides describe --data, which is missing.")
    described = _describe(source, overrides, folder if own_data else None) if source else None

    for name in _COPIED:
        original, copy = project.TEMPLATE / name, folder / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if original.is_dir():
            shutil.copytree(original, copy, ignore=shutil.ignore_patterns("__pycache__"), copy_function=shutil.copyfile)
        else:
            with copy.open("ab") as file:  # an existing .gitignore keeps its lines
                file.write(b"\n" * bool(file.tell()) + original.read_bytes())
    (folder / "params.yaml").write_text("{}\n", "utf-8")
    # `check-ignore` exits with 1 only inside a repository that would track the project.
    if subprocess.run(["git", "check-ignore", "-q", "dvc.yaml"], cwd=folder, capture_output=True).returncode != 1:
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True, capture_output=True)
    if described:
        _adopt(folder, *described)
    say(f"Made {folder}. Next: cd {folder} && dvc repro")


def _describe(source: str, overrides: list[str], inside: Path | None) -> tuple[Json, dict[Path, Path]]:
    """The data config, and where in the project each file goes. Nothing is written until the file has been read."""
    preset = next((word.removeprefix("data=") for word in overrides if word.startswith("data=")), "table")
    changes = [word for word in overrides if not word.startswith("data=")]
    require(all(word.lstrip("+").startswith("data.") for word in changes), "init takes only overrides of data.")
    settings = config.plain(config.load([f"data={preset}", *changes]))
    own: Json = config.plain(OmegaConf.from_dotlist([word.lstrip("+") for word in changes])).get("data", {})
    if preset == "table":
        own = (
            roles.guess_roles(source, parse(Format, settings["data"]["format"], "data.format."), settings["data"]) | own
        )
        hint = "name it after the file, as in data.label=COLUMN or data.rating=COLUMN"
        require(
            own.get("label") or own.get("rating"), f"No column of {source} is named like a label or a rating; {hint}."
        )
    settings["data"] |= {key: value for key, value in own.items() if not isinstance(value, dict)} | {"path": source}
    data = config.to_run(settings).data

    if absent := [role for role in ("user", "item", "time") if role not in data.columns]:
        say(f"Found no {' or '.join(absent)} column. If there is one, add it to the config, as `{absent[0]}: COLUMN`.")

    # Cut-off dates may lie beyond the rows that are looked at.
    undated = data.model_copy(update={"split": data.split.model_copy(update={"valid_from": None, "test_from": None})})
    with tempfile.TemporaryDirectory() as scratch:
        staged = Staged(undated, read_side_tables(data).values(), Path(scratch) / "staged", limit=_LOOKED_AT)
        fields, left_out = choose_fields(staged.sample(), data)
    kinds = {name: choice.kind for name, choice in fields.items() if name not in (*data.fields, data.user, data.item)}
    own["fields"] = kinds | own.get("fields", {})
    if left_out:
        own["ignore"] = [*data.ignore, *left_out]
    for name, why in left_out.items():
        say(f"Kept out: '{name}' {why}. To use it, move it from `ignore` to `fields`.")

    found = all_files(data)
    root = Path(os.path.commonpath([file.resolve().parent for file in found["all"]]))
    root = (inside / "data").resolve() if inside else root
    places = {file: Path("data") / file.name for paths in found.values() for file in paths}
    places |= {file: Path("data") / file.resolve().relative_to(root) for file in found["all"]}
    if len(found["all"]) == 1:
        path = places[found["all"][0]]
    elif inside:
        path = Path(os.path.relpath(Path(source).resolve(), inside.resolve()))
    else:  # parts get a folder of their own, apart from any side table
        places |= {file: Path("data/parts") / file.resolve().relative_to(root) for file in found["all"]}
        path = Path("data/parts")
    for key in ("users", "items"):
        if key in found:
            own[key] = own.get(key, {}) | {"path": places[found[key][0]].as_posix()}
    name = re.sub(r"[^a-z0-9]+", "_", Path(source).name.lower().partition(".")[0]).strip("_") or "own"
    name = f"my_{name}" if (project.TEMPLATE / "conf" / "data" / f"{name}.yaml").exists() else name
    return {"defaults": [preset], "name": name, "path": path.as_posix()} | own, places


def _adopt(folder: Path, data: Json, places: dict[Path, Path]) -> None:
    for file, place in places.items():
        if file.resolve() != (folder / place).resolve():
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / place)
    text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True).replace("${", "\\${")
    (folder / "conf" / "data" / f"{data['name']}.yaml").write_text(text, "utf-8")
    main = folder / "conf" / "config.yaml"
    main.write_text(main.read_text("utf-8").replace("- data: sample", f"- data: '{data['name']}'"), "utf-8")
    added = subprocess.run([sys.executable, "-m", "dvc", "add", "-q", "data"], cwd=folder)
    require(added.returncode == 0, f"`dvc add data` failed in {folder}.")
    say(f"conf/data/{data['name']}.yaml:\n{text}")
