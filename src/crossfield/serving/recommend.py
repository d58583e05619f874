"""Top items for raw user ids: from what is asked for to rows of users and of items."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from crossfield.data.catalogue import Catalogue, Seen
from crossfield.data.features.encoder import Encoder
from crossfield.data.features.numbers import unmistakable
from crossfield.data.history.feature import AFTER_ALL
from crossfield.data.reading import cells
from crossfield.data.reading.lookup import Lookup
from crossfield.data.reading.sources import from_frame, from_objects
from crossfield.data.reading.table import join_sides, require_columns
from crossfield.data.reading.times import TIME
from crossfield.errors import CrossfieldError, require
from crossfield.schema import Array, column_name
from crossfield.serving.lists import Request
from crossfield.serving.predictor import Predictor
from crossfield.serving.rankers import ranks_by_events
from crossfield.serving.sides import pair_columns_read
from crossfield.serving.top_k import LeftOut
from crossfield.system.console import say


def recommend(
    model: Predictor,
    users: Any,
    k: int,
    candidates: Any,
    context: dict[str, Any],
    seen: Any,
    keep_seen: bool | None,
    by_prediction: bool,
) -> Iterator[pl.DataFrame]:
    catalogue, encoder = model.catalogue, model.encoder
    if catalogue is None:
        raise CrossfieldError("To recommend, a model must be trained with data.user and data.item.")
    require(k > 0, "k must be at least 1.")
    user, item = str(encoder.roles.user), str(encoder.roles.item)
    offered, pairs = _offered(candidates, catalogue, encoder)
    own = [name for name in catalogue.users.columns[1:] if name in offered.columns]  # given with the candidates
    if users is None and pairs:
        users = offered.select(user).unique(maintain_order=True)
    asked = (
        catalogue.users if users is None else _as_text(_numbered(users, user), encoder, set(catalogue.users.columns))
    )
    user_rows = _with_context(_complete(asked, catalogue.users, encoder), users, context, encoder)
    item_rows, places = catalogue.items, np.arange(catalogue.items.height)
    if candidates is not None:
        distinct = (
            offered if offered[item].n_unique() == offered.height else offered.filter(offered[item].is_first_distinct())
        )
        item_rows = _complete(distinct, catalogue.items, encoder).hstack([distinct[name] for name in own])
        codes, places = catalogue.find_items(item_rows[item]), np.full(len(places), -1)
        places[codes[codes >= 0]] = np.flatnonzero(codes >= 0)
    require(user_rows.height and item_rows.height, "There must be at least one user and one candidate.")

    ranker = model if ranks_by_events(model) else None if by_prediction else model.ranker
    if lacking := _lacking_columns(model, users, context, own):
        require(ranker, lacking)
        say(f"The lists come without predictions. {lacking}")
    exclusions = []
    if not (((ranker and ranker.catalogue) or catalogue).repeats if keep_seen is None else keep_seen):
        exclusions.append(LeftOut(catalogue.seen, catalogue.find_users(user_rows[user]), places))
    if seen is not None:
        listed = cells.numbered(from_frame(seen), "seen, row", 1)
        exclusions.append(_seen_pairs(listed, user_rows[user], Lookup(item_rows[item].fill_null("")), user, item))
    predicting = None if lacking or ranker is model else model
    request = Request(predicting, ranker, user_rows.drop(own) if own else user_rows, item_rows, exclusions, k)
    return iter([request.among_own(offered.drop(cells.SOURCE, cells.LINE))]) if pairs else request.among_all()


def _with_context(user_rows: pl.DataFrame, users: Any, context: dict[str, Any], encoder: Encoder) -> pl.DataFrame:
    timed = [str(encoder.roles.time)] if encoder.history and encoder.history.follows_time else []
    settable = list(dict.fromkeys([*user_rows.columns[1:], *timed]))
    for name, value in context.items():
        require(column_name(name) in settable, f"'{name}' is not context. This model takes: {settable or 'none'}.")
        setting = _as_text(cells.numbered(from_objects(name, [value]).to_frame(), "context", 1), encoder)
        user_rows = user_rows.with_columns(pl.lit(setting[0, column_name(name)], pl.String).alias(column_name(name)))
    if timed:
        user_rows = user_rows.hstack([pl.Series(TIME, _asked_times(users, context, user_rows, encoder))])
    return user_rows


def _offered(candidates: Any, catalogue: Catalogue, encoder: Encoder) -> tuple[pl.DataFrame, bool]:
    """The candidates as text, and whether each is for one user."""
    if candidates is None:
        return catalogue.items, False
    raw, wanted = _numbered(candidates, str(encoder.roles.item)), {*encoder.columns, *encoder.optional_columns}
    pairs = str(encoder.roles.user) in map(column_name, raw.columns)
    if not pairs:  # an item's own time is not that of the request
        wanted.discard(str(encoder.roles.time))
    return _as_text(raw, encoder, wanted), pairs


def _lacking_columns(model: Predictor, users: Any, context: dict[str, Any], with_candidates: list[str]) -> str | None:
    """What to tell the user, if the model reads a column that nothing gives for each pair."""
    given = set(map(column_name, context))
    for name in with_candidates:
        require(name not in given, f"'{name}' is both in the candidates and in the context.")
    given |= {*with_candidates, *map(column_name, from_frame(users).columns if hasattr(users, "columns") else ())}
    if not (lacking := [name for name in pair_columns_read(model) if name not in given]):
        return None
    names, roles = ", ".join(f"'{name}'" for name in lacking), model.encoder.roles
    return (
        f"{model.name} needs {names} for each candidate: in the training rows, that depends on the item as well "
        f"as the user. Give candidates with the columns {', '.join([str(roles.user), str(roles.item), *lacking])} "
        f"for each pair, or without {roles.user} for each item; or set one value on purpose, as in "
        f"--context {lacking[0]}=VALUE; or train with it computed from other columns in data.derive."
    )


def _asked_times(users: Any, context: dict[str, Any], user_rows: pl.DataFrame, encoder: Encoder) -> Array:
    """Each user's time in the context or in the frame of users, or else after all events."""
    time = str(encoder.roles.time)
    if time in map(column_name, context):
        rows = user_rows
    elif hasattr(users, "columns"):
        rows = from_frame(users)
    else:
        return np.full(user_rows.height, AFTER_ALL)
    return encoder.queries(cells.as_text(cells.numbered(rows, "user", 1), {time}), []).time


def _complete(given: pl.DataFrame, known: pl.DataFrame, encoder: Encoder) -> pl.DataFrame:
    """A column that the given rows lack comes from a side table, or else from the latest training row."""
    rows = join_sides(given, [*encoder.sides.values(), known])
    rows = pl.DataFrame([rows[name] for name in known.columns])
    if (time := str(encoder.roles.time)) in known.columns:  # a new user has no latest row
        rows = rows.with_columns(pl.col(time).fill_null(pl.lit(known[time].drop_nulls()[-1])))
    return rows


def _numbered(asked: Any, key: str) -> pl.DataFrame:
    """From ids, or from a frame that has them."""
    if not hasattr(asked, "columns"):
        asked = from_objects(key, [asked] if np.isscalar(asked) else list(asked)).to_frame()
    raw = cells.numbered(from_frame(asked), "row", 1)
    require_columns(raw, {key: "the ids to use"})
    return raw


def _as_text(raw: pl.DataFrame, encoder: Encoder, wanted: set[str] | None = None) -> pl.DataFrame:
    """Real numbers are spelled so that no decimal mark can misread them."""
    if typed := {column.name: column.dtype for column in raw if column_name(column.name) in encoder.decimal_marks}:
        reals = pl.col(name for name, dtype in typed.items() if dtype.is_float())
        marked = pl.col(name for name, dtype in typed.items() if dtype == pl.String)  # numbers among Python objects
        raw = raw.with_columns(unmistakable(reals), marked.str.replace(f"{cells.NUMBER_MARK}$", "0"))
    return cells.as_text(raw, wanted)


def _seen_pairs(raw: pl.DataFrame, asked: pl.Series, find_candidates: Lookup, user: str, item: str) -> LeftOut:
    require_columns(raw, dict.fromkeys((user, item), "seen pairs need it"))
    pairs = cells.as_text(raw, {user, item}).fill_null("")
    users, items = pairs[user].unique(), pairs[item].unique()
    find_users = Lookup(users)
    seen = Seen.from_pairs(find_users(pairs[user]), Lookup(items)(pairs[item]), len(users))
    return LeftOut(seen, find_users(asked), find_candidates(items))
