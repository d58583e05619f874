"""`<f_i, f_j>` for every pair of fields: [batch, N, M] to [batch, pairs]."""

from typing import Any

import torch
from numba import njit, prange, uint64
from torch import Tensor

from crossfield.kernels.dispatch import array, fields_on_kernels, width
from crossfield.kernels.lanes import load, store, total, zeros
from crossfield.kernels.threads import worth_threads
from crossfield.schema import Array


def inner_products(f: Tensor) -> Tensor:
    if not fields_on_kernels(f):
        return with_tensors(f)
    return _Compiled.apply(f) if f.requires_grad else _products(f)


def with_tensors(f: Tensor) -> Tensor:
    i, j = torch.triu_indices(f.shape[1], f.shape[1], offset=1, device=f.device)
    return (f @ f.mT).flatten(1).index_select(1, i * f.shape[1] + j)


def _products(f: Tensor) -> Tensor:
    rows, fields, _ = f.shape
    products = f.new_empty(rows, fields * (fields - 1) // 2)
    _forward(array(f), products.numpy(), width(f), worth_threads(f.numel()))
    return products


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, f: Tensor) -> Tensor:
        ctx.save_for_backward(f)
        return _products(f)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (f,) = ctx.saved_tensors
        for_f = f.new_empty(f.shape)
        _backward(array(f), array(gradient), for_f.numpy(), width(f), worth_threads(f.numel()))
        return for_f


@njit(cache=True, parallel=True)
def _forward(f: Array, products: Array, m: tuple[int, ...], shared: bool) -> None:
    if shared:
        for b in prange(len(f)):
            _forward_row(f[b], products[b], m)
    else:
        for row in range(len(f)):
            _forward_row(f[row], products[row], m)


@njit(cache=True, parallel=True)
def _backward(f: Array, g: Array, for_f: Array, m: tuple[int, ...], shared: bool) -> None:
    if shared:
        for b in prange(len(f)):
            _backward_row(f[b], g[b], for_f[b], m)
    else:
        for row in range(len(f)):
            _backward_row(f[row], g[row], for_f[row], m)


@njit(cache=True)
def _forward_row(f: Array, products: Array, m: tuple[int, ...]) -> None:
    pair = 0
    for i in range(len(f)):
        f_i = load(f, i * len(m), m)
        for j in range(i + 1, len(f)):
            products[uint64(pair)] = total(f_i * load(f, j * len(m), m))
            pair += 1


@njit(cache=True)
def _backward_row(f: Array, g: Array, for_f: Array, m: tuple[int, ...]) -> None:
    for i in range(len(f)):
        store(for_f, i * len(m), zeros(m))
    pair = 0
    for i in range(len(f)):
        f_i, for_i = load(f, i * len(m), m), load(for_f, i * len(m), m)
        for j in range(i + 1, len(f)):
            weight = g[uint64(pair)]
            for_i += weight * load(f, j * len(m), m)
            store(for_f, j * len(m), load(for_f, j * len(m), m) + weight * f_i)
            pair += 1
        store(for_f, i * len(m), for_i)
