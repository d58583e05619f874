"""Scores every pair of some users and items, a block at a time, and keeps each user's best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from crossfield.data.catalogue import Seen
from crossfield.data.interactions import Interactions
from crossfield.kernels.threads import in_threads, match_torch_threads
from crossfield.kernels.top_k import empty_lists, select
from crossfield.models.ials import IALS
from crossfield.schema import Array
from crossfield.serving.member import Member
from crossfield.serving.predictor import Predictor
from crossfield.serving.rankers import catalogue_scores, user_blocks
from crossfield.serving.sides import Sides
from crossfield.tasks.ranking import RANKING

_ENCODED_PAIRS = 1 << 16
_SCORES_PER_TASK, _FACTORIZED_USERS = 1 << 19, 4096


@dataclass(frozen=True)
class LeftOut:
    """Pairs to leave out."""

    seen: Seen
    users: Array  # each ranked user's code in `seen`
    places: Array  # each of its item codes' position among the candidates, or -1


def excluded(exclusions: Sequence[LeftOut], block: Array) -> tuple[Array, Array]:
    """For a block of users: (position in the block, candidate) pairs."""
    rows, items = [np.empty(0, np.int32)], [np.empty(0, np.int32)]
    for own in exclusions:
        row, code = own.seen.pairs(own.users[block])
        place = own.places[code]
        rows.append(row[place >= 0])
        items.append(place[place >= 0])
    return np.concatenate(rows), np.concatenate(items)


def pair_scores(members: Sequence[Member], sides: Sides) -> Iterator[tuple[Array, dict[Member, Array]]]:
    """Each block of users, with each member's scores [users, items]."""
    match_torch_threads()
    paired = [member for member in members if member.scorer.fields_read > sides.paired_from]
    scorers = {m: m.scorer.against(sides.items, sides.from_item) for m in members if m not in paired}
    for block in user_blocks(len(sides.users), len(sides.items), len(members)):
        scores = {member: score(sides.users[block]) for member, score in scorers.items()}
        yield block, scores | _score_each_pair(paired, sides, block)


def _score_each_pair(members: list[Member], sides: Sides, block: Array) -> dict[Member, Array]:
    shape = len(block), len(sides.items)
    scores = {member: np.empty(shape, np.float32) for member in members}
    for start in range(0, shape[0] * shape[1] if members else 0, _ENCODED_PAIRS):
        user, item = np.divmod(np.arange(start, min(start + _ENCODED_PAIRS, shape[0] * shape[1])), shape[1])
        batch = sides.pairs(block[user], item)
        for member, own in scores.items():
            own[user, item] = member.scorer.score_batch(batch)
    return scores


def ranking_scores(model: Predictor, scores: dict[Member, Array]) -> Array:
    """Scores in the order of the model's first prediction."""
    weights = model.outputs[model.outputs.tasks[0]].weights
    terms = [(weight, scores[member]) for weight, member in zip(weights, model.members, strict=True) if weight]
    if len(terms) < 2:
        return terms[0][1] if terms else scores[model.members[0]]
    return np.sum([np.float32(weight) * own for weight, own in terms], axis=0)


def best_items(scores: Array, left_out: tuple[Array, Array], k: int) -> tuple[Array, Array]:
    """The items [users, k], padded with -1, and their scores. It overwrites the scores left out."""
    scores[left_out] = -np.inf
    (best, values), step = empty_lists(len(scores), min(k, scores.shape[1])), _SCORES_PER_TASK // scores.shape[1] + 1
    tasks = [slice(first, first + step) for first in range(0, len(scores), step)]
    in_threads(lambda some: select(scores[some], best[some], values[some]), tasks)
    return best, values


def catalogue_lists(
    model: Predictor, users: Array, events: Interactions, log: Interactions, exclusions: Sequence[LeftOut], k: int
) -> Iterator[tuple[Array, Array, Array]]:
    """`best_items` of `catalogue_scores`, after each block. A lone factorization never writes its scores out."""
    ranker, weights = model.members[0].scorer, model.outputs[RANKING].weights
    if not isinstance(ranker, IALS) or weights != [1]:
        for block, scores in catalogue_scores(model, users, events, log):
            yield block, *best_items(scores, excluded(exclusions, block), k)
        return
    for first in range(0, len(users), _FACTORIZED_USERS):
        block = np.arange(first, min(first + _FACTORIZED_USERS, len(users)))
        own, left_out = events[users[block]], Seen.from_pairs(*excluded(exclusions, block), len(block))
        best, values = ranker.best_items(own, left_out.starts, left_out.items, k)
        idle = np.flatnonzero(own.counts == 0)
        for some in user_blocks(len(idle), log.catalogue):
            rows = idle[some]
            best[rows], values[rows] = best_items(
                np.tile(log.recent_popularity, (len(rows), 1)), left_out.pairs(rows), k
            )
        yield block, best, values
