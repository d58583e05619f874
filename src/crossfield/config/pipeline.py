"""The settings of each DVC stage, resolved so that an edit reruns exactly the stages that it touches."""

import json
import os
import re
from datetime import date
from pathlib import Path
from typing import Any

import yaml

from crossfield.config import compose
from crossfield.data.reading.sources import find_beside
from crossfield.data.reading.table import all_files, unused_files
from crossfield.errors import require
from crossfield.schema import PARTS, Json, flatten
from crossfield.serving.folder import find_model, model_digest
from crossfield.settings.data import Data
from crossfield.settings.run import Run
from crossfield.system import files
from crossfield.system.code import code_digest, training_digest

FOLDER = Path("build/config")
_FOR_TRAINING = ("model", "fm", "fit", "trainer", "experiment", "metric", "lists")


def resolve() -> dict[str, Json]:
    """By file name: `prepare`, `tune`, `evaluate`, `show`, and one for each model."""
    changes = yaml.safe_load(Path("params.yaml").read_text("utf-8")) or {}
    unchanged = compose.plain(compose.load([]))
    listed = unchanged["pipeline"]["models"]
    shared = flatten({key: value for key, value in changes.items() if key == "fm" or key not in (*listed, "model")})
    require(not any(key.startswith("pipeline.models") for key in shared), "List the models in conf/pipeline.yaml.")
    require(isinstance(changes.get("model", {}), dict), "List the models in conf/pipeline.yaml.")
    base = compose.plain(compose.load(_overrides(shared))) if shared else unchanged
    if compose.project(base).champion.onnx:  # ONNX cannot carry a history
        shared = {key: value for key, value in shared.items() if not key.startswith("data.history.")}
        shared["data.history"] = False
        base = compose.plain(compose.load(_overrides(shared)))
    base_run = compose.to_run(base)
    pipeline, data, start = base["pipeline"], base_run.data, base_run.fit.start
    start_content = {"start": _start_digest(start)} if start else {}
    require(set(pipeline["tune"]) <= set(listed), "pipeline.tune names a model that is not in pipeline.models.")
    seeds = [base["seed"]] if pipeline["seeds"] is None else pipeline["seeds"]
    require(isinstance(seeds, list) and len(set(seeds)) == len(seeds) > 0, "pipeline.seeds must list different seeds.")

    _require_written_first(data)
    # DVC watches data/ itself; files elsewhere are watched through their digests.
    tracked = Path.cwd() / "data"
    outside = [
        path for paths in all_files(data).values() for path in paths if not path.resolve().is_relative_to(tracked)
    ]
    project = compose.project(base).model_dump()
    stages: dict[str, Json] = {
        "prepare": {"data": base["data"], "files": files.digest(*map(files.file_digest, outside))},
        "tune": {"models": list(listed), "trials": pipeline["trials"], "sweeps": {}},
        "evaluate": {
            "models": list(listed),
            "code": code_digest("crossfield.experiment.champion", "crossfield.experiment.refit"),
        }
        | project,
        "show": project | {"unused": [os.path.relpath(path) for path in unused_files(data, tracked)]},
    }
    stages["prepare"]["code"] = code_digest("crossfield.data.prepare")
    del stages["evaluate"]["cache_gib"]
    stages["evaluate"]["champion"] = {key: project["champion"][key] for key in ("refit", "onnx")}
    for_all = flatten({"model": changes.get("model", {})})
    unused = set(for_all)
    for name, place in listed.items():
        known = flatten(compose.plain(compose.load([f"model={name}"]))) if for_all else {}
        own = {key: value for key, value in for_all.items() if key in known} | flatten({"model": changes.get(name, {})})
        unused -= set(own)
        overrides = [f"model={name}", *_overrides(shared | own)]
        composed = compose.plain(compose.load(overrides))
        run = compose.to_run(composed)
        stage: Json = {key: (composed | run.model_dump(include={"metric", "lists"}))[key] for key in _FOR_TRAINING}
        if run.lists:  # ranking models cannot continue, and the champion needs one
            stage["fit"] = stage["fit"] | {"start": None}
        stage |= {"seeds": seeds, "code": training_digest([run.model, run.fm], Path.cwd())} | start_content
        if name in pipeline["tune"]:
            stages["tune"]["sweeps"][name] = {"overrides": overrides, "settings": files.digest(stage | {"seeds": None})}
        elif not run.fm and stage["model"].get("dim", 0) is not None:
            stage["fm"] = None  # so that an edit to the FM leaves this model alone
        for section in ("model", "fm"):
            stage[section] = stage[section] and {key: value for key, value in stage[section].items() if key != "search"}
        stages[f"train_{name}"] = stage | {"after": place["after"]}
    require(not unused, f"No model has the setting {', '.join(sorted(unused))}.")
    return stages


def _start_digest(start: str) -> str:
    """Stands for the content of `fit.start`, which must be the same for every stage and for the same settings."""
    if re.match(r"(runs|models):/", start):
        require(
            re.fullmatch(r"runs:/.+|models:/[^@/]+/\d+/?", start),
            f"fit.start={start} can come to mean another model, which DVC would not notice. "
            "Name its version, as in models:/NAME/3.",
        )
        return start
    require(
        not Path(start).resolve().is_relative_to(FOLDER.parent.resolve()),
        f"fit.start={start} is an output of this pipeline, which would overwrite it. Copy it out of build/ first, "
        "or name a registered version, as in models:/NAME/3.",
    )
    return model_digest(find_model(Path(start)))


def _require_written_first(data: Data) -> None:
    """DVC orders stages by their deps alone, and would run one that writes the log after those that read it."""
    main = Path(data.path or data.train or "")
    inside = main / "*" if main.is_dir() else main
    companions = [find_beside(side.path, inside) for side in (data.users, data.items) if side.path]
    named = [data.path, *companions, *(getattr(data, part) for part in PARTS)]
    paths = [Path(re.split(r"[*?[]", source)[0]).resolve() for source in named if source]
    if not (outside := [path for path in paths if not path.is_relative_to(Path("data").resolve())]):
        return
    from dvc.repo import Repo

    with Repo() as repo:
        first = [Path(dep.fs_path) for dep in repo.stage.get_target("configure").deps]
        for out in repo.index.outs:
            written = Path(out.fs_path)
            if out.stage.cmd and any(_overlap(written, path) for path in outside):
                require(
                    any(_overlap(written, path) for path in first),
                    f"The stage '{out.stage.addressing}' writes {out}, which the data settings read. Add {out} to the "
                    "deps of `configure` in dvc.yaml, so that DVC runs that stage first.",
                )


def _overlap(one: Path, other: Path) -> bool:
    return one.is_relative_to(other) or other.is_relative_to(one)


def _overrides(changes: Json) -> list[str]:
    overrides = (f"{key}={_literal(value)}" for key, value in changes.items())
    return [f"++{override}" if override.startswith(compose.OPEN_SECTIONS) else override for override in overrides]


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_literal, value))}]"
    return compose.quoted(str(value)) if isinstance(value, str | date) else json.dumps(value)


def read(name: str) -> Json:
    return yaml.safe_load((FOLDER / f"{name}.yaml").read_text("utf-8"))


def runs(name: str) -> tuple[list[Run], str]:
    """A model's run for each seed, with any tuned settings, and the stage output that it starts from."""
    stage, tuned = read(f"train_{name}"), yaml.safe_load(Path(f"build/tuned/{name}.yaml").read_text("utf-8"))
    require("data" not in tuned, "The pipeline's models share their data, so its sweeps cannot vary data settings.")
    shared = {key: stage[key] | tuned[key] if key in tuned else stage[key] for key in _FOR_TRAINING}
    shared |= {"data": read("prepare")["data"], "model": shared["model"] | {"name": name}, "out": None}
    return [compose.to_run(shared | {"seed": seed}) for seed in stage["seeds"]], stage["after"]
