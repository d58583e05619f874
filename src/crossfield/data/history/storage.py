"""A feature's files in a model folder."""

from dataclasses import fields
from pathlib import Path

from crossfield.data.history.feature import Feature
from crossfield.data.history.folds import Folds
from crossfield.data.history.past import Past
from crossfield.system.files import read_json, write_json

_STATE = ("events", "totals", "fitted")


def save_history(feature: Feature, folder: Path) -> None:
    settings = {own.name: getattr(feature, own.name) for own in fields(feature) if own.name not in _STATE}  # type: ignore[arg-type]
    write_json(folder / "history.json", {"follows_time": feature.follows_time, "settings": settings})
    feature.save(folder)


def load_history(folder: Path) -> Feature | None:
    if not (folder / "history.json").exists():
        return None
    saved = read_json(folder / "history.json")
    settings = saved["settings"] | {"keys": list(map(tuple, saved["settings"]["keys"]))}
    if saved["follows_time"]:
        return Past(**settings, events=Past.load_events(folder))
    return Folds(**settings, totals=Folds.load_totals(folder))
