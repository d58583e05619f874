"""`crossfield init --data`: describes the user's log, and brings it into the project."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from omegaconf import OmegaConf

from crossfield.config import compose
from crossfield.data import roles
from crossfield.data.features.infer import choose_fields
from crossfield.data.reading.table import all_files, read_side_tables
from crossfield.data.staging import Staged
from crossfield.errors import require
from crossfield.schema import Json
from crossfield.settings.checking import parse
from crossfield.settings.data import Format
from crossfield.system.console import say
from crossfield.system.workspace import TEMPLATE

_LOOKED_AT = 500_000  # rows


def describe(source: str, overrides: list[str], inside: Path | None) -> tuple[Json, dict[Path, Path]]:
    """The data config, and where in the project each file goes. Nothing is written until the file has been read."""
    preset = next((word.removeprefix("data=") for word in overrides if word.startswith("data=")), "table")
    changes = [word for word in overrides if not word.startswith("data=")]
    require(all(word.lstrip("+").startswith("data.") for word in changes), "init takes only overrides of data.")
    settings = compose.plain(compose.load([f"data={preset}", *changes]))
    own: Json = compose.plain(OmegaConf.from_dotlist([word.lstrip("+") for word in changes])).get("data", {})
    if preset == "table":
        own = (
            roles.guess_roles(source, parse(Format, settings["data"]["format"], "data.format."), settings["data"]) | own
        )
        hint = "name it after the file, as in data.label=COLUMN or data.rating=COLUMN"
        require(
            own.get("label") or own.get("rating"), f"No column of {source} is named like a label or a rating; {hint}."
        )
    settings["data"] |= {key: value for key, value in own.items() if not isinstance(value, dict)} | {"path": source}
    data = compose.to_run(settings).data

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
    name = f"my_{name}" if (TEMPLATE / "conf" / "data" / f"{name}.yaml").exists() else name
    return {"defaults": [preset], "name": name, "path": path.as_posix()} | own, places


def adopt(folder: Path, data: Json, places: dict[Path, Path]) -> None:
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
