"""Who rated what says much about the ratings, before any value is read. These hints start a factorization off."""

import numpy as np
from numba import njit

from crossfield.schema import Array

_MOST_DIRECTIONS = 16
_ROUNDS = 3
_SHRINK = 50  # a class of items is shrunk as if it had this many more ratings, all at the mean


def weight_totals(ratings: Array, rows: int) -> Array:
    """The summed weight of each user's and each item's ratings, which takes the place of their counts."""
    return np.add(*(np.bincount(ratings[side], ratings["weight"], rows) for side in ("user", "item")))


def _weights(ratings: Array) -> Array | None:
    return ratings["weight"] if "weight" in (ratings.dtype.names or ()) else None


def popularity_biases(ratings: Array, counts: Array, users: int) -> Array:
    """For each item, how far items of its popularity are rated above their raters' means. An unseen one is a rare one.

    Popularity classes are powers of two. Users get 0.
    """
    level = np.log2(np.maximum(counts, 1)).astype(np.int64)
    above = _above_user_means(ratings, _weights(ratings), counts)[users:]
    biases = (np.bincount(level[users:], above) / (np.bincount(level[users:], counts[users:]) + _SHRINK))[level[users:]]
    return np.append(np.zeros(users), biases).astype(np.float32)


def taste_vectors(ratings: Array, counts: Array, users: int, dim: int, rng: np.random.Generator) -> Array:
    """Unit vectors from the leading singular directions of the who-rated-what matrix, by subspace iteration.

    Users and items get separate coordinates, so every product starts at 0 and the ratings decide what a taste means.
    """
    directions = min(dim // 2, _MOST_DIRECTIONS, users, len(counts) - users)
    weight = np.maximum(counts, 1).astype(np.float32)[:, None] ** -0.25
    x = rng.standard_normal((len(counts), directions), np.float32)
    for _ in range(_ROUNDS):
        x[users:] = np.linalg.qr(x[users:])[0]
        x[:users] = (weight * _sum_over(ratings["user"], ratings["item"], _weights(ratings), weight * x))[:users]
        x[users:] = (weight * _sum_over(ratings["item"], ratings["user"], _weights(ratings), weight * x))[users:]
    x /= np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)
    vectors = np.zeros((len(counts), dim), np.float32)
    vectors[:users, :directions], vectors[users:, directions : 2 * directions] = x[:users], x[users:]
    return vectors


@njit(cache=True)
def _above_user_means(ratings: Array, weights: Array | None, counts: Array) -> Array:
    sums = np.zeros(len(counts))
    for n, rating in enumerate(ratings):
        sums[rating.user] += rating.target if weights is None else weights[n] * rating.target
    for n, rating in enumerate(ratings):
        above = rating.target - sums[rating.user] / (counts[rating.user] or 1)
        sums[rating.item] += above if weights is None else weights[n] * above
    return sums


@njit(cache=True)
def _sum_over(rows: Array, others: Array, weights: Array | None, x: Array) -> Array:
    sums = np.zeros(x.shape, np.float32)
    for n in range(len(rows)):
        total, term = sums[rows[n]], x[others[n]]
        for k in range(len(total)):
            total[k] += term[k] if weights is None else weights[n] * term[k]
    return sums
