"""The compiled loops of SGD."""

import numpy as np
from numba import njit, uint32, uint64

from crossfield.kernels.lanes import load, prefetch, store, total
from crossfield.schema import Array

_AHEAD = 12  # ratings between asking for a row and needing it


@njit(cache=True, nogil=True, fastmath={"contract"})
def visit(
    ratings: Array,
    vectors: Array,
    biases: Array,
    keeps: Array,
    lr: np.float32,
    bias_lr: np.float32,
    m: tuple[int, ...],
    weighted: bool | None,
    centres: Array | None,
) -> float:
    """One update for each rating, in order. `keeps` is what L2 leaves of [vector, bias]. Returns the squared error.

    L2 pulls towards `centres`: a vector, then a bias. A tuple's length is part of its type, so `m` makes the vector
    length a constant. So is being None, so weights and centres cost nothing where there are none.
    """
    dim, last, loss = len(m), len(ratings) - 1, 0.0
    # Each error is worked out one rating early, so that the CPU does not wait for it, and again if that was too early.
    errors, too_early = np.empty(2, np.float32), True
    for n in range(len(ratings)):
        rating, following = ratings[n], ratings[uint64(min(n + 1, last))]
        coming = ratings[uint64(min(n + _AHEAD, last))]
        prefetch(vectors, coming.user * dim, m)
        prefetch(vectors, coming.item * dim, m)
        error = _error(rating.user, rating.item, rating.target, vectors, biases, m) if too_early else errors[n & 1]
        errors[(n + 1) & 1] = _error(following.user, following.item, following.target, vectors, biases, m)
        too_early = (following.user == rating.user) | (following.item == rating.item)

        user, item = uint32(rating.user), uint32(rating.item)
        if weighted is None:
            loss += error * error
        else:
            loss += rating.weight * error * error
            error *= rating.weight
        biases[user] = (biases[user] + bias_lr * error) * keeps[user, 1]
        biases[item] = (biases[item] + bias_lr * error) * keeps[item, 1]
        keep_v, keep_w, v = keeps[user, 0], keeps[item, 0], load(vectors, user * dim, m)
        store(vectors, user * dim, keep_v * v + lr * error * keep_v * load(vectors, item * dim, m))
        store(vectors, item * dim, keep_w * load(vectors, item * dim, m) + lr * error * keep_w * v)
        if centres is not None:
            for row in (user, item):
                pull = (np.float32(1) - keeps[row, 0]) * load(centres, row * (dim + 1), m)
                store(vectors, row * dim, load(vectors, row * dim, m) + pull)
                biases[row] += (np.float32(1) - keeps[row, 1]) * centres[row, dim]
    return loss


@njit(forceinline=True)
def _error(user: int, item: int, target: np.float32, vectors: Array, biases: Array, m: tuple[int, ...]) -> np.float32:
    u, i = uint32(user), uint32(item)
    dot = total(load(vectors, u * len(m), m) * load(vectors, i * len(m), m))
    return target - biases[u] - biases[i] - dot


@njit(cache=True, nogil=True)
def shuffled(ratings: Array, seed: int, run: int) -> Array:
    """A copy with runs of this length in random order: Fisher-Yates, drawing from Knuth's congruential generator."""
    order = np.zeros(-(-len(ratings) // run), np.int64)
    state, half = uint64(seed), uint64(32)
    for n in range(len(order)):
        state = state * uint64(6364136223846793005) + uint64(1442695040888963407)
        other = ((state >> half) * uint64(n + 1)) >> half
        order[n] = order[other]
        order[other] = n * run
    result, at = np.empty(len(ratings), ratings.dtype), 0
    for place in range(len(order)):
        start, coming = int(order[place]), order[min(place + 2, len(order) - 1)]
        for n in range(min(run, len(ratings) - start)):
            prefetch(ratings, coming + n, 1)
            result[uint64(at)] = ratings[uint64(start + n)]
            at += 1
    return result


@njit(cache=True, inline="always")
def _stripe(row: int, grid: int) -> int:
    """Neighbouring rows go together, so that two threads do not write to one cache line of biases."""
    return (((row // 16) * 2654435769) & 0xFFFFFFFF) * grid >> 32


@njit(cache=True)
def sort_into_blocks(ratings: Array, grid: int) -> tuple[Array, Array]:
    """The ratings by block of the grid, and where each block starts."""
    starts = np.zeros(grid * grid + 2, np.int64)
    for rating in ratings:
        starts[_stripe(rating.user, grid) * grid + _stripe(rating.item, grid) + 2] += 1
    for block in range(1, len(starts)):
        starts[block] += starts[block - 1]
    result = np.empty(len(ratings), ratings.dtype)
    for rating in ratings:
        block = _stripe(rating.user, grid) * grid + _stripe(rating.item, grid) + 1
        result[starts[block]] = rating
        starts[block] += 1
    return result, starts[:-1]


@njit(cache=True)
def ranks_from_end(ratings: Array, rows: int) -> Array:
    """0 for each user's last rating, 1 for the one before, and so on."""
    later, ranks = np.zeros(rows, np.int32), np.empty(len(ratings), np.int32)
    for n in range(len(ratings) - 1, -1, -1):
        ranks[n] = later[ratings[n].user]
        later[ratings[n].user] += 1
    return ranks
