"""Top items for raw user ids."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from crossfield.data.catalogue import Catalogue, Seen
from crossfield.data.features.encoder import Encoder, Lookup
from crossfield.data.history.feature import AFTER_ALL
from crossfield.data.reading import cells
from crossfield.data.reading.sources import from_frame, from_objects
from crossfield.data.reading.table import join_sides, require_columns
from crossfield.data.reading.times import TIME
from crossfield.errors import CrossfieldError, require
from crossfield.schema import Array, Batch, column_name
from crossfield.serving.predictor import Predictor, report_unseen
from crossfield.serving.top_k import LeftOut, Sides, best_items, excluded, pair_scores, ranking_scores


def recommend(
    model: Predictor, users: Any, k: int, candidates: Any, context: dict[str, Any] | None, seen: Any, keep_seen: bool
) -> Iterator[pl.DataFrame]:
    catalogue, encoder = model.catalogue, model.encoder
    if catalogue is None:
        raise CrossfieldError("To recommend, a model must be trained with data.user and data.item.")
    require(k > 0, "k must be at least 1.")
    user, item = str(encoder.roles.user), str(encoder.roles.item)
    user_rows = _complete(users, catalogue.users, encoder)
    item_rows = _complete(candidates, catalogue.items, encoder).unique(item, keep="first", maintain_order=True)
    require(user_rows.height and item_rows.height, "There must be at least one user and one candidate.")
    timed = [str(encoder.roles.time)] if encoder.history and encoder.history.follows_time else []
    for name, value in (context or {}).items():
        settable = list(dict.fromkeys([*catalogue.users.columns[1:], *timed]))
        require(column_name(name) in settable, f"'{name}' is not context. This model takes: {settable or 'none'}.")
        setting = _as_text(cells.numbered(from_objects(name, [value]).to_frame(), "context", 1), encoder)
        user_rows = user_rows.with_columns(pl.lit(setting[0, column_name(name)], pl.String).alias(column_name(name)))

    if timed:
        user_rows = user_rows.with_columns(pl.Series(TIME, _asked_times(users, context or {}, user_rows, encoder)))

    find = Lookup(item_rows[item].fill_null(""))
    exclusions = []
    if not keep_seen:
        exclusions.append(LeftOut(catalogue.seen, catalogue.find_users(user_rows[user]), find(catalogue.items[item])))
    if seen is not None:
        exclusions.append(
            _seen_pairs(cells.numbered(from_frame(seen), "seen, row", 1), user_rows[user], find, user, item)
        )

    unseen: Counter[str] = Counter()
    sides = encode_sides(encoder, catalogue, user_rows, item_rows, unseen)
    if unseen.total():
        report_unseen(unseen)
    for block, scores in pair_scores(model.members, sides):
        best = best_items(ranking_scores(model, scores), excluded(exclusions, block), k)
        row, rank = np.nonzero(best >= 0)
        chosen = best[row, rank]
        names = {user: user_rows[user].gather(block[row]), "rank": rank + 1, item: item_rows[item].gather(chosen)}
        yield pl.DataFrame(names | model.outputs(np.stack([scores[m][row, chosen] for m in model.members], axis=1)))


def encode_sides(
    encoder: Encoder, catalogue: Catalogue, users: pl.DataFrame, items: pl.DataFrame, unseen: Counter[str] | None = None
) -> Sides:
    def encode(rows: pl.DataFrame, other: pl.DataFrame, source: str) -> Batch:
        filler = [
            pl.lit(other[name][0], other[name].dtype).alias(name) for name in other.columns if name not in rows.columns
        ]
        counts: Counter[str] = Counter()
        batch = encoder.encode(cells.numbered(rows.with_columns(filler), source, 1), counts)
        if unseen is not None:
            for name in rows.columns:
                unseen[name] = counts[name]
        return batch

    def pairs(user: Array, item: Array) -> Batch:
        return encoder.encode(cells.numbered(users[user].hstack(items[item]), "pair", 1))

    if TIME not in users.columns:  # the time of a user's latest row is for the calendar; history runs to its end
        users = users.with_columns(pl.lit(AFTER_ALL).alias(TIME))
    from_item = np.array([field.name in catalogue.items.columns for field in encoder.fields])
    paired_from = next((n for n, field in enumerate(encoder.fields) if field.history), len(encoder.fields))
    return Sides(encode(users, items, "user"), encode(items, users, "candidate"), from_item, paired_from, pairs)


def _asked_times(users: Any, context: dict[str, Any], user_rows: pl.DataFrame, encoder: Encoder) -> Array:
    """Each user's time in the context or in the frame of users, or else after all events."""
    time, rows = str(encoder.roles.time), user_rows.select(pl.first())
    if time in map(column_name, context):
        rows = user_rows
    elif hasattr(users, "columns"):
        rows = from_frame(users)
    return encoder.queries(cells.as_text(cells.numbered(rows, "user", 1), {time}), []).time


def _complete(asked: Any, known: pl.DataFrame, encoder: Encoder) -> pl.DataFrame:
    """The rows asked for. A column that they lack comes from a side table, or else from the latest training row."""
    if asked is None:
        return known
    key = known.columns[0]
    if not hasattr(asked, "columns"):
        asked = from_objects(key, [asked] if np.isscalar(asked) else list(asked)).to_frame()
    raw = cells.numbered(from_frame(asked), "row", 1)
    require_columns(raw, {key: "the ids to use"})
    rows = join_sides(_as_text(raw, encoder, set(known.columns)), [*encoder.sides.values(), known]).select(
        known.columns
    )
    if (time := encoder.roles.time) in known.columns:  # a new user has no latest row
        rows = rows.with_columns(pl.col(str(time)).fill_null(pl.lit(known[str(time)][-1])))
    return rows


def _as_text(raw: pl.DataFrame, encoder: Encoder, wanted: set[str] | None = None) -> pl.DataFrame:
    """A real number such as 1.234 gets a fourth decimal, so that no decimal mark can take it for a thousand."""
    numeric = {field.name for field in encoder.fields if field.kind == "numeric"}
    typed = {name: dtype for name, dtype in raw.schema.items() if column_name(name) in numeric}
    reals = pl.col(name for name, dtype in typed.items() if dtype.is_float())
    marked = pl.col(name for name, dtype in typed.items() if dtype == pl.String)  # numbers among Python objects
    spelled = [
        reals.fill_nan(None).cast(pl.String).str.replace(r"(\.\d{3})$", "${1}0"),
        marked.str.replace(f"{cells.NUMBER_MARK}$", "0"),
    ]
    return cells.as_text(raw.with_columns(spelled), wanted)


def _seen_pairs(raw: pl.DataFrame, asked: pl.Series, find_candidates: Lookup, user: str, item: str) -> LeftOut:
    require_columns(raw, dict.fromkeys((user, item), "seen pairs need it"))
    pairs = cells.as_text(raw, {user, item}).fill_null("")
    users, items = pairs[user].unique(), pairs[item].unique()
    find_users = Lookup(users)
    seen = Seen.from_pairs(find_users(pairs[user]), Lookup(items)(pairs[item]), len(users))
    return LeftOut(seen, find_users(asked), find_candidates(items))
