"""The compiled loops of SGD. They stay in one file, because Numba's cache misses edits to helpers elsewhere."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from crossfield.schema import Array

_AHEAD = 6  # ratings between asking for a row and needing it


def _emit_prefetch(typing_context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), word(0), word(3), word(1)])

    return types.void(address), emit


_prefetch: Any = intrinsic(_emit_prefetch)


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def visit(
    ratings: Array,
    vectors: Array,
    biases: Array,
    keeps: Array,
    lr: np.float32,
    bias_lr: np.float32,
    factors: tuple[int, ...],
) -> float:
    """One update for each rating, in order. `keeps` is what L2 leaves of [vector, bias]. Returns the squared error.

    A tuple's length is part of its type, so `factors` makes the vector length a constant that the loops unroll to.
    """
    dim, first = len(factors), np.int64(vectors.ctypes.data)
    loss = 0.0
    for n in range(len(ratings)):
        coming = ratings[np.uint64(min(n + _AHEAD, len(ratings) - 1))]
        for line in range(0, 4 * dim, 64):
            _prefetch(first + 4 * dim * np.int64(coming.user) + line)
            _prefetch(first + 4 * dim * np.int64(coming.item) + line)
        user, item = np.uint32(ratings[n].user), np.uint32(ratings[n].item)
        v, w = vectors[user], vectors[item]
        dot = np.float32(0)
        for k in range(dim):
            dot += v[k] * w[k]
        error = ratings[n].target - dot - biases[user] - biases[item]
        loss += error * error
        biases[user] = (biases[user] + bias_lr * error) * keeps[user, 1]
        biases[item] = (biases[item] + bias_lr * error) * keeps[item, 1]
        keep_v, keep_w = keeps[user, 0], keeps[item, 0]
        step_v, step_w = lr * error * keep_v, lr * error * keep_w
        for k in range(dim):
            v[k], w[k] = keep_v * v[k] + step_v * w[k], keep_w * w[k] + step_w * v[k]
    return loss


@njit(cache=True, nogil=True)
def shuffled(ratings: Array, seed: int) -> Array:
    """A shuffled copy: Fisher-Yates, drawing from Knuth's 64-bit congruential generator."""
    result = np.empty(len(ratings), ratings.dtype)
    state, half = np.uint64(seed), np.uint64(32)
    for n in range(len(ratings)):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((state >> half) * np.uint64(n + 1)) >> half
        result[n] = result[other]
        result[other] = ratings[n]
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
