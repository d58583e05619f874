"""Matrix factorization by stochastic gradient descent, shuffled or time-deterministic."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from crossfield.errors import require
from crossfield.kernels import sgd as sgd_kernels
from crossfield.kernels.threads import in_turns
from crossfield.models.mf import MF
from crossfield.schema import Array
from crossfield.training import hints
from crossfield.training.factorization import Factorization
from crossfield.training.learner import Problem

_RUNS = 2048  # a large block is shuffled in full once, and then in this many runs, which copy far faster
_HEAVIEST = 2  # the most weight that one update takes


class SGD(Factorization):
    """Ratings fall in a grid by user and item. Threads take blocks that share neither, a diagonal after a diagonal,
    and the result does not depend on how many threads there are."""

    about = " by stochastic gradient descent"

    def __init__(
        self,
        model: MF,
        problem: Problem,
        *,
        lr: float,
        bias_lr: float,
        lr_decay: float,
        l2: float,
        prior: float,
        bias_l2: float,
        bias_prior: float,
        init_std: float,
        taste: float,
    ) -> None:
        super().__init__(model, problem, [[prior, l2], [bias_prior, bias_l2]], init_std)
        require(lr > 0 and bias_lr >= 0 and 0 < lr_decay <= 1, "model.solver: lr and lr_decay must be above 0.")
        self.lr, self.bias_lr, self.lr_decay = lr, bias_lr * self.biased, lr_decay
        self.pieces = self._split_heavy_ratings() if self.weighted else None
        self.shares = (self.penalties / np.maximum(self.counts, 1)[:, None]).astype(np.float32)  # for each rating
        self.taste = 0 if problem.prior else taste
        self.grid = 8 if len(problem.train) < 2**25 else 32
        ratings, starts = sgd_kernels.sort_into_blocks(self.ratings, self.grid)
        self.blocks = np.split(ratings, starts[1:-1])
        for block, seed in zip(self.blocks, self._seeds(np.random.default_rng([problem.seed, 0, 3])), strict=True):
            block[:] = sgd_kernels.shuffled(block, seed, 1)
        self.visitor(self.vectors, self.biases, 0, 0)(ratings[:0])  # compiles, off the clock
        hints.taste_vectors(self.ratings[:2], self.totals, self.users, 2, np.random.default_rng(0))  # likewise

    def _split_heavy_ratings(self) -> Array:
        """One step of many times the usual size would overshoot. Returns how many ratings each row has become."""
        pieces = np.ceil(self.ratings["weight"] / _HEAVIEST).astype(np.int64)
        self.ratings["weight"] /= np.maximum(pieces, 1)
        self.ratings = np.repeat(self.ratings, pieces)
        self.counts = np.add(*(np.bincount(self.ratings[side], None, len(self.counts)) for side in ("user", "item")))
        return pieces

    def _seeds(self, rng: np.random.Generator) -> Array:
        return rng.integers(2**63, size=self.grid**2)

    def visitor(self, vectors: Tensor, biases: Tensor, lr: float, bias_lr: float) -> Callable[[Array], float]:
        """A function that updates these weights from ratings, in order, and returns their squared error."""
        rates = np.array([lr, bias_lr], np.float32)
        keeps = 1 / (1 + rates * self.shares)  # dividing, so that a heavy penalty on a rare row cannot overshoot zero
        arguments = vectors.numpy(), biases.numpy(), keeps, rates[0], rates[1], (0,) * vectors.shape[1]
        return lambda ratings: sgd_kernels.visit(ratings, *arguments, self.weighted, self.centres)

    def on_train_start(self) -> None:
        """Here, and not on construction, so that it counts as training time."""
        if self.taste and self.epoch == 0:
            from threadpoolctl import threadpool_limits

            rng = np.random.default_rng([self.problem.seed, 0, 2])
            with threadpool_limits(1, user_api="blas"):  # BLAS may round differently with more threads
                tastes = hints.taste_vectors(self.ratings, self.totals, self.users, self.vectors.shape[1], rng)
            self.vectors += self.taste * torch.from_numpy(tastes)

    def rates(self) -> tuple[float, float]:
        return self.lr * self.lr_decay**self.epoch, self.bias_lr * self.lr_decay**self.epoch

    def run_epoch(self) -> float:
        rng = np.random.default_rng([self.problem.seed, self.epoch, 1])
        seeds, columns = self._seeds(rng), rng.permutation(self.grid)
        visit = self.visitor(self.vectors, self.biases, *self.rates())

        def visit_block(block: int) -> float:
            ratings = self.blocks[block]
            return visit(sgd_kernels.shuffled(ratings, seeds[block], len(ratings) // _RUNS + 1))

        def stripes(block: int) -> tuple[int, int]:
            return block // self.grid, self.grid + block % self.grid

        order = []
        for shift in rng.permutation(self.grid):
            diagonal = [row * self.grid + columns[(row + shift) % self.grid] for row in range(self.grid)]
            order += sorted(diagonal, key=lambda block: -len(self.blocks[block]))
        return sum(in_turns(visit_block, order, stripes))


class TimeSGD(SGD):
    """Shuffled epochs, then closing passes that visit the latest ratings last (Chen et al., KDD Cup 2011).

    The closing passes run on a copy after every epoch, so each epoch is judged as if the run ended there.
    """

    about = " in which the latest ratings count most"
    needs = ("user", "item", "time")

    def __init__(
        self,
        model: MF,
        problem: Problem,
        *,
        order: Literal["user", "global"],
        closing_passes: int | Literal["all"],
        closing_lr: float,
        closing_bias_lr: float,
        recent_epochs: int,
        recent_ratings: int,
        **shuffled: float,
    ) -> None:
        super().__init__(model, problem, **shuffled)
        self.every_epoch = closing_passes == "all"
        self.closing_rates = closing_lr, closing_bias_lr * self.biased
        time = problem.train["time"] if self.pieces is None else np.repeat(problem.train["time"], self.pieces)
        ratings = self.ratings[np.argsort(time, kind="stable")]
        from_end = sgd_kernels.ranks_from_end(ratings, len(self.counts))
        self.ordered = ratings[np.argsort(-from_end, kind="stable")] if order == "user" else ratings
        recent = ratings[from_end < recent_ratings][np.argsort(-from_end[from_end < recent_ratings], kind="stable")]
        self.closing = [self.ordered] * (0 if closing_passes == "all" else closing_passes) + [recent] * recent_epochs

    def run_epoch(self) -> float:
        if self.every_epoch:
            return self.visitor(self.vectors, self.biases, *self.rates())(self.ordered)
        return super().run_epoch()

    def final_weights(self) -> tuple[Tensor, Tensor]:
        vectors, biases = torch.clone(self.vectors), torch.clone(self.biases)
        visit = self.visitor(vectors, biases, *self.closing_rates)
        for ratings in self.closing:
            visit(ratings)
        return vectors, biases
