"""Matrix factorization by alternating least squares."""

from itertools import pairwise

import numpy as np
from numba import njit

from crossfield.errors import require
from crossfield.models.mf import MF
from crossfield.schema import Array
from crossfield.threads import in_threads
from crossfield.training.factorization import Factorization
from crossfield.training.solver import Problem

_GATHER = 256  # ratings that go into one matrix product


class ALS(Factorization):
    """Each epoch solves every user's ridge regression exactly, then every item's, so the objective never rises."""

    def __init__(
        self,
        model: MF,
        problem: Problem,
        *,
        l2: float,
        prior: float,
        bias_l2: float,
        bias_prior: float,
        init_std: float,
    ) -> None:
        super().__init__(model, problem, [[prior, l2], [bias_prior, bias_l2]], init_std)
        require(l2 + prior > 0, "model.solver: ALS needs l2 or prior above 0.")
        self.starts = np.append(0, self.counts.cumsum())
        self.others, self.targets = _by_row(self.ratings, self.starts)
        users, rows = model.layout.offsets[1:3]
        self.sides = [self._tasks(0, users), self._tasks(users, rows)]
        self._solve((0, 0))  # compiles, off the clock

    def _tasks(self, first: int, end: int) -> list[tuple[int, int]]:
        """Runs of rows of about equal work."""
        work = (self.counts[first:end] + self.vectors.shape[1]).cumsum()
        cuts = first + np.searchsorted(work, np.linspace(0, work[-1], 64)[1:-1])
        return list(pairwise([first, *cuts.tolist(), end]))

    def _solve(self, rows: tuple[int, int]) -> float:
        weights = self.vectors.numpy(), self.biases.numpy()
        return _solve_rows(*rows, self.starts, self.others, self.targets, *weights, self.penalties, self.biased)

    def run_epoch(self) -> float:
        with self.one_blas_thread():
            in_threads(self._solve, self.sides[0])
            items_objective = sum(in_threads(self._solve, self.sides[1]))
        users = slice(self.sides[0][-1][1])
        sizes = np.stack([self.vectors[users].square().sum(1), self.biases[users].square()], axis=1)
        return items_objective + float((self.penalties[users] * sizes).sum())


@njit(cache=True)
def _by_row(ratings: Array, starts: Array) -> tuple[Array, Array]:
    """For each user and each item in turn, the other side of its ratings, and their targets."""
    others, targets = np.empty(2 * len(ratings), np.int32), np.empty(2 * len(ratings), np.float32)
    free = starts.copy()
    for rating in ratings:
        for row, other in ((rating.user, rating.item), (rating.item, rating.user)):
            others[free[row]], targets[free[row]] = other, rating.target
            free[row] += 1
    return others, targets


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _solve_rows(
    first: int,
    end: int,
    starts: Array,
    others: Array,
    targets: Array,
    vectors: Array,
    biases: Array,
    penalties: Array,
    biased: bool,
) -> float:
    """Solves each row's ridge regression, and returns the sum of their minima."""
    dim = vectors.shape[1]
    size = dim + biased  # the unknowns; the column after them holds the targets
    block = np.ones((_GATHER, size + 1), np.float32)
    gram, part = np.empty((size + 1, size + 1), np.float32), np.empty((size + 1, size + 1), np.float32)
    objective = 0.0
    for row in range(first, end):
        if starts[row] == starts[row + 1]:
            continue
        for start in range(starts[row], starts[row + 1], _GATHER):
            count = min(_GATHER, starts[row + 1] - start)
            for n in range(count):
                other = others[start + n]
                for k in range(dim):
                    block[n, k] = vectors[other, k]
                block[n, size] = targets[start + n] - biases[other]
            np.dot(block[:count].T, block[:count], gram if start == starts[row] else part)
            if start > starts[row]:
                for i in range(size + 1):
                    for j in range(size + 1):
                        gram[i, j] += part[i, j]
        for k in range(size):
            gram[k, k] += penalties[row, 0 if k < dim else 1]
        objective += _solve_in_place(gram)
        for k in range(dim):
            vectors[row, k] = gram[size, k]
        if biased:
            biases[row] = gram[size, dim]
    return objective


@njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _solve_in_place(gram: Array) -> float:
    """Given [[A, b], [b, c]], leaves the x of `A x = b` in the last row and returns `c - b x`, by Cholesky's method."""
    size = len(gram) - 1
    minimum = np.float32(0)
    for j in range(size + 1):
        pivot = gram[j]
        for i in range(j, size + 1):
            line, dot = gram[i], np.float32(0)
            for k in range(j):
                dot += line[k] * pivot[k]
            if i == j:
                minimum = line[j] - dot
                line[j] = np.float32(1) / np.sqrt(minimum)  # the diagonal is kept inverted
            else:
                line[j] = (line[j] - dot) * pivot[j]
    x = gram[size]
    for i in range(size - 1, -1, -1):
        x[i] *= gram[i, i]
        line, known = gram[i], x[i]
        for k in range(i):
            x[k] -= line[k] * known
    return np.float64(minimum)
