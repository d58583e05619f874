"""`crossfield init --data`: describes the user's log, and brings it into the project."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import cast

import yaml
from omegaconf import DictConfig, OmegaConf

from crossfield.config import compose
from crossfield.data import outcomes, roles, summary
from crossfield.data.features.infer import Choices, choose_fields
from crossfield.data.reading.table import all_files, companions, read_side_tables, tracing_side_cells
from crossfield.data.staging import Staged
from crossfield.errors import require
from crossfield.schema import Json
from crossfield.settings.checking import parse
from crossfield.settings.data import Data, Format
from crossfield.system.console import say
from crossfield.system.workspace import TEMPLATE


def describe(source: str, overrides: list[str], inside: Path | None) -> tuple[Json, dict[Path, Path], list[str] | None]:
    """The data config, where in the project each file goes, and the models to train if not all. It writes nothing."""
    preset = next((word.removeprefix("data=") for word in overrides if word.startswith("data=")), "table")
    changes = [word for word in overrides if not word.startswith("data=")]
    require(all(word.lstrip("+").startswith("data.") for word in changes), "init takes only overrides of data.")
    config = compose.load([f"data={preset}", *changes])
    settings, own = compose.plain(config), _overridden(config, changes)
    if preset == "table":
        own = roles.guess_roles(source, parse(Format, settings["data"]["format"], "data.format."), own) | own
    settings["data"] |= {key: value for key, value in own.items() if not isinstance(value, dict)} | {"path": source}
    data = compose.to_run(settings).data

    if absent := [role for role in ("user", "item", "time") if role not in data.columns]:
        say(f"Found no {' or '.join(absent)} column. If there is one, add it to the config, as `{absent[0]}: COLUMN`.")

    if not data.has_outcome:
        counts = f" '{data.weight}' weights them." if data.weight else ""
        say(f"This is a ranking job: there is no label or rating, so every row counts as a positive event.{counts}")
        say("To predict one too, set data.rating, or data.label with data.positive for the kinds of event that count.")
    fields = _show_fields(data)
    models = None if data.has_outcome else _ranking_models(settings["pipeline"]["models"], data, fields)

    paths, places = _places(source, data, inside)
    for key in ("users", "items"):
        if key in paths:
            own[key] = own.get(key, {}) | {"path": paths[key]}
    if "index" in paths:
        own["format"] = own.get("format", {}) | {"feature_index": paths["index"]}
    name = re.sub(r"[^a-z0-9]+", "_", Path(source).name.lower().partition(".")[0]).strip("_") or "own"
    name = f"my_{name}" if (TEMPLATE / "conf" / "data" / f"{name}.yaml").exists() else name
    return {"defaults": [preset], "name": name, "path": paths["all"]} | own, places, models


def _overridden(config: DictConfig, overrides: list[str]) -> Json:
    """The data settings that the overrides name, as Hydra read them: YAML would take `yes` or `|` for other things."""
    own = OmegaConf.create({"data": {}})
    with compose.plain_errors():
        for key in (override.lstrip("+").partition("=")[0] for override in overrides):
            OmegaConf.update(own, key, OmegaConf.select(config, key))
    return cast(Json, OmegaConf.to_container(own.data))


def _ranking_models(listed: list[str], data: Data, fields: Choices) -> list[str]:
    """Those that rank by events, and the FM if there are side fields for it to use."""
    models = {name: compose.load([f"model={name}"]).model for name in listed}
    ranking = [
        name for name, own in models.items() if own.get("task") == "ranking" and (data.time or not own.get("half_life"))
    ]
    return [*ranking, "fm"] if len(fields) > 2 else ranking


def _show_fields(data: Data) -> Choices:
    """Shows how the columns are judged. The config gets none of it, since what is listed there is never checked."""
    # Cut-off dates may lie beyond the rows that are looked at.
    undated = data.model_copy(update={"split": data.split.model_copy(update={"valid_from": None, "test_from": None})})
    with tempfile.TemporaryDirectory() as scratch, tracing_side_cells(data):
        staged = Staged(undated, read_side_tables(data).values(), Path(scratch) / "staged", limit=roles.LOOKED_AT)
        outcomes.require_a_scale(staged, data)
        if sum(staged.sizes.values()) < roles.LOOKED_AT:
            outcomes.require_varied_ratings(staged, data)
        fields, left_out = choose_fields(staged, data)
    say("Fields, as they look now. Each run judges them again on its training rows; data.fields overrules it.")
    say("\n".join(f"  {name}: {' and '.join(choice.kind for choice in fields[name])}" for name in fields))
    for line in summary.kept_out(left_out):
        say(line)
    return fields


def _places(source: str, data: Data, inside: Path | None) -> tuple[dict[str, str], dict[Path, Path]]:
    """Each source's path in the project, and where each file is copied. A folder or a glob stays open to later files.

    `inside` is the project, if its `data/` holds the log already. What is there stays where it is.
    """
    found, paths, places = all_files(data), {}, dict[Path, Path]()
    for key, name in ({"all": source} | companions(data)).items():
        given, folder = Path(name).expanduser(), Path("data", "parts" if key == "all" else key)
        if inside and given.resolve().is_relative_to((inside / "data").resolve()):
            paths[key] = "data" / given.resolve().relative_to((inside / "data").resolve())
        elif given.is_file():
            place = Path("data", given.name)
            taken = place in places.values() or (inside and (inside / place).exists())
            paths[key] = places[given] = folder / given.name if taken else place
        else:
            parents = [file.absolute().parent for file in found[key]]
            root = given.absolute() if given.is_dir() else Path(os.path.commonpath(parents))
            paths[key] = folder
            places |= {file: folder / file.absolute().relative_to(root) for file in found[key]}
    return {key: path.as_posix() for key, path in paths.items()}, places


def adopt(folder: Path, data: Json, places: dict[Path, Path], models: list[str] | None) -> None:
    if models:
        pipeline = folder / "conf" / "pipeline.yaml"
        others = rf"(?m)^  (?!(?:{'|'.join(models)}):)(?=\w+: {{after)"
        pipeline.write_text(re.sub(others, "  # ", pipeline.read_text("utf-8")), "utf-8")
    for file, place in places.items():
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / place)
    text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True).replace("${", "\\${")
    (folder / "conf" / "data" / f"{data['name']}.yaml").write_text(text, "utf-8")
    main = folder / "conf" / "config.yaml"
    main.write_text(main.read_text("utf-8").replace("- data: sample", f"- data: '{data['name']}'"), "utf-8")
    added = subprocess.run([sys.executable, "-m", "dvc", "add", "-q", "data"], cwd=folder)
    require(added.returncode == 0, f"`dvc add data` failed in {folder}.")
    say(f"conf/data/{data['name']}.yaml:\n{text}")
    if (folder / data["path"]).is_file():
        say("To add later files, put them in data/ and make `path` a glob that takes them all.")
    elif (folder / data["path"]).is_dir():
        say(f"To add later files, put them in {data['path']}/.")
