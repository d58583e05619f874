"""A field's vectors, and the hierarchical prior that they are drawn under."""

from itertools import pairwise

import numpy as np
from numpy.random import Generator

from crossfield.kernels import gibbs
from crossfield.kernels.effects import add_product, draw_effects
from crossfield.kernels.lanes import scratch
from crossfield.kernels.threads import in_threads
from crossfield.schema import Array
from crossfield.training.gibbs.design import Columns

# Targets have about unit variance. A precision starts at a guess, and has a Gamma(1 / 2, rate / 2) prior.
_GUESS, _EFFECTS_GUESS = 10, 30
_SIDE_RATE, _CONTEXT_RATE, _EFFECTS_RATE = 0.3, 0.1, 0.005
_ROWS_FOR_A_TASK = 1 << 16


def aligned(rows: int, width: int) -> Array:
    return scratch(rows * width).reshape(rows, width)


def draw_precisions(values: Array, rng: Generator, rate: float | Array) -> Array:
    """Of each lane of values that are normal about zero, under a Gamma prior."""
    squares = np.einsum("ij,ij->j", values, values)
    return rng.gamma((1 + len(values)) / 2, 2 / (rate + squares)).astype(np.float32)


class Effects:
    """Features of a field's values, such as an item's genres or its raters. Each adds a vector to their prior mean."""

    def __init__(self, matrix: Columns, width: int, field: int | None = None) -> None:
        self.matrix, self.field = matrix.with_shares(), field  # with no field, they are folded into the values' vectors
        self.vectors = aligned(len(matrix.ids), width)
        self.precisions = np.full(width, _EFFECTS_GUESS, np.float32)

    def draw(self, residuals: Array, precisions: Array, rng: Generator) -> None:
        noise, width = rng.standard_normal(self.vectors.shape, np.float32), (0,) * len(precisions)
        draw_effects(*self.matrix.entries, self.vectors, self.precisions, noise, residuals, precisions, width)
        self.precisions[:] = draw_precisions(self.vectors, rng, _EFFECTS_RATE)

    def subtract_from(self, vectors: Array) -> None:
        add_product(*self.matrix.entries, -self.vectors, vectors, (0,) * vectors.shape[1])


class Field:
    """`vector ~ Normal(centre + its features' effects, 1 / precisions)`, where a width of 1 leaves just the weight.

    That is the FM with those features as inputs, but drawing their effects visits the values and not the rows.
    """

    def __init__(self, number: int, matrix: Columns, width: int, rng: Generator) -> None:
        self.number, self.matrix, self.width = number, matrix, width
        self.effects: list[Effects] = []
        self.rarity = (1 / matrix.counts / (1 / matrix.counts).sum()).astype(np.float32)
        self.vectors, self.means = aligned(len(matrix.ids), width), aligned(len(matrix.ids), width)
        self.vectors[:, 1:] = 0.1 * rng.standard_normal((len(matrix.ids), width - 1), np.float32)
        self.centre, self.precisions = np.zeros(width, np.float32), np.full(width, _GUESS, np.float32)

    @property
    def state(self) -> list[Array]:
        theirs = [array for effects in self.effects for array in (effects.vectors, effects.precisions)]
        return [self.vectors, self.means, self.centre, self.precisions, *theirs]

    def add_to(self, sums: Array, facts: Array) -> None:
        gibbs.add_scores(*self.matrix.entries, self.vectors, sums, facts)
        if self.width > 1:
            self._add_vectors(self.vectors, sums)

    def _add_vectors(self, vectors: Array, sums: Array) -> None:
        add_product(*self.matrix.entries, vectors, sums, (0,) * self.width)

    def draw(self, sums: Array, facts: Array, rng: Generator) -> None:
        entries, noise = self.matrix.entries, rng.standard_normal(self.vectors.shape, np.float32)
        if self.width == 1:
            weights, means = self.vectors[:, 0], self.means[:, 0]
            gibbs.draw_weights(*entries, weights, means, self.precisions[0], noise[:, 0], facts)
            return

        def draw_span(span: tuple[int, int]) -> None:
            prior, width = (self.means, self.precisions), (0,) * self.width
            gibbs.draw_vectors(*span, *entries, self.vectors, *prior, noise, sums, facts, width)

        if len(self.matrix.shares):  # a list's values share rows, so they take turns
            self._add_vectors(-self.vectors, sums)
            draw_span((0, len(self.vectors)))
            self._add_vectors(self.vectors, sums)
        else:
            cuts = np.searchsorted(self.matrix.starts, np.arange(0, len(self.matrix.rows), _ROWS_FOR_A_TASK))
            in_threads(draw_span, pairwise([*cuts.tolist(), len(self.vectors)]))

    def draw_prior(self, rng: Generator) -> None:
        residuals, count = np.subtract(self.vectors, self.means, out=self.means), len(self.vectors) + 1
        for effects in self.effects:
            effects.draw(residuals, self.precisions, rng)
        shift = (np.einsum("ij->j", residuals) - self.centre) / count
        shift += rng.standard_normal(self.width, np.float32) / np.sqrt(count * self.precisions)
        self.centre += shift
        residuals -= shift
        rate = _SIDE_RATE if self.effects else _CONTEXT_RATE
        self.precisions[:] = draw_precisions(residuals, rng, rate + self.centre**2)
        np.subtract(self.vectors, residuals, out=self.means)

    def add_sample(self, table: Array, offsets: tuple[int, ...]) -> None:
        """Adds to the rows of this field and its attributes. A value that training never saw is like the rare ones."""
        own = self.vectors.copy()
        for effects in self.effects:
            if effects.field is not None:
                effects.subtract_from(own)
                table[effects.matrix.ids] += effects.vectors
        unseen = np.einsum("i,ij->j", self.rarity, own)
        table[offsets[self.number] : offsets[self.number + 1], : self.width] += unseen
        table[self.matrix.ids, : self.width] += own - unseen
