from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crossfield.data.interactions import Interactions
from crossfield.errors import require
from crossfield.kernels.als import balanced_runs, solve_rows
from crossfield.kernels.threads import in_threads
from crossfield.kernels.top_k import TOGETHER, all_products, as_panels, empty_lists, select_products, user_tasks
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

    def __init__(self, layout: Layout, *, dim: int, alpha: float, prior: float, l2: float) -> None:
        super().__init__(layout)
        require(min(dim, alpha, prior) > 0 <= l2, "model.dim, alpha and prior must be above 0, and l2 not below it.")
        self.alpha, self.prior, self.l2 = alpha, prior, l2
        self.register_buffer("vectors", torch.empty(0, dim))
        self.gram = torch.empty(dim, dim)

    def regressions(self, starts: Array, others: Array, strengths: Array) -> Regressions:
        """The Gram matrix of all rows stands for a confidence of 1 everywhere, so only the excess is summed."""
        excess = np.float32(self.alpha) * strengths
        penalties = self.prior + self.l2 * np.diff(starts)[:, None]
        return Regressions(starts, others, np.sqrt(excess), 1 + 1 / excess, penalties.astype(float))

    def hold(self, vectors: Tensor) -> None:
        """Takes the items' vectors."""
        self.vectors, self.gram = vectors, vectors.T @ vectors
        self._panels = as_panels(vectors.numpy())

    def load_state_dict(self, state: Mapping[str, Tensor], *args: Any, **options: Any) -> None:  # type: ignore[override]
        self.hold(state["vectors"])

    def add_scores(self, events: Interactions, log: Interactions, weight: float, out: Array, add: bool = True) -> None:
        all_products(np.float32(weight) * self._users(events), self._panels, add, out)

    def write_scores(self, events: Interactions, log: Interactions, weight: float, out: Array) -> None:
        self.add_scores(events, log, weight, out, add=False)

    def best_items(self, events: Interactions, starts: Array, left_out: Array, k: int) -> tuple[Array, Array]:
        """Each user's items and their scores, less their sorted `left_out[starts[u] : starts[u + 1]]`."""
        users, items = self._users(events), len(self.vectors)
        best, values = empty_lists(len(events), min(k, items))

        def fill(some: slice) -> None:
            own = users[some.start :]
            select_products(own, self._panels, items, starts[some.start :], left_out, best[some], values[some])

        in_threads(fill, user_tasks(len(events)))
        return best, values

    def _users(self, events: Interactions) -> Array:
        """Their vectors, and zeros to fill the last group."""
        own, users = events.distinct(), torch.zeros(len(events) + TOGETHER, len(self.gram))
        self.regressions(own.starts, own.items, own.strengths).solve(self.vectors, self.gram, users)
        return users.numpy()
