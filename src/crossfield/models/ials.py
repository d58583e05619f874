from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from crossfield.data.interactions import Interactions
from crossfield.errors import require
from crossfield.kernels.als import balanced_runs, solve_rows
from crossfield.kernels.threads import in_threads
from crossfield.models.ranker import Ranker
from crossfield.schema import Array, Layout


@dataclass(frozen=True)
class Regressions:
    """One side's ridge regressions. Row r has met `others[starts[r] : starts[r + 1]]`."""

    starts: Array
    others: Array
    roots: Array  # of the confidences less 1
    targets: Array
    penalties: Array

    def solve(self, fixed: Tensor, gram: Tensor, out: Tensor) -> float:
        """Writes each row's vector, given the other side's and their Gram matrix. Returns the sum of the minima."""
        ratings, no_biases = (self.starts, self.others, self.targets, self.roots), np.zeros(len(fixed), np.float32)
        weights = fixed.numpy(), no_biases, out.numpy()

        def solve_run(run: tuple[int, int]) -> float:
            return solve_rows(*run, *ratings, *weights, self.penalties, None, gram.numpy(), False)

        return sum(in_threads(solve_run, balanced_runs(np.diff(self.starts) + fixed.shape[1])))


class IALS(Ranker):
    """Matrix factorization for implicit feedback (Hu, Koren and Volinsky, ICDM 2008).

    Every user and item pair has the target 0 and the confidence 1, or the target 1 and the confidence
    `1 + alpha * strength` if it has events. A vector with n such pairs has the penalty `prior + l2 * n`.
    A user's vector is solved from their events when it is needed.
    """

    vectors: Tensor
    gram: Tensor

    def __init__(self, layout: Layout, *, dim: int, alpha: float, prior: float, l2: float) -> None:
        super().__init__(layout)
        require(min(dim, alpha, prior) > 0 <= l2, "model.dim, alpha and prior must be above 0, and l2 not below it.")
        self.alpha, self.prior, self.l2 = alpha, prior, l2
        self.register_buffer("vectors", torch.empty(0, dim))
        self.register_buffer("gram", torch.empty(dim, dim))

    def regressions(self, starts: Array, others: Array, strengths: Array) -> Regressions:
        """The Gram matrix of all rows stands for a confidence of 1 everywhere, so only the excess is summed."""
        excess = np.float32(self.alpha) * strengths
        penalties = self.prior + self.l2 * np.diff(starts)[:, None]
        return Regressions(starts, others, np.sqrt(excess), 1 + 1 / excess, penalties.astype(float))

    def add_scores(self, events: Interactions, log: Interactions, weight: float, out: Array, kept: int = 1) -> None:
        own, users = events.distinct(), torch.zeros(len(events), len(self.gram))
        self.regressions(own.starts, own.items, own.strengths).solve(self.vectors, self.gram, users)
        torch.from_numpy(out).addmm_(users, self.vectors.T, beta=kept, alpha=weight)

    def write_scores(self, events: Interactions, log: Interactions, weight: float, out: Array) -> None:
        self.add_scores(events, log, weight, out, kept=0)
