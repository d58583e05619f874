"""Sparse matrices, by columns, against a vector for each column: their product, and a Gibbs sweep of a regression.

A matrix comes as `starts`, `rows` and `shares`. With no shares, every entry is 1 and no row is in two columns.
"""

import numpy as np
from numba import njit, uint64

from crossfield.kernels.lanes import load, scratch, store, zeros
from crossfield.schema import Array

Width = tuple[int, ...]  # as long as a vector, which makes that length a constant of the compiled code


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
            at, share = np.int64(rows[entry]) * size, shares[entry] if len(shares) else np.float32(1)
            store(sums, at, load(sums, at, width) + share * vector)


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
