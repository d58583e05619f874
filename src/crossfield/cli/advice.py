"""What an upgrade tells the user: what now behaves differently, and what is left for them to do."""

import ast
import os
import pkgutil
from collections.abc import Iterator
from pathlib import Path

import yaml

from crossfield.cli.template import CONFIG, Texts
from crossfield.schema import Json, flatten
from crossfield.system import classes, code

SET_ASIDE = ".before-upgrade"
_MOST_NAMED = 8


def first_few(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def notes(folder: Path, before: Texts, after: Texts, base: Texts) -> Iterator[str]:
    if changed := list(_changed_defaults(before, after)):
        yield f"New defaults, where you had set nothing: {first_few(changed)}"
    then, now = (_settings(side["conf/pipeline.yaml"]).get("models") or {} for side in (before, after))
    if added := [name for name in now if name not in then]:
        yield f"`dvc repro` now also trains {', '.join(added)}; conf/pipeline.yaml lists the models."
    for path in sorted(folder.glob("conf/data/*.yaml")):
        name = path.relative_to(folder).as_posix()
        if name not in {*base, *after} and _settings(path.read_bytes()).get("fields"):
            yield (
                f"{name} keeps its `fields` and `ignore`. Listed fields skip the leak check: if they are the guesses "
                "of `init --data`, delete them, and each run judges the columns afresh."
            )
    if os.environ.get("MLFLOW_TRACKING_URI") or os.environ.get("MLFLOW_REGISTRY_URI"):
        config = flatten(_settings(after[CONFIG]))
        yield (
            f"In a shared store, models are now registered as {config.get('champion.project')}. To go on under the "
            f"old name, set champion.name to {config.get('experiment')} in {CONFIG}."
        )


def _settings(text: str | bytes) -> Json:
    try:
        return dict(yaml.safe_load(text))
    except (yaml.YAMLError, TypeError, ValueError):  # Hydra reports it, to whoever uses that file
        return {}


def _changed_defaults(before: Texts, after: Texts) -> Iterator[str]:
    for name in sorted(name for name in before if name in after and name.startswith("conf/")):
        then, now = (flatten(_settings(side[name])) for side in (before, after))
        for key, value in then.items():
            if now.get(key, value) != value and not key.endswith(("_target_", "defaults")):
                yield f"{key} in {name}"


def left_to_do(folder: Path) -> list[str]:
    """Judged from the folder as it stands, so each upgrade repeats it until it is done."""
    left = []
    for path in sorted(folder.glob(f"pipelines/*{SET_ASIDE}*")):
        left.append(
            f"pipelines/{path.name} is your edited script, which no longer runs. Carry your edits over to "
            f"{path.name.partition(SET_ASIDE)[0]}, then delete it."
        )
    for path in sorted([*folder.glob("*.py"), *folder.glob("pipelines/**/*.py")]):
        if gone := [name for name in _crossfield_imports(path) if not _exists(name)]:
            left.append(f"{path.relative_to(folder)} imports {', '.join(gone)}, which crossfield no longer has.")
    for target in sorted(classes.named_in_config(folder)):
        if classes.is_ours(target) and not code.source_file(classes.module_of(target), None):
            left.append(f"conf/model/ names {target}, which crossfield lacks. Move that class into the project.")
    return left


def _crossfield_imports(script: Path) -> list[str]:
    try:
        nodes = list(ast.walk(ast.parse(script.read_bytes())))
    except (SyntaxError, ValueError):  # it did not run before either
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and not node.level:
            names += [f"{node.module}.{alias.name}".removesuffix(".*") for alias in node.names]
    return [name for name in names if classes.is_ours(name)]


def _exists(name: str) -> bool:
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True
