"""Scores from the models that rank by users' events."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import polars as pl

from crossfield.data.catalogue import Catalogue
from crossfield.data.interactions import Interactions
from crossfield.models.ranker import Ranker
from crossfield.schema import Array, Layout
from crossfield.serving.member import Member
from crossfield.system import classes
from crossfield.tasks.ranking import RANKING

if TYPE_CHECKING:
    from crossfield.serving.predictor import Predictor

UNKNOWN = np.float32(-1e9)  # the score of an item that the catalogue lacks
_BLOCK_PAIRS = 1 << 21  # stay in cache
_BLOCK_USERS, _MOST_PAIRS = 256, 1 << 25  # fewer users would not repay a pass over a large catalogue


def user_blocks(users: int, items: int, copies: int = 1) -> list[Array]:
    """For work that holds `copies` scores of each of a block's pairs."""
    size = max(_BLOCK_PAIRS // items, min(_BLOCK_USERS, _MOST_PAIRS // items // copies), 1)
    return [np.arange(start, min(start + size, users)) for start in range(0, users, size)]


def ranks_by_events(model: "Predictor") -> bool:
    return isinstance(model.members[0].scorer, Ranker)


def untrained(kind: type[Ranker], layout: Layout, **settings: Any) -> Member:
    return Member.of_class(
        kind, {"_target_": classes.stored_name(f"{kind.__module__}.{kind.__name__}")} | settings, layout
    )


def log_of(catalogue: Catalogue | None) -> Interactions:
    assert catalogue is not None and catalogue.interactions is not None
    return catalogue.interactions


def fill_scores(
    members: Sequence[Member], weights: Sequence[float], events: Interactions, log: Interactions, out: Array
) -> Array:
    """`out` is [users, items]. A user with no events gets what is popular now."""
    (first, weight), *others = ((cast(Ranker, m.scorer), w) for m, w in zip(members, weights, strict=True))
    first.write_scores(events, log, weight, out)
    for ranker, weight in others:
        ranker.add_scores(events, log, weight, out)
    if (idle := events.counts == 0).any():
        out[idle] = log.recent_popularity
    return out


def catalogue_scores(
    model: "Predictor", users: Array, events: Interactions, log: Interactions
) -> Iterator[tuple[Array, Array]]:
    """Each block of positions in `users`, with scores [users, items] that the next block overwrites.

    `users` are codes in `events`. `log` says what is popular.
    """
    blocks = user_blocks(len(users), log.catalogue)
    out = np.empty((len(blocks[0]) if blocks else 0, log.catalogue), np.float32)
    for block in blocks:
        yield (
            block,
            fill_scores(model.members, model.outputs[RANKING].weights, events[users[block]], log, out[: len(block)]),
        )


def scores_of_pairs(model: "Predictor", users: pl.Series, items: pl.Series) -> Array:
    assert model.catalogue is not None
    distinct, user = np.unique(model.catalogue.find_users(users), return_inverse=True)
    item, order, found = model.catalogue.find_items(items), user.argsort(), np.empty(len(user), np.float32)
    starts = np.searchsorted(user[order], np.arange(len(distinct) + 1))
    log = log_of(model.catalogue)
    for block, scores in catalogue_scores(model, distinct, log, log):
        rows = order[starts[block[0]] : starts[block[-1] + 1]]
        found[rows] = scores[user[rows] - block[0], item[rows]]
    return np.where(item < 0, UNKNOWN, found)
