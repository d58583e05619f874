"""What the learners of matrix factorization share."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from crossfield.errors import require
from crossfield.models.mf import MF
from crossfield.schema import FALLBACK, Array
from crossfield.training import hints
from crossfield.training.learner import Problem
from crossfield.training.lightning import LightningLearner

RATING = np.dtype([("user", np.int32), ("item", np.int32), ("target", np.float32)])
WEIGHTED_RATING = np.dtype([*RATING.descr, ("weight", np.float32)])


class Factorization(LightningLearner):
    """Minimises the squared error plus, for a user or item with n ratings, `(prior + l2 * n) * |vector|^2` and
    `(bias_prior + bias_l2 * n) * bias^2`.

    Targets are scaled to unit variance, so the same settings suit stars, percentages and clicks. A Lightning step is
    one whole epoch. With weights, n is their sum. In a run that continues a model, the penalties pull towards
    `centres`, and not towards zero.
    """

    tasks = ("rating", "click")
    needs: tuple[str, ...] = ("user", "item")
    continues = True
    vectors: Tensor
    biases: Tensor

    def __init__(self, model: MF, problem: Problem, ridge: list[list[float]], init_std: float) -> None:
        super().__init__(model, problem)
        require(np.min(ridge) >= 0, "model.solver: a penalty is negative.")
        self.automatic_optimization = False
        self.offset = 0.0 if problem.task == "rating" else None  # a squared error makes no logits
        self.biased, self.ridge, self.loss = model.biased, np.array(ridge), 0.0
        train, targets = problem.train, problem.train[problem.target]
        weights = train.get("weight")
        self.weighted = weights is not None or None  # Numba compiles away what depends on a None
        self.mean = float(model.mean) if problem.prior else train.mean(problem.target)
        spread = targets.std(dtype=float) if weights is None else np.cov(targets, aweights=weights, ddof=0) ** 0.5
        self.scale = float(spread) or 1.0
        self.constant_loss = self.scale**2

        self.users = model.layout.offsets[1]
        self.ratings = self._read_ratings()
        self.counts = problem.counts[: len(model.vectors)]
        self.totals = self.counts if weights is None else hints.weight_totals(self.ratings, len(self.counts))
        self.penalties = np.stack([np.ones(len(self.counts)), self.totals], axis=1) @ self.ridge.T  # [vector, bias]
        self.centres: Array | None = None
        if problem.prior:
            self.expected = np.zeros(len(self.counts), np.float32)
            vectors, biases = model.vectors / self.scale**0.5, model.biases / self.scale
            self._hold_near(vectors.numpy(), biases.numpy(), problem.prior.counts[: len(vectors)])
        else:
            # Biases are fitted, and penalised, as differences from these.
            self.expected = hints.popularity_biases(self.ratings, self.totals, self.users) * self.biased
            self.ratings["target"] -= self.expected[self.ratings["item"]]
            start = np.random.default_rng(problem.seed).standard_normal(model.vectors.shape, np.float32) * init_std
            vectors, biases = torch.from_numpy(start * (self.totals > 0)[:, None]), torch.zeros(len(self.counts))
        # Torch aligns its memory to cache lines, which NumPy does not.
        self.register_buffer("vectors", vectors.clone())
        self.register_buffer("biases", biases)

    def _hold_near(self, vectors: Array, biases: Array, earlier: Array) -> None:
        """Stands in for the earlier ratings with a penalty about the weights that they gave, as steep as their loss.

        Each adds 1 to a bias's curvature, and to a vector's the mean square of the other side's coordinates.
        """
        squares = np.square(vectors).mean(1) * earlier
        users, items = (side.sum() / max(earlier.sum() / 2, 1) for side in np.split(squares, [self.users]))
        steepness = np.ones((len(earlier), 2))
        steepness[: self.users, 0], steepness[self.users :, 0] = items, users
        held = self.ridge[:, 0] + earlier[:, None] * (self.ridge[:, 1] + steepness)
        self.penalties = held + self.totals[:, None] * self.ridge[:, 1]
        shares = np.divide(held, self.penalties, out=np.ones_like(held), where=self.penalties > 0)
        self.centres = np.column_stack([vectors * shares[:, :1], biases * shares[:, 1]]).astype(np.float32)

    def _read_ratings(self) -> Array:
        train = self.problem.train
        ratings, start = np.empty(len(train), WEIGHTED_RATING if self.weighted else RATING), 0
        if self.weighted:
            ratings["weight"] = train["weight"]
        for ids in (block.ids for block in train.blocks()):
            block = ratings[start : start + len(ids)]
            block["user"], block["item"] = ids[:, 0], ids[:, 1]
            block["target"] = (train[self.problem.target][start : start + len(ids)] - self.mean) / self.scale
            start += len(ids)
        return ratings

    def run_epoch(self) -> float:
        """Returns the summed loss."""
        raise NotImplementedError

    def final_weights(self) -> tuple[Tensor, Tensor]:
        return self.vectors, self.biases

    def configure_optimizers(self) -> None:
        return None

    def batches(self) -> Iterator[int]:
        yield self.epoch

    def training_step(self, _: int) -> None:
        self.loss = self.run_epoch() * self.scale**2 / len(self.problem.train)

    def epoch_loss(self) -> float:
        return self.loss

    def export(self, model: MF) -> None:
        vectors, biases = self.final_weights()
        torch.mul(vectors, self.scale**0.5, out=model.vectors)
        torch.mul(biases + torch.from_numpy(self.expected), self.scale, out=model.biases)
        model.vectors[[offset + FALLBACK for offset in model.layout.offsets[:2]]] = 0
        model.mean.fill_(self.mean)
        model.ridge.copy_(torch.from_numpy(self.ridge * [[self.scale], [1]]))
