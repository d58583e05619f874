"""Finds the class that a `_target_` names."""

import importlib
import sys
from pathlib import Path
from typing import TypeVar

import yaml

from crossfield.errors import CrossfieldError, SettingError
from crossfield.schema import flatten

T = TypeVar("T")

# Saved models and tuned configs name these classes. The last word finds one, so its file is free to move.
_BUILT_IN = {
    "LR": "models.lr",
    "FM": "models.fm",
    "FNN": "models.fnn",
    "PNN": "models.pnn",
    "DeepFM": "models.deepfm",
    "DCNv2": "models.dcnv2",
    "FinalMLP": "models.finalmlp",
    "DIN": "models.din",
    "MF": "models.mf",
    "GBDT": "models.gbdt",
    "BayesianFM": "models.fm_bayes",
    "IALS": "models.ials",
    "ItemWeights": "models.item_weights",
    "Popularity": "models.popularity",
    "OwnItems": "models.popularity",
    "ImplicitALS": "training.ials",
    "EASE": "training.ridge",
    "NextItems": "training.ridge",
    "Backprop": "training.backprop",
    "ALS": "training.als",
    "SGD": "training.sgd",
    "TimeSGD": "training.sgd",
    "Boosting": "training.boosting",
    "Gibbs": "training.gibbs.learner",
}


def is_ours(target: str) -> bool:
    return target.startswith("crossfield.")


def stored_name(target: str) -> str:
    name = target.rpartition(".")[2]
    return f"crossfield.{name}" if is_ours(target) and name in _BUILT_IN else target


def module_of(target: str) -> str:
    module, _, name = target.rpartition(".")
    return f"crossfield.{_BUILT_IN[name]}" if is_ours(target) and name in _BUILT_IN else module


def find_class(target: str, base: type[T], project: Path) -> type[T]:
    """A module outside crossfield is looked for in the project first. The caller decides whether it may be imported."""
    module, name, package = module_of(target), target.rpartition(".")[2], base.__module__.rpartition(".")[0]
    if not module or (is_ours(target) and not module.startswith(package + ".")):
        raise SettingError(f"_target_: {target} is neither in {package} nor a class of your own, such as mine.MyNet.")
    if not is_ours(target) and str(project) not in sys.path:
        sys.path.insert(0, str(project))
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise CrossfieldError(f"Cannot import {target}: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise SettingError(f"_target_: {target} is not a {base.__module__}.{base.__name__}.")
    return found


def named_in_config(project: Path) -> set[str]:
    """Every `_target_` in the project's `conf/model/`."""
    named = set()
    for path in (project / "conf" / "model").rglob("*.yaml"):
        try:
            settings = flatten(dict(yaml.safe_load(path.read_bytes())))
        except (yaml.YAMLError, TypeError, ValueError):  # Hydra reports it, to whoever uses that file
            continue
        named |= {str(value) for key, value in settings.items() if key.endswith("_target_")}
    return named
