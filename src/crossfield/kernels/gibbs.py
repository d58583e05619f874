"""The conditional draws of a Bayesian FM.

A vector's first lane is its linear weight. A field comes as a sparse matrix, in the form that `effects` describes.
`noise` is standard normal, and drawn beforehand so that threads change nothing.
"""

from typing import Any

import numpy as np
from numba import njit, uint64

from crossfield.kernels.effects import Width
from crossfield.kernels.lanes import load, prefetch, scratch, store, total, zeros
from crossfield.schema import Array

# What is known of a training row. Its log likelihood is `PULL * score - PRECISION * score^2 / 2`.
SCORE, PRECISION, PULL = range(3)
FACTS = 3
_GATHER = 64  # rows that are copied side by side, and stay in the first cache
_AHEAD = 12  # rows between asking for one and needing it
_DAMPING = 1.0001  # on the diagonal, so that rounding cannot make a precision matrix singular
_ONE = np.float32(1)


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
    width: Width,
) -> None:
    """Draws each value's whole vector at once, and keeps the rows' scores in step.

    `sums` has each row's sum of vectors. It includes this field, and is kept in step, only if there are no shares.
    """
    size, alone = len(width), len(shares) == 0
    inputs, gains, gram = scratch(_GATHER * size), scratch(_GATHER * size + 4), scratch((size + 4) * size)
    slopes, curvatures, gradient, step = scratch(_GATHER), scratch(_GATHER), scratch(size), scratch(size)
    variances, deviations, unit = _ONE / precisions, _ONE / np.sqrt(precisions), scratch(size)
    unit[0] = 1
    linear = load(unit, 0, width)
    factors = _ONE - linear
    for column in range(first, end):
        old = load(vectors, column * size, width)
        own, to_mean = old if alone else zeros(width), load(means, column * size, width) - old
        slope = load(precisions, 0, width) * to_mean
        rare = starts[column + 1] - starts[column] <= min(size // 2, _GATHER)
        if not rare:
            gram.fill(0)
        for start in range(starts[column], starts[column + 1], _GATHER):
            count = min(_GATHER, starts[column + 1] - start)
            for n in range(count):
                row, coming = uint64(rows[uint64(start + n)]), rows[uint64(min(start + n + _AHEAD, len(rows) - 1))]
                prefetch(sums, np.int64(coming) * size, width)
                prefetch(facts, np.int64(coming) * FACTS, 1)
                x = (load(sums, np.int64(row) * size, width) - own) * factors + linear
                if not alone:
                    x = x * shares[start + n]
                curvatures[n] = facts[row, PRECISION]
                slopes[n] = facts[row, PULL] - curvatures[n] * facts[row, SCORE]
                slope += slopes[n] * x
                store(inputs, n * size, x)
                store(gains, n * size, curvatures[n] * x)
            if not rare:
                _add_gram(gains, inputs, count, gram, width)
        if rare:
            spread = load(deviations, 0, width) * load(noise, column * size, width)
            count = starts[column + 1] - starts[column]
            store(step, 0, _draw_by_rows(to_mean, spread, variances, inputs, slopes, curvatures, count, gains, width))
        else:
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
def _draw_by_rows(
    mean: Any,
    spread: Any,
    variances: Array,
    inputs: Array,
    slopes: Array,
    curvatures: Array,
    count: int,
    gains: Array,
    width: Width,
) -> Any:
    """The same law, for less if the rows are few: a square-root Kalman filter takes a prior draw through each row."""
    size = len(width)
    for n in range(count):
        x = load(inputs, n * size, width)
        gain = load(variances, 0, width) * x
        for earlier in range(n):
            other = load(gains, earlier * size, width)
            gain -= total(other * x) * other
        shrink = _ONE / np.sqrt(_ONE + curvatures[n] * max(total(gain * x), np.float32(0)))
        mean += shrink * shrink * (slopes[n] - curvatures[n] * total(x * mean)) * gain
        spread -= shrink * shrink * curvatures[n] / (_ONE + shrink) * total(x * spread) * gain
        store(gains, n * size, shrink * np.sqrt(curvatures[n]) * gain)
    return mean + spread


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
