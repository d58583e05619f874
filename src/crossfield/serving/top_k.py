"""Scores every pair of some users and items, a block at a time, and keeps each user's best."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from crossfield.data.catalogue import Seen
from crossfield.kernels.threads import in_threads, match_torch_threads
from crossfield.schema import Array
from crossfield.serving.member import Member
from crossfield.serving.predictor import Predictor
from crossfield.serving.rankers import user_blocks
from crossfield.serving.sides import Sides

_ENCODED_PAIRS = 1 << 16
_STRIDE, _SCORES_PER_TASK = 64, 1 << 19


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


def best_items(scores: Array, left_out: tuple[Array, Array], k: int) -> Array:
    """[users, k], padded with -1. Of equal items, the earlier comes first. It overwrites the scores left out."""
    scores[left_out] = -np.inf
    best = np.full((len(scores), min(k, scores.shape[1])), -1, np.int64)
    values, step = np.full(best.shape, -np.inf, np.float32), _SCORES_PER_TASK // scores.shape[1] + 1
    in_threads(
        lambda n: _select(scores[n : n + step], best[n : n + step], values[n : n + step]), range(0, len(scores), step)
    )
    return best


@njit(cache=True, nogil=True)
def _select(scores: Array, best: Array, values: Array) -> None:
    last = best.shape[1] - 1
    for user in range(len(scores)):
        for start in range(0, scores.shape[1], _STRIDE):
            run, floor, better = scores[user, start : start + _STRIDE], values[user, last], False
            for n in range(len(run)):  # branch-free, so that it vectorises; most runs hold nothing better
                better |= run[n] > floor
            for n in range(len(run) if better else 0):
                if run[n] > values[user, last]:
                    place = last
                    while place > 0 and values[user, place - 1] < run[n]:
                        values[user, place], best[user, place] = values[user, place - 1], best[user, place - 1]
                        place -= 1
                    values[user, place], best[user, place] = run[n], start + n
