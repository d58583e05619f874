"""The conditional draws of a Bayesian FM.

A vector's first lane is its linear weight. A sparse matrix comes by columns, as `starts`, `rows` and `shares`; with no
shares, every entry is 1 and no row is in two columns. `noise` is standard normal, so that threads change nothing.
"""

import numpy as np
from numba import njit, uint64

from crossfield.kernels.lanes import load, prefetch, scratch, store, total, zeros
from crossfield.schema import Array

# What is known of a training row. Its log likelihood is `PULL * score - PRECISION * score^2 / 2`.
SCORE, PRECISION, PULL, RECENCY = range(4)
Width = tuple[int, ...]  # as long as a vector, which makes that length a constant of the compiled code
_GATHER = 64  # rows that are copied side by side, and stay in the first cache
_AHEAD = 12  # rows between asking for one and needing it
_DAMPING = 1.0001  # on the diagonal, so that rounding cannot make a precision matrix singular
_ONE = np.float32(1)


@njit(cache=True)
def by_column(columns: Array, count: int) -> tuple[Array, Array]:
    """A stable counting sort: where each column starts, and the entries in that order."""
    starts = np.zeros(count + 1, np.int64)
    for column in columns:
        starts[column + 1] += 1
    starts = np.cumsum(starts)
    free, order = starts.copy(), np.empty(len(columns), np.int32)
    for entry, column in enumerate(columns):
        order[free[column]] = entry
        free[column] += 1
    return starts, order


@njit(cache=True)
def add_product(starts: Array, rows: Array, shares: Array, vectors: Array, sums: Array, width: Width) -> None:
    """`sums += matrix @ vectors`."""
    size = len(width)
    for column in range(len(vectors)):
        vector = load(vectors, column * size, width)
        for entry in range(starts[column], starts[column + 1]):
            at, share = np.int64(rows[entry]) * size, shares[entry] if len(shares) else _ONE
            store(sums, at, load(sums, at, width) + share * vector)


@njit(cache=True)
def add_scores(starts: Array, rows: Array, shares: Array, vectors: Array, sums: Array, facts: Array) -> None:
    """Adds a field's weights, and its products with the sums of other fields."""
    for column in range(len(vectors)):
        for entry in range(starts[column], starts[column + 1]):
            row, score = rows[entry], vectors[column, 0]
            for k in range(1, vectors.shape[1]):
                score += vectors[column, k] * sums[row, k]
            facts[row, SCORE] += score * (shares[entry] if len(shares) else _ONE)


@njit(cache=True, nogil=True, error_model="numpy")
def draw_vectors(
    first: int,
    end: int,
    starts: Array,
    rows: Array,
    shares: Array,
    vectors: Array,
    means: Array,
    precisions: Array,
    noise: Array,
    sums: Array,
    facts: Array,
    recent: bool,
    width: Width,
) -> None:
    """Draws each value's whole vector at once, and keeps the rows' scores in step.

    `sums` has each row's sum of vectors. It includes this field, and is kept in step, only if there are no shares.
    """
    size, alone = len(width), len(shares) == 0
    plain, weighted = scratch(_GATHER * size), scratch(_GATHER * size + 4)
    gram, gradient, step, unit = scratch((size + 4) * size), scratch(size), scratch(size), scratch(size)
    unit[0] = 1
    linear = load(unit, 0, width)
    factors = _ONE - linear
    for column in range(first, end):
        old = load(vectors, column * size, width)
        own = old if alone else zeros(width)
        slope = load(precisions, 0, width) * (load(means, column * size, width) - old)
        gram.fill(0)
        for start in range(starts[column], starts[column + 1], _GATHER):
            count = min(_GATHER, starts[column + 1] - start)
            for n in range(count):
                row, coming = uint64(rows[uint64(start + n)]), rows[uint64(min(start + n + _AHEAD, len(rows) - 1))]
                prefetch(sums, np.int64(coming) * size, width)
                prefetch(facts, np.int64(coming) * 4, 1)
                x = (load(sums, np.int64(row) * size, width) - own) * factors + linear
                if not alone:
                    x = x * shares[start + n]
                weight = facts[row, RECENCY] if recent else _ONE
                slope += weight * (facts[row, PULL] - facts[row, PRECISION] * facts[row, SCORE]) * x
                store(plain, n * size, x)
                store(weighted, n * size, weight * facts[row, PRECISION] * x)
            _add_gram(weighted, plain, count, gram, width)
        store(gradient, 0, slope)
        _draw_normal(gram, precisions, gradient, noise[column], step, width)
        change = load(step, 0, width)
        store(vectors, column * size, old + change)
        for entry in range(starts[column], starts[column + 1]):
            row = uint64(rows[uint64(entry)])
            summed = load(sums, np.int64(row) * size, width)
            gain = total(((summed - own) * factors + linear) * change)
            facts[row, SCORE] += gain if alone else gain * shares[entry]
            if alone:
                store(sums, np.int64(row) * size, summed + change)


@njit(cache=True, inline="always")
def _add_gram(left: Array, right: Array, count: int, gram: Array, width: Width) -> None:
    """Adds `left^T right`, four lines at once. Up to three lines past the last get nonsense."""
    size = len(width)
    for i in range(0, size, 4):
        s0 = s1 = s2 = s3 = zeros(width)
        for n in range(count):
            line, at = load(right, n * size, width), n * size + i
            s0 += left[uint64(at)] * line
            s1 += left[uint64(at + 1)] * line
            s2 += left[uint64(at + 2)] * line
            s3 += left[uint64(at + 3)] * line
        at = i * size
        store(gram, at, load(gram, at, width) + s0)
        store(gram, at + size, load(gram, at + size, width) + s1)
        store(gram, at + 2 * size, load(gram, at + 2 * size, width) + s2)
        store(gram, at + 3 * size, load(gram, at + 3 * size, width) + s3)


@njit(cache=True, inline="always")
def _draw_normal(gram: Array, prior: Array, b: Array, noise: Array, x: Array, width: Width) -> None:
    """With `A = gram + diag(prior) = R^T R`, writes `x = A^-1 b + R^-1 noise`, a draw from `N(A^-1 b, A^-1)`."""
    size = len(width)
    for i in range(size):
        gram[uint64(i * size + i)] = gram[uint64(i * size + i)] * np.float32(_DAMPING) + prior[i]
    for i in range(size):
        scale = _ONE / np.sqrt(max(gram[uint64(i * size + i)], prior[i]))
        line, solved = scale * load(gram, i * size, width), scale * b[i]
        store(gram, i * size, line)
        store(b, 0, load(b, 0, width) - solved * line)
        x[i] = solved + noise[i]
        for j in range(i + 1, size):
            store(gram, j * size, load(gram, j * size, width) - gram[uint64(i * size + j)] * line)
    for i in range(size - 1, -1, -1):
        known = x[i]
        for j in range(size - 1, i, -1):
            known -= gram[uint64(i * size + j)] * x[uint64(j)]
        x[i] = known / gram[uint64(i * size + i)]


@njit(cache=True, error_model="numpy")
def draw_weights(
    starts: Array, rows: Array, shares: Array, weights: Array, means: Array, prior: float, noise: Array, facts: Array
) -> None:
    """Draws the weights of a field that has no vectors."""
    for column in range(len(weights)):
        slope, precision = prior * np.float64(means[column] - weights[column]), np.float64(prior)
        for entry in range(starts[column], starts[column + 1]):
            row, share = uint64(rows[uint64(entry)]), shares[entry] if len(shares) else _ONE
            slope += share * (facts[row, PULL] - facts[row, PRECISION] * facts[row, SCORE])
            precision += share * share * facts[row, PRECISION]
        change = np.float32(slope / precision + noise[column] / np.sqrt(precision))
        weights[column] += change
        for entry in range(starts[column], starts[column + 1]):
            facts[uint64(rows[uint64(entry)]), SCORE] += change * (shares[entry] if len(shares) else _ONE)


@njit(cache=True, error_model="numpy")
def draw_effects(
    starts: Array,
    rows: Array,
    shares: Array,
    effects: Array,
    prior: Array,
    noise: Array,
    residuals: Array,
    precisions: Array,
    width: Width,
) -> None:
    """Draws the coefficients of a linear regression in each lane, and keeps its residuals in step."""
    size, step = len(width), scratch(len(width))
    for column in range(len(effects)):
        summed, squares = zeros(width), np.float32(0)
        for entry in range(starts[column], starts[column + 1]):
            share = shares[uint64(entry)]
            summed += share * load(residuals, np.int64(rows[uint64(entry)]) * size, width)
            squares += share * share
        store(
            step, 0, summed * load(precisions, 0, width) - load(prior, 0, width) * load(effects, column * size, width)
        )
        for k in range(size):
            precision = precisions[k] * squares + prior[k]
            step[k] = (step[k] + noise[column, k] * np.sqrt(precision)) / precision
        change = load(step, 0, width)
        store(effects, column * size, load(effects, column * size, width) + change)
        for entry in range(starts[column], starts[column + 1]):
            at = np.int64(rows[uint64(entry)]) * size
            store(residuals, at, load(residuals, at, width) - shares[uint64(entry)] * change)
