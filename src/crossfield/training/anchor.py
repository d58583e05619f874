"""Holds a network near the trained one that it continues: the old weights are the prior for the new rows."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from crossfield.models.base import Network, pool
from crossfield.schema import Array
from crossfield.training.learner import Problem

_SAMPLE_IDS, _MOST_ROWS = 1 << 16, 2048
_NEWTON_STEPS = 8


class Anchor(nn.Module):
    """Takes the network's table, and leaves it zeros in which to learn the change, so that L2 shrinks only that.

    `curvature` is how much one old row resists a change, for each row of the table: its field's Fisher information.
    """

    table: Tensor

    def __init__(self, model: Network, problem: Problem, click_rate: float) -> None:
        super().__init__()
        self.layout, train = model.layout, problem.train
        size = min(_SAMPLE_IDS // train.ids_per_row + 1, _MOST_ROWS)
        ids = torch.tensor(
            model.inputs(train.batch()[np.random.default_rng(problem.seed).integers(len(train), size=size)])
        )
        logits, slopes = _logits_and_slopes(model, ids)
        # The old model may have seen another share of the negative rows, and the click rate may have moved.
        offset = math.log(problem.negative_rate)
        logits += (shift := _shift_to_rate(logits + offset, click_rate))
        model.bias.data += shift
        kept = torch.sigmoid(logits + offset) * (1 - torch.sigmoid(logits))
        fisher = torch.einsum("b,bfi,bfj->fij", kept / size, slopes, slopes)
        # The mean of its eigenvalues, weighted by themselves: a row moves mostly where the loss is steep.
        steepness = fisher.square().sum((1, 2)) / torch.einsum("fii->f", fisher).clamp(min=1e-20)
        self.curvature: Array = np.repeat(steepness.numpy(), self.layout.sizes)
        self.register_buffer("table", model.table.detach().clone(), persistent=False)
        model.table.zero_()

    def forward(self, ids: Tensor) -> Tensor:
        return pool(functional.embedding(ids.clamp(min=0), self.table), ids, self.layout)


def _logits_and_slopes(model: Network, ids: Tensor) -> tuple[Tensor, Tensor]:
    """[rows], and each logit's gradient by each field's embedding, [rows, fields, width]."""
    looked_up: list[Tensor] = []

    def lookup(some: Tensor) -> Tensor:
        looked_up.append(pool(model.table[some.clamp(min=0)], some, model.layout).requires_grad_())
        return looked_up[-1]

    model.training_lookup = lookup
    logits = model.eval()(ids)
    model.training_lookup = None
    gradients = torch.autograd.grad(logits.sum(), looked_up, materialize_grads=True)
    return logits.detach(), torch.stack(gradients).sum(0)


def _shift_to_rate(logits: Tensor, rate: float) -> float:
    shift = 0.0
    for _ in range(_NEWTON_STEPS):
        p = torch.sigmoid(logits.double() + shift)
        shift += float(((rate - p.mean()) / (p * (1 - p)).mean()).nan_to_num().clamp(-2, 2))
    return shift
