"""Scores every pair of some users and items, a block at a time, and keeps each user's best."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from numba import njit, prange

from crossfield.kernels.threads import match_torch_threads, parallel_kernels
from crossfield.models.base import Network
from crossfield.models.mf import MF
from crossfield.schema import Array
from crossfield.serving.member import Member, score_pairs
from crossfield.serving.model import Model

_BLOCK_PAIRS = 1 << 21  # stay in cache
_BLOCK_USERS, _MOST_PAIRS = 256, 1 << 25  # fewer users would not repay a pass over a large catalogue
_STRIDE = 64

Exclusions = Callable[[Array], tuple[Array, Array]]  # rows of `users` to (position among those rows, item) pairs


def top_k(
    model: Model, users: Array, items: Array, from_item: Array, k: int, excluded: Exclusions
) -> Iterator[tuple[Array, Array]]:
    """For each block of users, the best items [users, k], padded with -1, and their scores [users, k, members].

    `users` and `items` are rows of ids, and `from_item` marks the fields that a pair takes from its item.
    """
    match_torch_threads()
    line = model.outputs.click or model.outputs.rating
    assert line is not None
    size = max(_BLOCK_PAIRS // len(items), min(_BLOCK_USERS, _MOST_PAIRS // len(items) // len(model.members)), 1)
    scorers = [_pair_scorer(member, items, from_item, size) for member in model.members]
    for start in range(0, len(users), size):
        block = np.arange(start, min(start + size, len(users)))
        scores = [scorer(users[block]) for scorer in scorers]
        merit = scores[0] if len(scores) == 1 else np.tensordot(np.array(line.weights, np.float32), scores, axes=1)
        best = best_items(merit, excluded(block), k)
        yield best, np.stack([np.take_along_axis(member, best, axis=1) for member in scores], axis=2)


def _pair_scorer(member: Member, items: Array, from_item: Array, size: int) -> Callable[[Array], Array]:
    module = member.module
    if isinstance(module, Network):
        return lambda users: score_pairs(module.eval(), users, items, from_item)
    assert isinstance(module, MF)

    def extended(ids: Array, shift: float, order: list[int]) -> torch.Tensor:
        """[vector, bias, 1] against [vector, 1, bias], so that one product adds the biases too."""
        rows = torch.from_numpy(ids.astype(np.int64))
        ends = torch.stack([module.biases[rows] + shift, torch.ones(len(rows))], dim=1)
        return torch.cat([module.vectors[rows], ends[:, order]], dim=1)

    right, out = extended(items[:, 1], 0, [1, 0]).T.contiguous(), torch.empty(size, len(items))
    return lambda users: torch.mm(
        extended(users[:, 0], float(module.mean), [0, 1]), right, out=out[: len(users)]
    ).numpy()


def best_items(merit: Array, excluded: tuple[Array, Array], k: int) -> Array:
    """Overwrites the excluded pairs of `merit`. Of equal items, the earlier comes first."""
    merit[excluded] = -np.inf
    best = np.full((len(merit), min(k, merit.shape[1])), -1, np.int64)
    with parallel_kernels:
        _select(merit, best, np.full(best.shape, -np.inf, np.float32))
    return best


@njit(cache=True, parallel=True)
def _select(merit: Array, best: Array, values: Array) -> None:
    last = best.shape[1] - 1
    for user in prange(len(merit)):
        for start in range(0, merit.shape[1], _STRIDE):
            run, floor, better = merit[user, start : start + _STRIDE], values[user, last], False
            for n in range(len(run)):  # branch-free, so that it vectorises; most runs hold nothing better
                better |= run[n] > floor
            for n in range(len(run) if better else 0):
                if run[n] > values[user, last]:
                    place = last
                    while place > 0 and values[user, place - 1] < run[n]:
                        values[user, place], best[user, place] = values[user, place - 1], best[user, place - 1]
                        place -= 1
                    values[user, place], best[user, place] = run[n], start + n
