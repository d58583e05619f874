"""Fits a network: AdamW for its dense layers, the row optimizer for its table, and an average of both over time."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from crossfield.errors import require
from crossfield.models.base import Network
from crossfield.training.batches import Forgetting, default_batch_size, shuffled_buffers
from crossfield.training.rows import RowOptimizer
from crossfield.training.solver import Problem, Solver


class Backprop(Solver):
    """Minimises the summed log loss plus `l2 / 2 * count^l2_power * |row|^2` for each row of the table."""

    needs = ("label",)
    spreads = True

    def __init__(
        self,
        model: Network,
        problem: Problem,
        *,
        lr: float,
        table_lr: float,
        l2: float,
        l2_power: float,
        weight_decay: float,
        forget: float,
        average: float,
    ) -> None:
        super().__init__(model, problem)
        require(
            min(lr, table_lr) > 0 and min(l2, weight_decay, forget) >= 0, "model.solver: a rate or penalty is too low."
        )
        require(0 <= average <= 1, "model.solver.average must be from 0 to 1.")
        self.model, self.lr, self.weight_decay, self.average = model, lr, weight_decay, average
        self.logit_shift = math.log(problem.negative_rate)

        positives = np.count_nonzero(problem.train["label"])
        negatives = (len(problem.train) - positives) * problem.negative_rate
        nn.init.constant_(model.bias, math.log(positives / negatives))
        self.batch_size = problem.batch_size or default_batch_size(positives + negatives)
        self.steps_per_epoch = math.ceil((positives + negatives) / self.batch_size)
        counts = problem.counts * (positives + negatives) / len(problem.train)
        penalty = l2 * np.maximum(counts, 1) ** l2_power / (positives + negatives)
        self.rows = RowOptimizer(model.layout, table_lr, penalty.astype(np.float32))
        self.forgetting = Forgetting(model.layout, problem.counts, problem.train.slots, forget)

        self.steps = self.averaged_steps = 0
        self.means = nn.ParameterList(nn.Parameter(p.detach().clone(), requires_grad=False) for p in model.parameters())
        # Averaging reads the whole table, so a larger table is read less often, at the same cost for each step.
        self.average_every = max(4, math.ceil(2 * len(penalty) / (self.batch_size * model.layout.fields)))
        self.losses: list[Tensor] = []
        nothing = torch.empty(0, problem.train.slots, dtype=torch.int32)
        self.rows.step(model.table, nothing, self.rows.lookup(model.table, nothing, 0), 0)  # compiles, off the clock

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trained = [p for p in self.model.parameters() if p.requires_grad]
        groups = [
            {"params": [p for p in trained if p.ndim > 1], "weight_decay": self.weight_decay},
            {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0},
        ]
        return torch.optim.AdamW(groups, lr=self.lr, fused=True)

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        problem, rank, ranks = self.problem, self.global_rank, self.trainer.world_size
        shared = np.random.default_rng([problem.seed, self.epoch])
        own = np.random.default_rng([problem.seed, self.epoch, 1 + rank])
        torch.manual_seed(own.integers(2**63))
        for ids, labels in shuffled_buffers(problem.train, self.batch_size, problem.negative_rate, shared, rank, ranks):
            self.forgetting(ids, own)
            steps = min(math.ceil(len(ids) * ranks / self.batch_size), len(ids))
            tensors = (torch.from_numpy(array).to(self.device).tensor_split(steps) for array in (ids, labels))
            yield from zip(*tensors, strict=True)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        self.ids, labels = batch
        self.f = self.rows.lookup(self.model.table, self.ids, self.steps).requires_grad_()
        loss = functional.binary_cross_entropy_with_logits(self.model.score(self.f) + self.model.bias, labels)
        self.losses.append(loss.detach())
        return loss

    def on_after_backward(self) -> None:
        ids, gradient = self.ids, self.f.grad
        assert gradient is not None
        if (ranks := self.trainer.world_size) > 1:  # every rank takes the same step, from all the ranks' rows
            ids, gradient = (self.trainer.strategy.all_gather(x).flatten(0, 1) for x in (ids, gradient / ranks))
        self.rows.step(self.model.table, ids, gradient, self.steps)
        self.steps += 1

    def on_train_batch_end(self, *_: object) -> None:
        if self.average and self.steps % self.average_every == 0:
            self._update_means()

    @torch.no_grad()
    def _update_means(self) -> None:
        """Step t counts in proportion to `t^(1 / average - 1)`: the mean leans on the last `average` of the run."""
        if self.steps == self.averaged_steps:
            return
        kept = (self.averaged_steps / self.steps) ** (1 / self.average) if self.average else 0
        for mean, weight in zip(self.means, self.model.parameters(), strict=True):
            if weight is self.model.table:
                mean.mul_(kept).addcmul_(weight, self.rows.shrinkage(self.steps), value=1 - kept)
            else:
                mean.lerp_(weight, 1 - kept)
        self.averaged_steps = self.steps

    def epoch_loss(self) -> float:
        losses, self.losses = self.losses, []
        return float(self.trainer.strategy.reduce(torch.stack(losses).mean()))

    def export(self, model: Network) -> None:
        self._update_means()
        for weight, mean in zip(model.parameters(), self.means, strict=True):
            weight.data = mean.data

    def get_extra_state(self) -> tuple[int, int]:
        return self.steps, self.averaged_steps

    def set_extra_state(self, state: tuple[int, int]) -> None:
        self.steps, self.averaged_steps = state
