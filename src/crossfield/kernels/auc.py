"""The compiled loop behind AUC's resamples."""

import numpy as np
from numba import njit

from crossfield.schema import Array


@njit(cache=True)
def wins(positive: Array, negative: Array, score: Array, group: Array, groups: int) -> Array:
    """[g, h] weighs the positives of g that outrank negatives of h, with ties as half. Rows are sorted by score."""
    found, below = np.zeros((groups, groups)), np.zeros(groups)
    start = 0
    while start < len(score):
        end = start + 1
        while end < len(score) and score[end] == score[start]:
            end += 1
        for n in range(start, end):
            below[group[n]] += 0.5 * negative[n]
        for n in range(start, end):
            if positive[n]:
                row, weight = found[group[n]], positive[n]
                for h in range(groups):
                    row[h] += weight * below[h]
        for n in range(start, end):
            below[group[n]] += 0.5 * negative[n]
        start = end
    return found
