"""A bias that wanders with time, for each user (after Koren, KDD 2009). It makes later rows count for more."""

import numpy as np
from numpy.random import Generator

from crossfield.kernels import drift
from crossfield.kernels.gibbs import SCORE
from crossfield.schema import Array
from crossfield.training.gibbs.design import Columns

# First guesses at a process: its variance, what it forgets in a row and in a day's pause, and the power of a pause.
QUICK, SLOW = (0.045, 0.003, 5.0, 2.0), (0.04, 0.0005, 0.1, 2.0)
_SECOND = 1e6
_LIMITS = np.array([12, 12, 12, 2.5])  # of the logarithms of the four rates
_KINDS = 32  # of step: the first row, then pauses by their power of two in seconds
_ROWS_FOR_RATES = 200_000
_AHEAD = 0.05  # how far a forecast looks, as a share of the rows so far


class Drift:
    """An Ornstein-Uhlenbeck process. It forgets a little with each row, and more after a pause."""

    def __init__(self, matrix: Columns, times: Array, guess: tuple[float, ...]) -> None:
        """Each column's rows are in the order of their times."""
        self.matrix = matrix
        pauses = np.diff(times[matrix.rows], prepend=0).clip(0) / _SECOND
        self.steps = np.minimum(1 + np.log2(1 + pauses), _KINDS - 1).astype(np.uint8)
        self.steps[matrix.starts[:-1]] = 0
        self.levels = np.zeros(len(self.steps), np.float32)
        self.logs = np.log(guess)
        self.state = [self.levels, self.logs]

    def add_to(self, facts: Array) -> None:
        facts[self.matrix.rows, SCORE] += self.levels

    def _process(self, logs: Array) -> tuple[Array, float]:
        variance, by_row, by_day, power = np.exp(logs)
        keeps = np.exp(-by_row - by_day * (np.arange(_KINDS - 1) / 16) ** power)
        return np.append(0, keeps), variance

    def draw(self, facts: Array, rng: Generator) -> None:
        rows, noise = self.matrix.rows, rng.standard_normal(len(self.levels), np.float32)

        def posterior(logs: Array) -> float:
            some = rows[:_ROWS_FOR_RATES]
            return drift.evidence(some, self.steps, *self._process(logs), self.levels, facts) - (logs**2).sum() / 32

        # Given the levels these could hardly move, so a Metropolis step integrates the levels out.
        proposed = self.logs.copy()
        proposed[rng.integers(4)] += rng.normal() * rng.choice([0.2, 1])
        if (np.abs(proposed) <= _LIMITS).all() and posterior(proposed) - posterior(self.logs) > -rng.exponential():
            self.logs[:] = proposed
        filtered = drift.draw_levels(rows, self.steps, *self._process(self.logs), self.levels, facts, noise)
        self.latest = filtered[self.matrix.starts[1:] - 1]

    def forecast(self) -> Array:
        """What is expected to remain of each latest level, on average over the coming rows."""
        keeps, counts = self._process(self.logs)[0], self.matrix.counts
        keep = (np.add.reduceat(keeps[self.steps], self.matrix.starts[:-1]) + keeps[1:].mean()) / counts
        ahead = np.maximum(_AHEAD * counts, 1)
        return self.latest * keep * (1 - keep**ahead) / ((1 - keep) * ahead)
