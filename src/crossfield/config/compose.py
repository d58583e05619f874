"""Composes `conf/` with Hydra, and turns the result into checked settings."""

import difflib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from crossfield.errors import CrossfieldError, require
from crossfield.schema import PARTS, Json, flatten
from crossfield.settings import checking
from crossfield.settings.data import Data
from crossfield.settings.run import Lists, Project, Run
from crossfield.system import cache, files
from crossfield.system.workspace import TEMPLATE, Workspace

SAMPLE = "data/sample"
OPEN_SECTIONS = ("data.fields.", "data.derive.", "trainer.")  # these take keys that conf/ does not list
_NOT_FOR_A_RUN = ("hydra", "pipeline", "evaluation", "champion", "cache_gib", "trial")
_BARE_VALUE = re.compile(r"""('(?:\\.|[^'])*'|"(?:\\.|[^"])*")|[^'"\[\](){},]+""")


def folder() -> Path:
    workspace = Workspace.find()
    return (workspace.root if workspace.is_project else TEMPLATE) / "conf"


def extra_folders() -> list[Path]:
    """Outside a project, a `conf/` in the working folder adds to the package's, as a sweep's best settings do."""
    local = Workspace.find().root / "conf"
    return [local] if local.is_dir() and local != folder() else []


def quoted(text: str) -> str:
    """The text as one literal value of an override."""
    return "'" + text.replace("'", "\\'").replace("${", "\\${") + "'"


def with_quotes(override: str) -> str:
    """Hydra takes letters beyond ASCII only inside quotes."""
    key, equals, value = override.partition("=")
    require(key.isascii(), f"Hydra cannot take the key '{key}' as an override; set it in a file under conf/.")
    return key + equals + _BARE_VALUE.sub(lambda v: v[0] if v[1] or v[0].isascii() else quoted(v[0].strip()), value)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        message = str(error).split("Config search path")[0].split("\n    full_key")[0].strip()
        if mistyped := re.match(r"Could not override '([^']+)'", message):
            message = unknown_key(mistyped[1], plain(load([])))
        raise CrossfieldError(message) from None


def unknown_key(key: str, known: Json) -> str:
    if key.startswith(OPEN_SECTIONS):
        return f"To add the setting '{key}', write +{key}=..."
    close = difflib.get_close_matches(key, flatten(known), 1)
    return f"There is no setting '{key}' here." + (f" Did you mean '{close[0]}'?" if close and close[0] != key else "")


def load(overrides: Iterable[str]) -> DictConfig:
    with plain_errors(), hydra.initialize_config_dir(str(folder()), version_base="1.3"):
        search = [f"hydra.searchpath=[{quoted(f'file://{extra}')}]" for extra in extra_folders()]
        return hydra.compose("config", [*map(with_quotes, overrides), *search])


def plain(config: DictConfig) -> Json:
    with plain_errors():
        return {str(key): _resolved(config[key]) for key in config if key != "hydra"}


def _resolved(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def project(config: Json | None = None) -> Project:
    """From this config, or else from conf/ as it stands."""
    config = config or plain(load([]))
    return checking.parse(Project, {key: config[key] for key in Project.model_fields if key in config})


def to_run(config: Json) -> Run:
    values = {key: value for key, value in config.items() if key not in _NOT_FOR_A_RUN}
    model = {key: value for key, value in values["model"].items() if key != "search"}
    require(model.get("init", "random") in ("fm", "random"), "model.init must be fm or random.")
    require("name" in model, "model.name is missing.")
    fm = None
    if "init" in model and model["dim"] is None:
        model["dim"] = values["fm"]["dim"]
    if start := values["fit"].get("start"):
        values["fit"] = values["fit"] | {"start": _locate_start(str(start))}
    elif model.get("init") == "fm":
        fm = {key: value for key, value in values["fm"].items() if key != "search"} | {"dim": model["dim"]}
    values |= {"model": model, "fm": fm, "data": to_data(values["data"]), "workspace": Workspace.find()}
    if "evaluation" in config:
        options, data = project(config).evaluation, values["data"]
        ranks = model.get("task") == "ranking" or not data.has_outcome
        values |= {
            "metric": options.metric,
            "lists": options.model_dump(include=set(Lists.model_fields)) if ranks else None,
        }
    return checking.parse(Run, values)


def to_data(data: Json) -> Data:
    sources = {key: _locate(str(data[key])) for key in ("path", *PARTS) if data.get(key)}
    return checking.parse(Data, data | sources, "data.")


def _locate_start(source: str) -> str:
    """A model that git does not track is missing from the copy that `dvc exp run --temp` works in."""
    workspace = Workspace.find()
    places = (folder / Path(source).expanduser() for folder in (Path(), workspace.root, workspace.home))
    return next((str(place) for place in places if place.exists()), source)


def _locate(source: str) -> str:
    """A source that is not in the working folder may be in the project's; the sample can always be made."""
    if files.is_in(Path(), source):
        return source
    workspace = Workspace.find()
    if files.is_in(workspace.root, source):
        return str(workspace.root / source)
    if source != SAMPLE:
        return source
    from crossfield.data.sample import write_sample

    def write(folder: Path) -> None:
        with files.publishing(folder) as partial:
            write_sample(partial)

    return str(cache.made(workspace, "sample", "movielens", write))


def run_settings(overrides: Iterable[str]) -> Run:
    return to_run(plain(load(overrides)))
