"""The embedding table's optimizer, whose step costs what the batch touches.

It is Adam without momentum, with one second moment for each row. L2 shrinks every row at every step, by
`exp(-rate * penalty)` at the row's latest rate. A row that a batch does not touch keeps that rate, so the shrinking
that it has missed is one exponential, applied whenever the row is read.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from crossfield.kernels import rows as row_kernels
from crossfield.kernels.rows import BETA, DECAY, EPSILON, LAST, MOST_DECAY, PENALTY
from crossfield.kernels.threads import worth_threads
from crossfield.models.base import embeddings, pool
from crossfield.schema import Array, Layout

Lookup = tuple[Tensor, Tensor]  # ids, and their embeddings or the gradient of those


class RowOptimizer(nn.Module):
    """Kernels do the work on a CPU. Elsewhere, tensor operations do the same without waiting for the device."""

    state: Tensor

    def __init__(self, layout: Layout, lr: float, penalty: Array) -> None:
        super().__init__()
        self.layout, self.lr = layout, lr
        self.register_buffer("state", torch.zeros(len(penalty), 4))
        self.state[:, PENALTY] = torch.from_numpy(penalty)
        self._position = np.full(len(penalty), -1, np.int32)
        self._sums: Tensor | None = None
        # Threads take runs of this list, so it deals out the fields with most values, which cost most.
        by_size, threads = np.argsort(layout.sizes)[::-1], torch.get_num_threads()
        self._fields = np.concatenate([by_size[thread::threads] for thread in range(threads)])

    def shrinkage(self, steps: int, ids: Tensor | slice = slice(None)) -> Tensor:
        """What each stored row must be multiplied by, after `steps` steps."""
        state = self.state[ids]
        return (state[..., DECAY] * (state[..., LAST] - steps)).clamp_(min=-MOST_DECAY).exp_().unsqueeze(-1)

    def lookup(self, table: Tensor, ids: Tensor, steps: int) -> Tensor:
        """Field embeddings [batch, fields, width] after `steps` steps."""
        if not table.is_cpu:
            return self.lookup_with_tensors(table, ids, steps)
        return embeddings(table, self.state.numpy(), ids, self.layout, steps)

    def lookup_items(self, table: Tensor, ids: Tensor, steps: int) -> Tensor:
        """[ids] to [ids, width]."""
        if not table.is_cpu:
            return table[ids] * self.shrinkage(steps, ids)
        rows = torch.empty(len(ids), table.shape[1])
        arrays = table.numpy(), self.state.numpy(), ids.numpy().reshape(-1, 1), np.arange(2)
        row_kernels.lookup(*arrays, steps, rows.unsqueeze(1).numpy(), worth_threads(rows.numel()))
        return rows

    def step(self, table: Tensor, ids: Tensor, gradient: Tensor, steps: int, items: Lookup | None = None) -> None:
        """Takes step number `steps + 1`, given the gradient of what `lookup` returned, and that of any more `items`."""
        if not table.is_cpu:
            return self.step_with_tensors(table, ids, gradient, steps, items)
        arrays = table.numpy(), self.state.numpy(), ids.numpy(), self._starts(ids), gradient.contiguous().numpy()
        fields = self._fields if items is None else self._fields[self._fields != self.layout.item]
        row_kernels.step(*arrays, fields, self._position, steps, self.lr, worth_threads(gradient.numel()))
        if items is not None:  # they share the item field's rows, so all their gradients make one step
            ids, gradient = (
                torch.cat([own[:, self.layout.item], more]).unsqueeze(1)
                for own, more in zip((ids, gradient), items, strict=True)
            )
            arrays = table.numpy(), self.state.numpy(), ids.numpy(), np.arange(2), gradient.numpy()
            row_kernels.step(*arrays, np.arange(1), self._position, steps, self.lr, False)  # one field

    def _starts(self, ids: Tensor) -> Array:
        return np.array(self.layout.slot_starts(ids.shape[1]))

    def lookup_with_tensors(self, table: Tensor, ids: Tensor, steps: int) -> Tensor:
        return pool(table[ids] * self.shrinkage(steps, ids), ids, self.layout)

    def step_with_tensors(
        self, table: Tensor, ids: Tensor, gradient: Tensor, steps: int, items: Lookup | None = None
    ) -> None:
        single, multi = self.layout.single, self.layout.multi
        if multi:  # padding repeats its field's first value, with no gradient
            bags = ids[:, single:].unflatten(1, (multi, -1))
            share = (bags >= 0) / (bags >= 0).sum(2, keepdim=True)
            spread = gradient[:, single:].unsqueeze(2) * share.unsqueeze(3)
            gradient = torch.cat([gradient[:, :single], spread.flatten(1, 2)], dim=1)
            ids = torch.cat([ids[:, :single], bags.where(bags >= 0, bags[:, :, :1]).flatten(1)], dim=1)
        # An id that repeats computes the same new row each time, so there is no need to find the unique ones.
        ids, gradient = ids.flatten().long(), gradient.flatten(0, 1)
        if items is not None:
            ids, gradient = torch.cat([ids, items[0]]), torch.cat([gradient, items[1]])
        self._sums = torch.zeros_like(table) if self._sums is None else self._sums
        g = self._sums.index_put_((ids,), gradient, accumulate=True)[ids]
        self._sums.index_fill_(0, ids, 0)
        w, state = table[ids] * self.shrinkage(steps, ids), self.state[ids]
        moment, _, last, penalty = state.unbind(1)
        now = torch.ones_like(last) + steps
        moment = moment * (math.log(BETA) * (now - last)).exp() + (1 - BETA) * g.square().mean(1)
        spread = (moment / -(math.log(BETA) * now).expm1()).sqrt() + penalty * w.square().mean(1).sqrt()
        rate = self.lr / (spread + EPSILON)
        decay = (rate * penalty).clamp(max=MOST_DECAY)
        table[ids] = (w - rate.unsqueeze(1) * g) * (-decay).exp().unsqueeze(1)
        self.state[ids] = torch.stack([moment, decay, now, penalty], dim=1)
