"""The embedding table's optimizer, whose step costs what the batch touches.

It is Adam without momentum, with one second moment for each row. L2 shrinks every row at every step, by
`exp(-rate * penalty)` at the row's latest rate. A row that a batch does not touch keeps that rate, so the shrinking
that it has missed is one exponential, applied whenever the row is read.
"""

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor, nn

from crossfield.models.base import pool
from crossfield.schema import Array, Layout
from crossfield.threads import match_torch_threads

MOMENT, DECAY, LAST, PENALTY = range(4)  # the columns of the state
BETA, EPSILON = 0.999, 1e-12
_MOST_DECAY = 25.0  # past this a row is as good as zero, and further on lie slow denormal numbers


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
        match_torch_threads()

    def shrinkage(self, steps: int, ids: Tensor | slice = slice(None)) -> Tensor:
        """What each stored row must be multiplied by, after `steps` steps."""
        state = self.state[ids]
        return (state[..., DECAY] * (state[..., LAST] - steps)).clamp_(min=-_MOST_DECAY).exp_().unsqueeze(-1)

    def lookup(self, table: Tensor, ids: Tensor, steps: int) -> Tensor:
        """Field embeddings [batch, fields, width] after `steps` steps."""
        if not table.is_cpu:
            return self.lookup_with_tensors(table, ids, steps)
        f = torch.empty(len(ids), self.layout.fields, table.shape[1])
        _lookup(table.numpy(), self.state.numpy(), ids.numpy(), self._starts(ids), steps, f.numpy())
        return f

    def step(self, table: Tensor, ids: Tensor, gradient: Tensor, steps: int) -> None:
        """Takes step number `steps + 1`, given the gradient of what `lookup` returned."""
        if not table.is_cpu:
            return self.step_with_tensors(table, ids, gradient, steps)
        arrays = table.numpy(), self.state.numpy(), ids.numpy(), self._starts(ids), gradient.contiguous().numpy()
        _step(*arrays, self._position, steps, self.lr)

    def _starts(self, ids: Tensor) -> Array:
        return np.array(self.layout.slot_starts(ids.shape[1]))

    def lookup_with_tensors(self, table: Tensor, ids: Tensor, steps: int) -> Tensor:
        return pool(table[ids] * self.shrinkage(steps, ids), ids, self.layout)

    def step_with_tensors(self, table: Tensor, ids: Tensor, gradient: Tensor, steps: int) -> None:
        single, multi = self.layout.single, self.layout.multi
        if multi:  # padding repeats its field's first value, with no gradient
            bags = ids[:, single:].unflatten(1, (multi, -1))
            share = (bags >= 0) / (bags >= 0).sum(2, keepdim=True)
            spread = gradient[:, single:].unsqueeze(2) * share.unsqueeze(3)
            gradient = torch.cat([gradient[:, :single], spread.flatten(1, 2)], dim=1)
            ids = torch.cat([ids[:, :single], bags.where(bags >= 0, bags[:, :, :1]).flatten(1)], dim=1)
        # An id that repeats computes the same new row each time, so there is no need to find the unique ones.
        ids = ids.flatten().long()
        self._sums = torch.zeros_like(table) if self._sums is None else self._sums
        g = self._sums.index_put_((ids,), gradient.flatten(0, 1), accumulate=True)[ids]
        self._sums.index_fill_(0, ids, 0)
        w, state = table[ids] * self.shrinkage(steps, ids), self.state[ids]
        moment, _, last, penalty = state.unbind(1)
        moment = moment * BETA ** (steps + 1 - last) + (1 - BETA) * g.square().mean(1)
        spread = (moment / (1 - BETA ** (steps + 1))).sqrt() + penalty * w.square().mean(1).sqrt()
        rate = self.lr / (spread + EPSILON)
        decay = (rate * penalty).clamp(max=_MOST_DECAY)
        table[ids] = (w - rate.unsqueeze(1) * g) * (-decay).exp().unsqueeze(1)
        self.state[ids] = torch.stack([moment, decay, torch.full_like(last, steps + 1), penalty], dim=1)


@njit(cache=True, parallel=True, fastmath=True, error_model="numpy")
def _lookup(table: Array, state: Array, ids: Array, starts: Array, steps: int, f: Array) -> None:
    for b in prange(len(ids)):
        for field in range(len(starts) - 1):
            count = _count(ids, b, starts[field], starts[field + 1])
            for slot in range(count):
                row = ids[b, starts[field] + slot]
                scale = _shrinkage(state, row, steps) / np.float32(count)
                if slot == 0:
                    for m in range(table.shape[1]):
                        f[b, field, m] = scale * table[row, m]
                else:
                    for m in range(table.shape[1]):
                        f[b, field, m] += scale * table[row, m]


@njit(cache=True, parallel=True, fastmath=True, error_model="numpy")
def _step(
    table: Array, state: Array, ids: Array, starts: Array, gradient: Array, position: Array, steps: int, lr: float
) -> None:
    for field in prange(len(starts) - 1):  # fields share no rows, so the threads need no locks
        _step_field(table, state, ids, starts[field], starts[field + 1], gradient, field, position, steps, lr)


@njit(cache=True, fastmath=True, error_model="numpy")
def _step_field(
    table: Array,
    state: Array,
    ids: Array,
    start: int,
    stop: int,
    gradient: Array,
    field: int,
    position: Array,
    steps: int,
    lr: float,
) -> None:
    width = table.shape[1]
    rows = np.empty(len(ids) * (stop - start), np.int32)
    sums = np.empty((len(rows), width), np.float32)
    touched = 0
    for b in range(len(ids)):
        count = _count(ids, b, start, stop)
        share = np.float32(1 / count)
        for slot in range(start, start + count):
            row = ids[b, slot]
            if position[row] < 0:
                position[row], rows[touched] = touched, row
                for m in range(width):
                    sums[touched, m] = 0
                touched += 1
            at = position[row]
            for m in range(width):
                sums[at, m] += share * gradient[b, field, m]

    warm = np.float32(1 - BETA ** (steps + 1))
    for at in range(touched):
        row = rows[at]
        position[row] = -1
        scale, g2, w2 = _shrinkage(state, row, steps), np.float32(0), np.float32(0)
        for m in range(width):
            g2 += sums[at, m] * sums[at, m]
            w2 += table[row, m] * table[row, m]
        kept = np.exp(np.float32(np.log(BETA) * (steps + 1 - state[row, LAST])))
        moment = state[row, MOMENT] * kept + np.float32(1 - BETA) * g2 / np.float32(width)
        # The penalty's own gradient bounds the rate, as it does in dense Adam.
        spread = np.sqrt(moment / warm) + state[row, PENALTY] * scale * np.sqrt(w2 / np.float32(width))
        rate = np.float32(lr / (spread + EPSILON))
        decay = min(rate * state[row, PENALTY], np.float32(_MOST_DECAY))
        shrink = np.exp(-decay)
        for m in range(width):
            table[row, m] = (scale * table[row, m] - rate * sums[at, m]) * shrink
        state[row, MOMENT], state[row, DECAY], state[row, LAST] = moment, decay, steps + 1


@njit(cache=True, fastmath=True, inline="always")
def _shrinkage(state: Array, row: int, steps: int) -> np.float32:
    missed = state[row, DECAY] * (np.float32(steps) - state[row, LAST])
    return np.exp(-min(missed, np.float32(_MOST_DECAY))) if missed > 0 else np.float32(1)


@njit(cache=True, inline="always")
def _count(ids: Array, b: int, start: int, stop: int) -> int:
    """How many of a field's slots hold values."""
    count = 1
    while start + count < stop and ids[b, start + count] >= 0:
        count += 1
    return count
