"""Makes each row's likelihood normal in its score, which is what the other draws need."""

import numpy as np
from numpy.random import Generator

from crossfield.kernels.gibbs import PRECISION, PULL, SCORE
from crossfield.schema import Array
from crossfield.training.gibbs.design import Columns

_ALIKE = 15, 100  # degrees of freedom in the noise scales of users and of items: the more, the more alike


class Gaussian:
    """Ratings, scaled to unit variance. Some users and items are noisier than others, so each scales the precision."""

    def __init__(self, targets: Array, weights: Array, sides: list[Columns]) -> None:
        self.bias = float(np.average(targets.astype(float), weights=weights))
        self.scale = float(np.average((targets.astype(float) - self.bias) ** 2, weights=weights)) ** 0.5 or 1.0
        self.targets, self.weights = ((targets - self.bias) / self.scale).astype(np.float32), weights
        self.owners = [side.column_of_rows() for side in sides]
        self.counts = [np.bincount(owner, weights) for owner in self.owners]
        self.state = [np.ones(len(side.ids), np.float32) for side in sides]

    def draw(self, facts: Array, rng: Generator) -> None:
        squares, precisions = (self.targets - facts[:, SCORE]) ** 2, self.weights.copy()
        for owner, scales in zip(self.owners, self.state, strict=True):
            precisions *= scales.take(owner)
        precisions *= rng.gamma((1 + self.weights.sum()) / 2, 2 / (1 + (precisions * squares).sum()))
        for owner, counts, scales, nu in zip(self.owners, self.counts, self.state, _ALIKE, strict=False):
            summed = np.bincount(owner, precisions * squares) / scales
            drawn = rng.gamma((nu + counts) / 2, 2 / (nu + summed)).astype(np.float32)
            precisions *= (drawn / scales).take(owner)
            scales[:] = drawn
        facts[:, PRECISION], facts[:, PULL] = precisions, precisions * self.targets

    def loss(self, scores: Array) -> float:
        return float(np.average((self.targets - scores) ** 2, weights=self.weights))


class Logistic:
    """Clicks, by Polya-Gamma variables (Polson, Scott and Windle, 2013), each drawn as a Gamma with its two moments."""

    scale = 1.0

    def __init__(self, targets: Array, weights: Array) -> None:
        rate = ((targets * weights).sum(dtype=float) + 0.5) / (weights.sum(dtype=float) + 1)
        self.bias, self.weights = float(np.log(rate / (1 - rate))), weights
        self.halves = targets.astype(np.float32) - 0.5
        self.state: list[Array] = []

    def draw(self, facts: Array, rng: Generator) -> None:
        size = np.maximum(np.abs(facts[:, SCORE] + self.bias), 0.1)  # below this the moments are flat, but round badly
        tanh = np.tanh(size / 2)
        mean, variance = tanh / (2 * size), (2 * tanh - size * (1 - tanh * tanh)) / (4 * size * size * size)
        precisions = rng.standard_gamma(self.weights * mean * mean / variance, dtype=np.float32) * variance / mean
        facts[:, PRECISION], facts[:, PULL] = precisions, self.weights * self.halves - precisions * self.bias

    def loss(self, scores: Array) -> float:
        return float(np.average(np.logaddexp(0, -2 * self.halves * (scores + self.bias)), weights=self.weights))
