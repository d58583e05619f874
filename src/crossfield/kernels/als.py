"""The compiled loops of ALS."""

from itertools import pairwise

import numpy as np
from numba import njit, uint64

from crossfield.kernels.lanes import LINE, load, prefetch, scratch, store
from crossfield.schema import Array

_GATHER = 64  # ratings whose vectors are copied side by side, and stay in the first cache
_AHEAD = 8  # ratings between asking for a vector and needing it
_SPAN = 32  # columns that are eliminated at once


def balanced_runs(work: Array, first: int = 0) -> list[tuple[int, int]]:
    """Runs of rows of about equal work, enough to keep threads busy."""
    total = work.cumsum()
    cuts = first + np.searchsorted(total, np.linspace(0, total[-1], min(len(work) // 32, 63) + 1)[1:-1])
    return list(pairwise([first, *cuts.tolist(), first + len(work)]))


@njit(cache=True)
def by_row(ratings: Array, values: Array, starts: Array) -> tuple[Array, Array]:
    """For each user and each item in turn, the other side of its ratings, and their values."""
    others, targets = np.empty(2 * len(ratings), np.int32), np.empty(2 * len(ratings), np.float32)
    free = starts.copy()
    for n, rating in enumerate(ratings):
        for row, other in ((rating.user, rating.item), (rating.item, rating.user)):
            others[free[row]], targets[free[row]] = other, values[n]
            free[row] += 1
    return others, targets


@njit(cache=True, nogil=True)
def solve_rows(
    first: int,
    end: int,
    starts: Array,
    others: Array,
    targets: Array,
    roots: Array | None,
    vectors: Array,
    biases: Array,
    solved: Array,
    penalties: Array,
    centres: Array | None,
    shared: Array | None,
    biased: bool,
) -> float:
    """Solves each row's ridge regression, and returns the sum of their minima.

    `roots` are the square roots of the ratings' weights. The penalties pull towards `centres`: a vector, then a bias.
    `shared` is added to every row's Gram matrix. The rows of `solved` get the vectors.
    """
    dim = vectors.shape[1]
    size = dim + biased  # the unknowns; the column after them holds the targets
    # Lanes run past the last column, into zeros.
    step, gram_step = (size // LINE + 2) * LINE, (size // LINE + 1) * LINE + _SPAN
    block, gram, x = scratch(_GATHER * step), scratch((size + 4) * gram_step), np.empty(size, np.float32)
    for n in range(_GATHER):
        block[n * step + dim] = 1
    objective = 0.0
    for row in range(first, end):
        if starts[row] == starts[row + 1]:
            continue
        if roots is not None:  # noqa: SIM102 (Numba prunes only a plain test)
            if not roots[starts[row] : starts[row + 1]].any():
                continue
        gram.fill(0)
        if shared is not None:
            for i in range(dim):
                for k in range(dim):
                    gram[uint64(i * gram_step + k)] = shared[i, k]
        for start in range(starts[row], starts[row + 1], _GATHER):
            count = min(_GATHER, starts[row + 1] - start)
            for n in range(count):
                other, coming = others[start + n], others[min(start + n + _AHEAD, len(others) - 1)]
                for k in range(0, dim, LINE):
                    prefetch(vectors, coming * dim + k, LINE)
                for k in range(0, dim - LINE + 1, LINE):
                    store(block, n * step + k, load(vectors, other * dim + k, LINE))
                for k in range(dim // LINE * LINE, dim):
                    block[n * step + k] = vectors[other, k]
                if roots is not None:
                    block[n * step + dim] = 1
                block[n * step + size] = targets[start + n] - biases[other]
                if roots is not None:
                    for k in range(0, size + 1, LINE):
                        store(block, n * step + k, roots[start + n] * load(block, n * step + k, LINE))
            _add_gram(block, count, step, gram, size + 1, gram_step)
        for k in range(size):
            penalty = penalties[row, 0 if k < dim else 1]
            gram[k * gram_step + k] += penalty
            if centres is not None:
                gram[k * gram_step + size] += penalty * centres[row, k]
                gram[size * gram_step + size] += penalty * centres[row, k] ** 2
        objective += _solve(gram, gram_step, x)
        for k in range(dim):
            solved[row, k] = x[k]
        if biased:
            biases[row] = x[dim]
    return objective


@njit(cache=True)
def _add_gram(block: Array, count: int, step: int, gram: Array, size: int, gram_step: int) -> None:
    """Adds the upper triangle of `block^T block`, four lines at once."""
    for i in range(0, size, 4):
        for j in range(i, size, LINE):
            at = i * gram_step + j
            s0, s1 = load(gram, at, LINE), load(gram, at + gram_step, LINE)
            s2, s3 = load(gram, at + 2 * gram_step, LINE), load(gram, at + 3 * gram_step, LINE)
            for n in range(count):
                right, left = load(block, n * step + j, LINE), n * step + i
                s0 += block[uint64(left)] * right
                s1 += block[uint64(left + 1)] * right
                s2 += block[uint64(left + 2)] * right
                s3 += block[uint64(left + 3)] * right
            store(gram, at, s0)
            store(gram, at + gram_step, s1)
            store(gram, at + 2 * gram_step, s2)
            store(gram, at + 3 * gram_step, s3)


@njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _solve(gram: Array, step: int, x: Array) -> float:
    """Given [[A, b], [b, c]], writes the x of `A x = b` and returns `c - b x`, by Cholesky's method."""
    size = len(x)
    minimum = scale = np.float32(0)
    for i in range(size + 1):
        for j in range(i, size + 1, _SPAN):
            line = load(gram, i * step + j, _SPAN)
            for k in range(i):
                line -= gram[uint64(k * step + i)] * load(gram, k * step + j, _SPAN)
            if j == i:
                store(gram, i * step + j, line)
                minimum = gram[i * step + i]
                scale = np.float32(1) / np.sqrt(minimum)
            store(gram, i * step + j, scale * line)
    for i in range(size - 1, -1, -1):
        known = np.float32(0)
        for k in range(i + 1, size):
            known += gram[uint64(i * step + k)] * x[uint64(k)]
        x[i] = (gram[i * step + size] - known) / gram[i * step + i]
    return np.float64(minimum)
