"""`sum_i w_i + sum_{i<j} <v_i, v_j>`, for fields [batch, N, 1 + M] that are each [w, v]."""

from typing import Any

import torch
from numba import njit
from torch import Tensor

from crossfield.kernels.dispatch import array, fields_on_kernels, width
from crossfield.kernels.lanes import load, store, total, zeros
from crossfield.schema import Array


def fm_scores(f: Tensor) -> Tensor:
    return _Compiled.apply(f) if f.requires_grad and fields_on_kernels(f) and f.shape[2] > 1 else with_tensors(f)


def with_tensors(f: Tensor) -> Tensor:
    summed, squares = f.sum(1), (f * f).sum(1)  # [batch, 1 + M]
    return summed[:, 0] + 0.5 * (summed * summed - squares)[:, 1:].sum(1)


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, f: Tensor) -> Tensor:
        scores, sums = f.new_empty(len(f)), f.new_empty(len(f), f.shape[2] - 1)
        _forward(array(f), scores.numpy(), sums.numpy(), width(f)[1:])
        ctx.save_for_backward(f, sums)
        return scores

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        f, sums = ctx.saved_tensors
        for_f = f.new_empty(f.shape)
        _backward(array(f), sums.numpy(), array(gradient), for_f.numpy(), width(f)[1:])
        return for_f


@njit(cache=True)
def _forward(f: Array, scores: Array, sums: Array, m: tuple[int, ...]) -> None:
    for b in range(len(f)):
        summed, pairs, scores[b] = zeros(m), zeros(m), 0
        for i in range(f.shape[1]):
            v = load(f, (b * f.shape[1] + i) * f.shape[2] + 1, m)
            pairs += summed * v
            summed += v
            scores[b] += f[b, i, 0]
        scores[b] += total(pairs)
        store(sums, b * len(m), summed)


@njit(cache=True)
def _backward(f: Array, sums: Array, g: Array, for_f: Array, m: tuple[int, ...]) -> None:
    for b in range(len(f)):
        for i in range(f.shape[1]):
            at = (b * f.shape[1] + i) * f.shape[2] + 1
            for_f[b, i, 0] = g[b]
            store(for_f, at, g[b] * (load(sums, b * len(m), m) - load(f, at, m)))
