"""Top items for raw user ids."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from crossfield.data.catalogue import Catalogue, Seen
from crossfield.data.features.encoder import Encoder
from crossfield.data.features.formulas import derive
from crossfield.data.features.numbers import unmistakable
from crossfield.data.history.feature import AFTER_ALL
from crossfield.data.reading import cells
from crossfield.data.reading.lookup import Lookup
from crossfield.data.reading.sources import from_frame, from_objects
from crossfield.data.reading.table import join_sides, require_columns
from crossfield.data.reading.times import TIME
from crossfield.errors import CrossfieldError, require
from crossfield.schema import Array, Batch, column_name
from crossfield.serving.pairs import best_pairs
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
    offered, pairs = _offered(candidates, catalogue, encoder)
    own = [name for name in catalogue.users.columns[1:] if name in offered.columns]  # given with the candidates
    if users is None and pairs:
        users = offered.select(user).unique(maintain_order=True)
    user_rows = _complete(users, catalogue.users, encoder)
    item_rows = catalogue.items
    if candidates is not None:
        distinct = offered.unique(item, keep="first", maintain_order=True)
        item_rows = _complete(distinct, catalogue.items, encoder).with_columns(distinct.select(own).get_columns())
    require(user_rows.height and item_rows.height, "There must be at least one user and one candidate.")
    _require_pair_columns(model, users, context or {}, own)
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
    if pairs:
        yield best_pairs(model, offered, user_rows, item_rows, exclusions, k)
        return
    sides = encode_sides(encoder, user_rows.drop(own), item_rows, unseen)
    if unseen.total():
        report_unseen(unseen)
    for block, scores in pair_scores(model.members, sides):
        best = best_items(ranking_scores(model, scores), excluded(exclusions, block), k)
        row, rank = np.nonzero(best >= 0)
        chosen = best[row, rank]
        names = {user: user_rows[user].gather(block[row]), "rank": rank + 1, item: item_rows[item].gather(chosen)}
        yield pl.DataFrame(names | model.outputs(np.stack([scores[m][row, chosen] for m in model.members], axis=1)))


def _offered(candidates: Any, catalogue: Catalogue, encoder: Encoder) -> tuple[pl.DataFrame, bool]:
    """The candidates as text, and whether each is for one user."""
    if candidates is None:
        return catalogue.items, False
    raw, wanted = _numbered(candidates, str(encoder.roles.item)), {*encoder.columns, *encoder.optional_columns}
    pairs = str(encoder.roles.user) in map(column_name, raw.columns)
    if not pairs:  # an item's own time is not that of the request
        wanted.discard(str(encoder.roles.time))
    return _as_text(raw, encoder, wanted).drop(cells.SOURCE, cells.LINE), pairs


def pair_columns_read(model: Predictor) -> list[str]:
    """The raw columns of a model that depend on both the user and the item."""
    fields = model.encoder.fields[: max(member.scorer.fields_read for member in model.members)]
    read = {name for field in fields for name in model.encoder.columns_of(field)}
    return [name for name in model.catalogue.pair_columns if name in read] if model.catalogue else []


def _require_pair_columns(model: Predictor, users: Any, context: dict[str, Any], with_candidates: list[str]) -> None:
    given = set(map(column_name, context))
    for name in with_candidates:
        require(name not in given, f"'{name}' is both in the candidates and in the context.")
    given |= {*with_candidates, *map(column_name, from_frame(users).columns if hasattr(users, "columns") else ())}
    if lacking := [name for name in pair_columns_read(model) if name not in given]:
        names, roles = ", ".join(f"'{name}'" for name in lacking), model.encoder.roles
        raise CrossfieldError(
            f"{model.name} needs {names} for each candidate: in the training rows, that depends on the item as well "
            f"as the user. Give candidates with the columns {', '.join([str(roles.user), str(roles.item), *lacking])} "
            f"for each pair, or without {roles.user} for each item; or set one value on purpose, as in "
            f"--context {lacking[0]}=VALUE; or train with it computed from other columns in data.derive."
        )


def encode_sides(
    encoder: Encoder, users: pl.DataFrame, items: pl.DataFrame, unseen: Counter[str] | None = None
) -> Sides:
    def encode(rows: pl.DataFrame, other: pl.DataFrame, source: str) -> Batch:
        filler = [
            pl.lit(other[name][0], other[name].dtype).alias(name) for name in other.columns if name not in rows.columns
        ]
        counts: Counter[str] = Counter()
        batch = encoder.encode(derive(cells.numbered(rows.with_columns(filler), source, 1), encoder.formulas), counts)
        if unseen is not None:
            for name in rows.columns:
                unseen[name] = counts[name]
        return batch

    def pairs(user: Array, item: Array) -> Batch:
        return encoder.encode(derive(cells.numbered(users[user].hstack(items[item]), "pair", 1), encoder.formulas))

    if TIME not in users.columns:  # the time of a user's latest row is for the calendar; history runs to its end
        users = users.with_columns(pl.lit(AFTER_ALL).alias(TIME))
    of_item = [{name in items.columns for name in encoder.columns_of(field)} for field in encoder.fields]
    from_item = np.array([sides == {True} for sides in of_item])
    # A field of history has no column, and a derived one may have some of each side.
    paired_from = next((n for n, sides in enumerate(of_item) if len(sides) != 1), len(encoder.fields))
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
    rows = known
    if asked is not None:
        given = _as_text(_numbered(asked, known.columns[0]), encoder, set(known.columns))
        rows = join_sides(given, [*encoder.sides.values(), known]).select(known.columns)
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
    typed = {name: dtype for name, dtype in raw.schema.items() if column_name(name) in encoder.decimal_marks}
    reals = pl.col(name for name, dtype in typed.items() if dtype.is_float())
    marked = pl.col(name for name, dtype in typed.items() if dtype == pl.String)  # numbers among Python objects
    spelled = [
        unmistakable(reals),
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
