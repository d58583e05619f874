"""Guesses the roles of a new file's columns, for `crossfield init --data`."""

import math
import re

import numpy as np
import polars as pl

from crossfield.data.features import kinds, stamps
from crossfield.data.features.infer import owner_of
from crossfield.data.outcomes import stray_rating
from crossfield.data.reading import cells, sources, targets
from crossfield.errors import CrossfieldError, require
from crossfield.schema import Array, Json, column_name
from crossfield.settings.data import Format

LOOKED_AT = 1_000_000  # rows
_CELLS_OF_A_CHUNK = 200_000
# Values cannot tell a user from an item, or which flag is to be predicted. Most likely first, without underscores.
_EVENTS = "click clicks clicked conversion conversions converted purchase purchased bought"
_NAMES = {
    "label": f"label {_EVENTS} target y liked",
    "rating": "rating stars overall rate score",
    "user": "user u customer visitor member reviewer account client person household listener player",
    "item": "item i movie product ad article song track book video listing content sku asin business creative "
    "artist album game anime",
    "time": "timestamp ts datetime eventtime createdat ratedat date time",
}
_AFFIXES = {"label": ("(is|has|was|did)?", ""), "user": ("", "(id)?"), "item": ("", "(id)?")}
_VAGUE = ("score", "rate")  # as often a feature as a rating
_COUNTS = r"(num|n|total)?(weight|count|quantity|qty|hour|(play|listen|view|click|purchase)(s|count))s?(played)?"
_KINDS_OF_EVENT = r"(event|action|behaviou?r|interaction|type)(type|name)?"
_NOT_CHOSEN = r"(?i)impr|shown|served|expos|display|skip|dislike"
_OTHER_DATES = r"birth|dob|sign_?up|regist|join|release|launch|expir"


def guess_roles(source: str, form: Format, given: Json) -> Json:
    """The roles that the user's settings leave open. Stops with a question if it cannot tell what to predict."""
    rows = _glance(source, form, given)
    roles = _given_roles(given)

    def free() -> list[str]:
        return [name for name in rows.columns if name not in (cells.SOURCE, cells.LINE, *roles.values())]

    for role in ("user", "item", "label", "rating"):
        named = _named(role, free())
        if role == "label":  # a flag before a count
            named.sort(key=lambda name: not _is_flag(rows[name]))
        if named and role not in given:
            roles[role] = named[0]
    _drop_false_outcomes(rows, roles, given)
    _correct_outcome(rows, roles, given)
    flags = [name for name in free() if _is_flag(rows[name]) and rows[name].n_unique() == 2]
    vague = "rating" not in given and roles.get("rating") in _VAGUE and flags
    ranks = "label" not in roles and "rating" not in roles
    if ranks:
        _guess_ranking_roles(source, rows, roles, free(), flags, given)
    elif "label" not in roles and vague:
        raise CrossfieldError(_what_to_predict(source, rows, flags, roles.get("rating")))
    if "time" not in given and (time := _event_time(rows, free(), [roles.get("user"), roles.get("item")])):
        roles["time"] = time
    guessed: Json = {role: roles[role] for role in (*_NAMES, "weight") if role in roles and role not in given}
    if not ranks and "label" not in roles and "liked" not in given and roles["rating"] in rows.columns:
        ratings = cells.ratings(rows, roles["rating"], given.get("decimal"))
        unrated = pl.Series(_listed(given, "unrated"), dtype=pl.Float32, strict=False)
        guessed["liked"] = _liked(ratings.filter(~ratings.is_in(unrated.implode())))
    return guessed


def _given_roles(given: Json) -> dict[str, str]:
    return {role: column_name(str(given[role])) for role in (*_NAMES, "weight") if given.get(role)}


def _listed(given: Json, key: str) -> list[object]:
    return value if isinstance(value := given.get(key), list) else [] if value is None else [value]


def _glance(source: str, form: Format, given: Json) -> pl.DataFrame:
    """Rows from all through the start of a source, in order: the first chunk of a sorted file would mislead."""
    expected = [name + ending for names in _NAMES.values() for name in names.split() for ending in ("", "id", "_id")]
    expected += _given_roles(given).values()
    ignored = {column_name(str(name)) for name in _listed(given, "ignore")}
    pieces, seen = [], 0
    for raw in sources.read(sources.find_files(source, given.get("file")), form, expected):
        step = raw.height * raw.width // _CELLS_OF_A_CHUNK + 1
        some = raw.filter(pl.int_range(pl.len()).hash() % step == 0)
        pieces.append(cells.as_text(some, set(map(column_name, raw.columns)) - ignored))
        if (seen := seen + raw.height) >= LOOKED_AT:
            break
    require(pieces, f"{source} has no rows.")
    return pl.concat(pieces, how="diagonal", rechunk=True)


def _named(role: str, columns: list[str]) -> list[str]:
    """The columns that are named like a role, the likeliest first."""
    before, after = _AFFIXES.get(role, ("", ""))
    return [name for word in _NAMES[role].split() for name in _matching(before + word + after, columns)]


def _is_flag(column: pl.Series) -> bool:
    return cells.signed_labels(column.drop_nulls().unique()).null_count() == 0 and column.count() > 0


def _drop_false_outcomes(rows: pl.DataFrame, roles: dict[str, str], given: Json) -> None:
    """Takes back a label or a rating whose values show a log of positive events: they never vary, or count plays."""
    for role in ("label", "rating"):
        if role in given or not {role, "user", "item"} <= set(roles):
            continue
        column = rows[roles[role]]
        if column.n_unique() == 1 and cells.signed_labels(column[:1]).fill_null(1).item() == 1:
            del roles[role]
        elif (values := _as_weights(column, given)) is not None and (values % 1 == 0).all() and values.min() >= 1:
            top, median = values.max(), np.median(values)
            long_tail = top > max(100, 20 * median) or (top > 10 and median == 1)
            if role == "label":
                is_count = long_tail or roles[role] in _EVENTS.split()
            else:
                is_count = long_tail and "label" not in roles
            if is_count:
                roles.setdefault("weight", roles.pop(role))


def _as_weights(column: pl.Series, given: Json) -> Array | None:
    values = kinds.as_numbers(column, given.get("decimal"))
    if values is None or values.n_unique() <= 1:
        return None
    return values.to_numpy() if (values.is_finite() & (values >= 0)).fill_null(False).all() else None


def _guess_ranking_roles(
    source: str, rows: pl.DataFrame, roles: dict[str, str], free: list[str], flags: list[str], given: Json
) -> None:
    """For a log with no outcome: finds any counts, and stops if its rows may not all be positive events."""
    ids = [name for name in free if name.endswith("id") and 1 < rows[name].n_unique() < 0.9 * rows.height]
    if len(absent := {"user", "item"} - {*roles, *given}) == len(ids) == 1:
        roles[absent.pop()] = ids[0]
    keys = [roles.get("user"), roles.get("item")]
    of_events = [
        name for name in free if name not in keys and not owner_of(rows, name, [k for k in keys if k in rows.columns])
    ]
    flags = [name for name in flags if name in of_events]
    if not all(keys) or (flags and "label" not in given):
        raise CrossfieldError(_what_to_predict(source, rows, flags, None))
    for name in _matching(_KINDS_OF_EVENT, of_events):
        values = rows[name].drop_nulls().unique().sort()
        chosen = values.filter(~values.str.contains(_NOT_CHOSEN))
        advice = f"data.label={name} 'data.positive=[{','.join(chosen.head(10))}]'"
        require(
            len(chosen) == len(values) or "label" in given,
            f"'{name}' has events that no user chose. Say which count, as in {advice}; or data.label=null for all.",
        )
    counts = [
        name for name in _matching(_COUNTS, of_events) if name != "hour" and _as_weights(rows[name], given) is not None
    ]
    if counts and "weight" not in given:
        roles.setdefault("weight", counts[0])


def _matching(pattern: str, columns: list[str]) -> list[str]:
    return [name for name in columns if re.fullmatch(pattern, re.sub(r"[_.-]", "", name))]


def _correct_outcome(rows: pl.DataFrame, roles: dict[str, str], given: Json) -> None:
    """Corrects the label and the rating that names suggest, where the values say otherwise."""
    label = roles.get("label")
    if label and "label" not in given and not _is_flag(rows[label]):
        if "rating" in roles:
            del roles["label"]
        elif label in _EVENTS.split():
            targets.refuse_counts(rows, label)
        elif rows[label].n_unique() > 3 and "rating" not in given:
            roles["rating"] = roles.pop("label")
    if "label" in roles and "rating" in roles and "rating" not in given:
        # Beside a label, a rating must be one on every row, and not a feature such as an item's mean stars.
        name, item = roles["rating"], roles.get("item")
        values = kinds.as_numbers(rows[name], given.get("decimal"))
        partial = values is None or values.has_nulls() or stray_rating(values.unique().sort().to_numpy()) is not None
        if partial or name in _VAGUE or (item in rows.columns and owner_of(rows, name, [item])):
            del roles["rating"]


def _what_to_predict(source: str, rows: pl.DataFrame, flags: list[str], rating: str | None) -> str:
    columns = [name for name in rows.columns if name not in (cells.SOURCE, cells.LINE)]
    count = "1 column" if len(columns) == 1 else f"{len(columns)} columns"
    found = f"Found {count} in {source}: {', '.join(map(repr, columns[:30]))}."
    if len(columns) == 1:
        return f"{found} Set the separator, as in \"data.format.separator='~'\"."
    if flags:
        choices = [*(f"data.label={name}" for name in flags[:5]), f"data.rating={rating or 'COLUMN'}"]
        return f"{found} Say after the file which to predict: {' or '.join(choices)}; or data.label=null to rank items."
    return (
        f"{found} None looks like a label or a rating. If one is, name it after the file, as in data.label=COLUMN or "
        "data.rating=COLUMN. For positive events alone, name data.user=COLUMN and data.item=COLUMN to rank items."
    )


def _event_time(rows: pl.DataFrame, columns: list[str], keys: list[str | None]) -> str | None:
    """The column that says when each row happened, and not when its user signed up or its click came."""
    named = _named("time", columns)
    candidates = {}
    for name in columns:
        times = stamps.as_times(rows[name])
        if times is None or times.null_count() > 0.01 * len(times) or times.n_unique() == 1:
            continue
        owner = owner_of(rows, name, [key for key in keys if key in rows.columns])
        in_order = times.is_sorted() or times.is_sorted(descending=True)
        # One time for each user may be that of a single sitting, if it is named as the time.
        if (name in named and owner == keys[0]) if owner else (in_order or not re.search(_OTHER_DATES, name)):
            complete, clock = not times.has_nulls(), stamps.has_clock(times)
            candidates[name] = (not owner, complete, in_order, clock, name in named, times.median())
    if candidates:
        return max(candidates, key=candidates.__getitem__)
    # What is named as the time may count from a start of its own, or need data.time_format, which reading will say.
    for name in named:
        numbers = kinds.as_numbers(rows[name], None)
        if numbers is None:
            likely = stamps.as_times(rows[name]) is None and rows[name].str.contains(r"\d{4}").all()
        else:  # a duration rises and falls
            likely = not name.startswith("time") or name.startswith("timestamp") or numbers.is_sorted()
        if likely and not rows[name].has_nulls() and rows[name].n_unique() > 1:
            return name
    return None


def _liked(ratings: pl.Series) -> float | None:
    """The top fifth of the scale: 4 of 5 stars, 8 of 10, 80 of 100."""
    top = math.ceil(ratings.to_numpy().max(initial=0))
    if usual := next((scale for scale in (5, 10, 20, 100) if scale * 0.8 < top <= scale), None):
        return usual * 4 // 5
    return math.ceil(top * 0.8) if 1 <= top <= 7 else None
