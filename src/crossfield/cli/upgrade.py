"""`crossfield init --upgrade`: brings what `init` wrote up to date, and keeps what the user made of it."""

import shutil
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

import yaml
from ruamel.yaml.error import YAMLError

from crossfield.cli import advice, merge, template
from crossfield.cli.outdated import VERSION, version_of
from crossfield.cli.template import CONFIG, Texts
from crossfield.errors import CrossfieldError, require
from crossfield.system import files
from crossfield.system.console import say
from crossfield.system.workspace import TEMPLATE, Workspace

_PIPELINE = "conf/pipeline.yaml"


def upgrade(folder: Path) -> None:
    """Fails, once all else is done, if something is left that only the user can merge."""
    is_project = Workspace(folder, folder).is_project
    require(is_project, f"{folder} is not a crossfield project: it lacks dvc.yaml or {_PIPELINE}.")
    version, latest = version_of(folder), version_of(TEMPLATE)
    require(version <= latest, f"A later release of crossfield made {folder}; install that one.")
    left = []
    if version < latest:
        plan = Plan(folder, template.released(version), template.current())
        plan.write()
        say("\n".join([*plan.summary(), *advice.notes(folder, plan.mine, plan.after, plan.base)]))
        left = plan.left
    left += advice.left_to_do(folder)
    require(not left, "\n  ".join(["The project is upgraded, except for what only you can do:", *left]))
    say("Upgraded. Review and commit it, then run `dvc repro`." if version < latest else "The project is up to date.")


class Plan:
    """The project's files as they will be. Making it writes nothing, so a file that cannot be read stops it whole."""

    def __init__(self, folder: Path, base: Texts, new: Texts) -> None:
        self.folder, self.base, self.new = folder, base, new
        self.mine = {name: text for name in {*base, *new, template.PARAMS} if (text := self._read(name)) is not None}
        self.after = dict(self.mine)
        self.kept: list[str] = []  # the user's, where the template has something else
        self.left: list[str] = []  # for the user to do
        for name in sorted({*base, *new}):
            self._update(name)
        self._restore_needed()
        self.after[CONFIG] = template.with_project_name(self.after[CONFIG], folder)

    def _read(self, name: str) -> str | None:
        path = self.folder / name
        return path.read_text("utf-8", "surrogateescape") if path.exists() else None

    def _update(self, name: str) -> None:
        base, mine, new = (side.get(name) for side in (self.base, self.mine, self.new))
        if mine is not None and name in (CONFIG, _PIPELINE):
            self._require_yaml(name)
        if new in (base, mine) or (mine is None and base is not None):
            return
        if name == "data.dvc" and mine is not None and new is not None:
            self._require_yaml(name)
            self.after[name] = merge.tracked_data(mine, new)
        elif new is None and mine == base:
            del self.after[name]
        elif new is not None and (mine in (None, base) or name == VERSION):
            self.after[name] = new
        elif new is None or base is None or mine is None:
            self.kept.append(name)
        else:
            self.after[name] = self._merged(name, base, mine, new)

    def _merged(self, name: str, base: str, mine: str, new: str) -> str:
        """A file that both the user and the template changed."""
        if name.endswith("ignore"):
            return merge.lines(base, mine, new)
        if name.endswith(".py"):  # the pipeline has to run, and code cannot be merged
            spares = (f"{name}{advice.SET_ASIDE}{f'-{number}' if number > 1 else ''}" for number in count(1))
            spare = next(spare for spare in spares if self._read(spare) in (None, mine))
            if not (self.folder / spare).exists():
                self.after[spare] = mine
            return new
        if not name.endswith(".yaml"):
            self.kept.append(name)
            return mine
        self._require_yaml(name)
        merged = merge.by_key(base, mine, new)
        self.kept += [f"{key} in {name}" for key in merged.kept]
        self.left += [f"{name}: you set {key}, which crossfield no longer has." for key in merged.dropped]
        return _without_stranded_models(merged.text, mine) if name == _PIPELINE else merged.text

    def _require_yaml(self, name: str) -> None:
        try:
            fault = None if isinstance(merge.load(self.mine[name]), dict) else "it holds no keys"
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            fault = f"line {mark.line + 1} is not valid YAML" if mark else "it is not YAML in UTF-8"
        if fault:
            raise CrossfieldError(f"Cannot merge {self.folder / name}: {fault}. Nothing was changed; mend it first.")

    def _restore_needed(self) -> None:
        """Brings back the deleted files that a stage names, or that the pipeline's settings are composed from."""
        self.after.setdefault(template.PARAMS, template.NO_PARAMS)
        stages, pipeline = self.after["dvc.yaml"] + self.after.get("data.dvc", ""), merge.load(self.after[_PIPELINE])
        waiting = [CONFIG, *(name for name in self.new if name.startswith("pipelines/") and name in stages)]
        waiting += [f"conf/model/{name}.yaml" for name in pipeline.get("models") or ()]
        waiting += ["conf/hydra/sweeper/optuna.yaml"] if pipeline.get("tune") else []
        for name in waiting:
            if name in self.new:
                self.after.setdefault(name, self.new[name])
            if name.startswith("conf/") and (text := self.after.get(name) or self._read(name)):
                waiting += [other for other in _defaults(name, text) if other not in waiting]

    def write(self) -> None:
        """In an order that a kill cannot hurt: until the version is written, a second run finishes the work."""
        changed = [name for name in {*self.mine, *self.after} if self.mine.get(name) != self.after.get(name)]
        # Copies of the user's scripts go first. The scripts go late, since an old one asks for the upgrade.
        for name in sorted(changed, key=lambda n: (n == VERSION, n.endswith(".py"), advice.SET_ASIDE not in n, n)):
            path = self.folder / name
            if name not in self.after:
                path.unlink()
                continue
            with files.writing(path.resolve()) as partial:
                partial.write_text(self.after[name], "utf-8", "surrogateescape")
                if path.exists():
                    shutil.copymode(path, partial)

    def summary(self) -> list[str]:
        changed = [name for name in self.new if name != VERSION and self.after.get(name) != self.mine.get(name)]
        groups = {
            "Refreshed": [name for name in changed if name in self.mine and not self._has_edits(name)],
            "Merged with your edits": [name for name in changed if name in self.mine and self._has_edits(name)],
            "Added": [name for name in changed if name not in self.mine and name not in self.base],
            "Restored for the pipeline": [name for name in changed if name not in self.mine and name in self.base],
            "Removed": sorted(name for name in self.mine if name not in self.after),
        }
        lines = [f"{title}: {advice.first_few(names)}" for title, names in groups.items() if names]
        if self.kept:
            lines.append(f"Kept yours, where crossfield's now differs: {', '.join(self.kept)}")
        return lines

    def _has_edits(self, name: str) -> bool:
        return self.mine[name] != self.base.get(name) and self.after[name] != self.new[name]


def _without_stranded_models(merged: str, mine: str) -> str:
    """A model that is new to the pipeline cannot start from one that the user took out."""
    settings, listed = merge.load(merged), merge.load(mine).get("models") or {}
    models = settings.get("models") or {}
    for name in [name for name in models if name not in listed]:
        kind, _, start = models[name]["after"].partition("/")
        if kind == "models" and start not in models:
            del models[name]
            merged = merge.dump(settings, like=merged)
    return merged


def _defaults(name: str, text: str) -> list[str]:
    """The files in a config's Hydra defaults list."""
    try:
        entries: list[Any] = list(yaml.safe_load(text)["defaults"])
    except (yaml.YAMLError, TypeError, KeyError):  # it has none, or Hydra will say what is wrong
        return []
    found = []
    for entry in entries:
        group, option = next(iter(entry.items())) if isinstance(entry, dict) else (".", entry)
        path = PurePosixPath(group.split()[-1].partition("@")[0], f"{option}.yaml")
        found.append(f"conf{path}" if path.is_absolute() else str(PurePosixPath(name).parent / path))
    return found
