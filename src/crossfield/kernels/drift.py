"""Kalman's filter for a level that wanders along a chain of rows: `level = keep * level + noise`, of steady variance.

`keeps` is looked up by each row's kind of step. A chain starts where it is 0.
"""

import numpy as np
from numba import njit

from crossfield.kernels.gibbs import PRECISION, PULL, SCORE
from crossfield.schema import Array


@njit(cache=True, error_model="numpy")
def evidence(rows: Array, steps: Array, keeps: Array, variance: float, levels: Array, facts: Array) -> float:
    """The log likelihood with the levels integrated out, up to a constant."""
    mean = spread = found = 0.0
    product = 1.0
    for n, row in enumerate(rows):
        keep, precision = keeps[steps[n]], facts[row, PRECISION]
        mean, spread = keep * mean, variance + keep * keep * (spread - variance)
        pull = facts[row, PULL] - precision * (facts[row, SCORE] - levels[n])
        slope, ratio = pull - precision * mean, 1 + spread * precision
        spread /= ratio
        found += mean * (pull + slope) + spread * slope * slope
        mean += spread * slope
        product *= ratio
        if product > 1e100:  # a logarithm for each row would cost more than all the rest
            found, product = found - np.log(product), 1.0
    return (found - np.log(product)) / 2


@njit(cache=True, error_model="numpy")
def draw_levels(
    rows: Array, steps: Array, keeps: Array, variance: float, levels: Array, facts: Array, noise: Array
) -> Array:
    """Filters forward and samples backward (Carter and Kohn, 1994). Returns the filtered means."""
    means, spreads = np.empty(len(rows), np.float32), np.empty(len(rows), np.float32)
    mean = spread = level = keep = 0.0
    for n, row in enumerate(rows):
        keep, precision = keeps[steps[n]], facts[row, PRECISION]
        mean, spread = keep * mean, variance + keep * keep * (spread - variance)
        spread /= 1 + spread * precision
        mean += spread * (facts[row, PULL] - precision * (facts[row, SCORE] - levels[n] + mean))
        means[n], spreads[n] = mean, spread
    keep = 0.0
    for n in range(len(rows) - 1, -1, -1):
        fresh = variance * (1 - keep * keep)
        share = spreads[n] / (fresh + keep * keep * spreads[n])
        level = means[n] + keep * share * (level - keep * means[n]) + np.sqrt(share * fresh) * noise[n]
        facts[rows[n], SCORE] += level - levels[n]
        levels[n], keep = level, keeps[steps[n]]
    return means
