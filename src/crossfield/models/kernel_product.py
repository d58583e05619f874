"""`f_i^T K_ij f_j` for every pair of fields: [batch, N, M] and kernels [pairs, M, M] to [batch, pairs].

As tensor operations this is many thin matrix products around a [batch, pairs, M] temporary. On a CPU, compiled loops
over tiles of rows that stay in cache are several times faster.
"""

from typing import Any

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from crossfield.schema import Array
from crossfield.threads import match_torch_threads

_TILE = 64  # rows that are worked on side by side
_SHARES = 16  # parts of a batch that are summed apart, however many threads there are
_MOST_DIM = 100  # the longest tuple that Numba passes into a parallel loop
_FAST = {"reassoc", "contract"}


def kernel_products(f: Tensor, k: Tensor) -> Tensor:
    if f.is_cpu and f.dtype == torch.float32 and f.shape[2] <= _MOST_DIM and not torch.compiler.is_exporting():
        return _Compiled.apply(f, k)
    return with_tensors(f, k)


def with_tensors(f: Tensor, k: Tensor) -> Tensor:
    i, j = torch.triu_indices(f.shape[1], f.shape[1], offset=1, device=f.device)
    by_field = f.transpose(0, 1)
    return ((by_field[i] @ k) * by_field[j]).sum(2).T


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, f: Tensor, k: Tensor) -> Tensor:
        match_torch_threads()
        ctx.save_for_backward(f, k)
        products = f.new_empty(len(f), len(k))
        _forward(_array(f), _array(k), products.numpy(), _length(f))
        return products

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        f, k = ctx.saved_tensors
        for_f, for_k = f.new_empty(f.shape), k.new_zeros(_SHARES, *k.shape)
        _backward(_array(f), _array(k), _array(k.mT), _array(gradient), for_f.numpy(), for_k.numpy(), _length(f))
        return for_f, for_k.sum(0)


def _array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


def _length(f: Tensor) -> tuple[int, ...]:
    """A tuple's length is part of its type, so this makes M a constant that the loops unroll to."""
    return (0,) * f.shape[2]


@njit(cache=True, parallel=True)
def _forward(f: Array, k: Array, products: Array, length: tuple[int, ...]) -> None:
    for tile in prange((len(f) + _TILE - 1) // _TILE):
        _forward_tile(f, k, products, tile * _TILE, length)


@njit(cache=True, parallel=True)
def _backward(f: Array, k: Array, kt: Array, g: Array, for_f: Array, for_k: Array, length: tuple[int, ...]) -> None:
    for share in prange(_SHARES):
        for first in range(share * _TILE, len(f), _SHARES * _TILE):
            _backward_tile(f, k, kt, g, for_f, for_k[share], first, length)


@njit(cache=True, fastmath=_FAST)
def _forward_tile(f: Array, k: Array, products: Array, first: int, length: tuple[int, ...]) -> None:
    dim, rows, pair = len(length), min(_TILE, len(f) - first), 0
    x, total = _rows_last(f, first, rows), np.empty(_TILE, np.float32)
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            x_i, x_j = x[i], x[j]
            total[:] = 0
            for m in range(dim):
                line = k[pair, m]
                for b in range(_TILE):
                    total[b] += x_i[m * _TILE + b] * _dot(line, x_j, b, length)
            for b in range(rows):
                products[first + b, pair] = total[b]
            pair += 1


@njit(cache=True, fastmath=_FAST)
def _backward_tile(
    f: Array, k: Array, kt: Array, g: Array, for_f: Array, for_k: Array, first: int, length: tuple[int, ...]
) -> None:
    dim, rows, pair = len(length), min(_TILE, len(f) - first), 0
    x = _rows_last(f, first, rows)
    for_x, weight, weighted = np.zeros(x.shape, np.float32), np.zeros(_TILE, np.float32), np.empty(_TILE, np.float32)
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            x_i, x_j, for_i, for_j = x[i], x[j], for_x[i], for_x[j]
            for b in range(rows):
                weight[b] = g[first + b, pair]
            for m in range(dim):
                line, column, for_line = k[pair, m], kt[pair, m], for_k[pair, m]
                for b in range(_TILE):
                    for_i[m * _TILE + b] += weight[b] * _dot(line, x_j, b, length)
                for b in range(_TILE):
                    for_j[m * _TILE + b] += weight[b] * _dot(column, x_i, b, length)
                for b in range(_TILE):
                    weighted[b] = weight[b] * x_i[m * _TILE + b]
                for n in range(dim):
                    total = np.float32(0)
                    for b in range(_TILE):
                        total += weighted[b] * x_j[n * _TILE + b]
                    for_line[n] += total
            pair += 1
    for b in range(rows):
        for i in range(len(x)):
            for m in range(dim):
                for_f[first + b, i, m] = for_x[i, m * _TILE + b]


@njit(cache=True, fastmath=_FAST, inline="always")
def _dot(line: Array, x: Array, b: int, length: tuple[int, ...]) -> np.float32:
    total = np.float32(0)
    for n in range(len(length)):
        total += line[n] * x[n * _TILE + b]
    return total


@njit(cache=True)
def _rows_last(f: Array, first: int, rows: int) -> Array:
    """A tile as [N, M * tile], so that the loops run along the rows."""
    x = np.zeros((f.shape[1], f.shape[2] * _TILE), np.float32)
    for b in range(rows):
        for i in range(f.shape[1]):
            for m in range(f.shape[2]):
                x[i, m * _TILE + b] = f[first + b, i, m]
    return x
