"""Guesses the roles of a new file's columns, for `crossfield init --data`."""

import math
import re

import polars as pl

from crossfield.data.reading import cells, sources
from crossfield.schema import Json, column_name
from crossfield.settings.data import Format

# Most likely first. Underscores are left out, and a user or an item may end in "id".
_NAMES = {
    "label": "label click clicked isclick isclicked target y conversion converted purchase purchased bought liked",
    "rating": "rating stars rate score overall",
    "user": "user u customer visitor member reviewer account client person",
    "item": "item i movie product ad article song track book video listing content sku asin business creative",
    "time": "timestamp time ts datetime eventtime createdat date ratedat",
}


def guess_roles(source: str, form: Format, given: Json) -> Json:
    """The roles that `given` leaves open."""
    expected = [name + ending for names in _NAMES.values() for name in names.split() for ending in ("", "id", "_id")]
    first = next(sources.read(sources.find_files(source), form, expected), None)
    if first is None:
        return {}
    rows = cells.as_text(first)
    taken = {column_name(str(given[role])) for role in _NAMES if given.get(role)} | {cells.SOURCE, cells.LINE}
    free = {re.sub(r"[_.-]", "", name): name for name in rows.columns if name not in taken}
    roles: Json = {}
    for role, names in _NAMES.items():
        endings = ("", "id") if role in ("user", "item") else ("",)
        matches = [free[name + end] for name in names.split() for end in endings if name + end in free]
        if role == "time":  # a time of day is the last choice
            matches.sort(key=lambda name: rows[name].str.contains(r"^\d{1,6}$|^\d\d?:\d\d").all())
        if matches and not given.get(role):
            roles[role] = matches[0]
    if "label" in roles and "rating" not in roles and not given.get("rating") and rows[roles["label"]].n_unique() > 3:
        roles["rating"] = roles.pop("label")
    known = roles | {role: column_name(str(given[role])) for role in _NAMES if given.get(role)}
    if "label" in known and "rating" in roles and _describes(rows, roles["rating"], known.get("item")):
        del roles["rating"]
    if "rating" in roles and not ("label" in roles or given.get("label") or given.get("liked")):
        roles["liked"] = _liked(cells.ratings(rows, roles["rating"], given.get("decimal")))
    return roles


def _describes(rows: pl.DataFrame, name: str, item: str | None) -> bool:
    """Whether a column beside a label is more likely a feature, such as an item's mean stars, than a rating."""
    return name in ("score", "rate") or bool(
        item and item in rows and rows.n_unique([item, name]) == rows[item].n_unique()
    )


def _liked(ratings: pl.Series) -> float | None:
    """The top fifth of a usual scale: 4 of 5 stars, 8 of 10, 80 of 100."""
    top = math.ceil(ratings.to_numpy().max())
    return 1 if top == 1 else next((scale * 4 // 5 for scale in (5, 10, 20, 100) if scale * 0.8 < top <= scale), None)
