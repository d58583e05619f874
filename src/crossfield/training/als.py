"""Matrix factorization by alternating least squares."""

import numpy as np
import torch

from crossfield.errors import require
from crossfield.kernels import als as als_kernels
from crossfield.kernels.threads import in_threads
from crossfield.models.mf import MF
from crossfield.training.factorization import Factorization
from crossfield.training.learner import Problem


class ALS(Factorization):
    """Each epoch solves every user's ridge regression exactly, then every item's, so the objective never rises."""

    about = " by alternating least squares"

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
        self.others, self.targets = als_kernels.by_row(self.ratings, self.ratings["target"], self.starts)
        self.roots = None
        if self.weighted:
            self.roots = als_kernels.by_row(self.ratings, self.ratings["weight"], self.starts)[1] ** 0.5
        users, rows = model.layout.offsets[1:3]
        work = self.counts + self.vectors.shape[1]
        self.sides = [als_kernels.balanced_runs(work[first:end], first) for first, end in ((0, users), (users, rows))]
        self._solve((0, 0))  # compiles, off the clock

    def _solve(self, rows: tuple[int, int]) -> float:
        weights = self.vectors.numpy(), self.biases.numpy(), self.vectors.numpy()
        ratings = self.starts, self.others, self.targets
        return als_kernels.solve_rows(
            *rows, *ratings, self.roots, *weights, self.penalties, self.centres, None, self.biased
        )

    def run_epoch(self) -> float:
        in_threads(self._solve, self.sides[0])
        items_objective = sum(in_threads(self._solve, self.sides[1]))
        users = slice(self.sides[0][-1][1])
        vectors, biases = self.vectors[users], self.biases[users]
        if self.centres is not None:
            centres = torch.from_numpy(self.centres[users])
            vectors, biases = vectors - centres[:, :-1], biases - centres[:, -1]
        sizes = np.stack([vectors.square().sum(1), biases.square()], axis=1)
        return items_objective + float((self.penalties[users] * sizes).sum())
