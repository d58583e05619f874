"""Matrix factorization of implicit feedback, by alternating least squares."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from crossfield.errors import require
from crossfield.kernels.interactions import grouped
from crossfield.models.ials import IALS
from crossfield.training.learner import Problem
from crossfield.training.lightning import LightningLearner


class ImplicitALS(LightningLearner):
    """An epoch, which is one Lightning step, solves every user's ridge regression exactly and then every item's."""

    tasks = ("ranking",)
    vectors: Tensor

    def __init__(self, model: IALS, problem: Problem, *, epochs: int, init_std: float) -> None:
        super().__init__(model, problem)
        assert problem.interactions is not None
        require(epochs > 0, "model.solver.epochs must be at least 1.")
        self.automatic_optimization, self.most_epochs, self.loss = False, epochs, 0.0
        log, dim = problem.interactions.distinct(), len(model.gram)
        starts = np.append(0, np.bincount(log.items, minlength=log.catalogue).cumsum())
        by_item = grouped(log.items, starts)
        self.of_users = model.regressions(log.starts, log.items, log.strengths)
        self.of_items = model.regressions(starts, log.users[by_item], log.strengths[by_item])
        self.constant_loss = 1 + model.alpha * float(log.strengths.mean())
        start = np.random.default_rng(problem.seed).standard_normal((log.catalogue, dim), np.float32) * init_std
        self.register_buffer("vectors", torch.tensor(start * (np.diff(starts) > 0)[:, None]))
        self.users = torch.zeros(len(log), dim)
        idle = model.regressions(np.zeros(2, np.int64), log.items, log.strengths[:0])
        idle.solve(self.vectors, model.gram, self.users)  # compiles, off the clock

    def configure_optimizers(self) -> None:
        return None

    def batches(self) -> Iterator[int]:
        yield self.epoch

    def training_step(self, _: int) -> None:
        self.of_users.solve(self.vectors, self.vectors.T @ self.vectors, self.users)
        minima = self.of_items.solve(self.users, self.users.T @ self.users, self.vectors)
        on_users = self.of_users.penalties[:, 0] @ self.users.square().sum(1).numpy()
        # The kernel's squared targets exceed the confidences by the sum of the targets.
        self.loss = (minima + on_users - self.of_items.targets.sum(dtype=float)) / len(self.of_items.targets)

    def epoch_loss(self) -> float:
        return float(self.loss)

    def export(self, model: IALS) -> None:
        model.hold(self.vectors)
