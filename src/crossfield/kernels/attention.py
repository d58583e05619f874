"""DIN's sum of a user's latest items, each weighted by `v . prelu(W [item, item * candidate, candidate] + b) + c`.

For one candidate that is linear in the item before the PReLU, so the kernel folds the candidate into the weights once
for each row. It skips the padding, and keeps nothing but its inputs for the way back.
"""

from typing import Any

import numpy as np
import torch
from numba import njit, prange, uint64
from torch import Tensor, nn

from crossfield.kernels.dispatch import array, fields_on_kernels, shares, width
from crossfield.kernels.lanes import LINE, if_positive, load, scratch, store, total, zeros
from crossfield.kernels.threads import match_torch_threads
from crossfield.schema import Array

Width = tuple[int, ...]
_MOST_UNITS = 96
# After its 3 * dim lines of W, the packed weights have these. The last two hold one number each.
_B, _V, _SLOPE, _C = range(-4, 0)


def attend(items: Tensor, used: Tensor, candidate: Tensor, layers: nn.Sequential) -> Tensor:
    """[batch, items, dim], [batch, items] and [batch, dim] to [batch, dim]. `layers` are Linear, PReLU and Linear."""
    w, b, slope, v, c = layers.parameters()
    if not (torch.is_grad_enabled() and fields_on_kernels(items) and len(b) <= _MOST_UNITS):
        return with_tensors(items, used, candidate, layers)
    return _Compiled.apply(items, used, candidate, w, b, slope, v, c)


def with_tensors(items: Tensor, used: Tensor, candidate: Tensor, layers: nn.Sequential) -> Tensor:
    candidate = candidate.unsqueeze(1).expand_as(items)
    return (layers(torch.cat([items, items * candidate, candidate], dim=2)) * used.unsqueeze(2) * items).sum(1)


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, items: Tensor, used: Tensor, candidate: Tensor, *learned: Tensor) -> Tensor:
        match_torch_threads()
        w, b, slope, v, c = map(array, learned)
        packed = np.zeros((w.shape[1] + 4, -(-len(b) // LINE) * LINE), np.float32)
        packed[:_V, : len(b)], packed[_V, : len(b)], packed[_SLOPE:, :1] = np.vstack([w.T, b]), v, [slope, c]
        ctx.inputs = inputs = array(items), used.contiguous().numpy(), array(candidate), packed
        ctx.widths = m, a = width(items), (0,) * packed.shape[1]
        ctx.units, interest = len(b), torch.empty(candidate.shape)
        _forward(*inputs, interest.numpy(), m, a)
        return interest

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (items, used, candidate, w), (m, a) = ctx.inputs, ctx.widths
        for_items, for_candidate = torch.empty(items.shape), torch.empty(candidate.shape)
        sums = torch.zeros(shares(len(items)), *w.shape)
        found = for_items.numpy(), for_candidate.numpy(), sums.numpy()
        _backward(items, used, candidate, w, array(gradient), *found, m, a)
        g = sums.sum(0)[:, : ctx.units]
        return for_items, None, for_candidate, g[:_B].T, g[_B], g[_SLOPE].sum()[None], g[_V, None], g[_C, :1]


@njit(cache=True, parallel=True)
def _forward(items: Array, used: Array, candidate: Array, w: Array, interest: Array, m: Width, a: Width) -> None:
    for block in prange(-(-len(items) // 64)):
        some = slice(np.int64(block) * 64, np.int64(block) * 64 + 64)
        _forward_rows(items[some], used[some], candidate[some], w, interest[some], m, a)


@njit(cache=True, parallel=True)
def _backward(
    items: Array,
    used: Array,
    candidate: Array,
    w: Array,
    g: Array,
    for_items: Array,
    for_candidate: Array,
    sums: Array,
    m: Width,
    a: Width,
) -> None:
    for n in prange(len(sums)):
        some = slice(len(g) * np.int64(n) // len(sums), len(g) * (np.int64(n) + 1) // len(sums))
        _backward_rows(
            items[some], used[some], candidate[some], w, g[some], for_items[some], for_candidate[some], sums[n], m, a
        )


@njit(cache=True)
def _forward_rows(items: Array, used: Array, candidates: Array, w: Array, interest: Array, m: Width, a: Width) -> None:
    folded, slope, v = scratch((len(m) + 1) * len(a)), w[_SLOPE, 0], _line(w, len(w) + _V, a)
    for row in range(len(items)):
        _fold(w, candidates[row], folded, a)
        summed = zeros(m)
        for n in range(items.shape[1]):
            if used[row, n]:
                place = row * items.shape[1] + n
                h = _hidden(items, place, folded, m, a)
                summed += (total(v * if_positive(h, h, slope * h)) + w[_C, 0]) * _line(items, place, m)
        store(interest, row * len(m), summed)


@njit(cache=True)
def _backward_rows(
    items: Array,
    used: Array,
    candidates: Array,
    w: Array,
    g: Array,
    for_items: Array,
    for_candidates: Array,
    sums: Array,
    m: Width,
    a: Width,
) -> None:
    dim, slope, v = len(m), w[_SLOPE, 0], _line(w, len(w) + _V, a)
    folded, for_folded = scratch((dim + 1) * len(a)), scratch(dim * len(a))
    for row in range(len(items)):
        _fold(w, candidates[row], folded, a)
        for_folded[:], for_bias = 0, zeros(a)
        for n in range(items.shape[1]):
            place = row * items.shape[1] + n
            if not used[row, n]:
                store(for_items, place * dim, zeros(m))
                continue
            h = _hidden(items, place, folded, m, a)
            active, for_weight = if_positive(h, h, slope * h), total(_line(g, row, m) * _line(items, place, m))
            weight, for_h = total(v * active) + w[_C, 0], for_weight * if_positive(h, v, slope * v)
            _add(sums, len(w) + _V, for_weight * active, a)
            _add(sums, len(w) + _SLOPE, for_weight * v * if_positive(h, zeros(a), h), a)
            sums[_C, 0] += for_weight
            for_bias += for_h
            for d in range(dim):
                _add(for_folded, d, items[row, n, d] * for_h, a)
                for_items[row, n, d] = weight * g[row, d] + total(_line(folded, d, a) * for_h)
        _add(sums, len(w) + _B, for_bias, a)
        for d in range(dim):
            line = _line(for_folded, d, a)
            _add(sums, d, line, a)
            _add(sums, dim + d, candidates[row, d] * line, a)
            _add(sums, 2 * dim + d, candidates[row, d] * for_bias, a)
            for_candidates[row, d] = total(line * _line(w, dim + d, a) + for_bias * _line(w, 2 * dim + d, a))


@njit(cache=True)
def _fold(w: Array, candidate: Array, folded: Array, a: Width) -> None:
    """The first layer for this candidate: a line for each of the item's coordinates, and the bias."""
    dim, bias = len(candidate), _line(w, len(w) + _B, a)
    for d in range(dim):
        store(folded, d * len(a), _line(w, d, a) + candidate[d] * _line(w, dim + d, a))
        bias += candidate[d] * _line(w, 2 * dim + d, a)
    store(folded, dim * len(a), bias)


@njit(forceinline=True)
def _hidden(items: Array, place: int, folded: Array, m: Width, a: Width) -> Any:
    h = _line(folded, len(m), a)
    for d in range(len(m)):
        h += items.flat[uint64(place * len(m) + d)] * _line(folded, d, a)
    return h


@njit(forceinline=True)
def _line(x: Array, line: int, lanes: Width) -> Any:
    return load(x, line * len(lanes), lanes)


@njit(forceinline=True)
def _add(x: Array, line: int, term: Any, a: Width) -> None:
    store(x, line * len(a), _line(x, line, a) + term)
