"""`f_i^T K_ij f_j` for every pair of fields: [batch, N, M] and kernels [pairs, M, M] to [batch, pairs].

As tensor operations this is many thin matrix products around a [batch, pairs, M] temporary. On a CPU, compiled loops
over tiles of rows that stay in cache are several times faster.
"""

from typing import Any

import numpy as np
import torch
from numba import njit, prange, uint64
from torch import Tensor

from crossfield.kernels.dispatch import array, fields_on_kernels, width
from crossfield.kernels.lanes import load, scratch, store, zeros
from crossfield.kernels.threads import match_torch_threads
from crossfield.schema import Array

_TILE = 64  # rows that are worked on side by side
_SHARES = 16  # parts of a batch that are summed apart, however many threads there are


def kernel_products(f: Tensor, k: Tensor) -> Tensor:
    return _Compiled.apply(f, k) if fields_on_kernels(f) else with_tensors(f, k)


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
        _forward(array(f), array(k), products.numpy())
        return products

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        f, k = ctx.saved_tensors
        for_f, for_k = f.new_empty(f.shape), k.new_empty(min(_SHARES, -(-len(f) // _TILE)), *k.shape)
        _backward(array(f), array(k), array(gradient), for_f.numpy(), for_k.numpy(), width(f))
        return for_f, for_k.sum(0)


@njit(cache=True, parallel=True)
def _forward(f: Array, k: Array, products: Array) -> None:
    for tile in prange(-(-len(f) // _TILE)):
        first = np.int64(tile) * _TILE
        _forward_tile(f[first : first + _TILE], k, products[first : first + _TILE])


@njit(cache=True, parallel=True)
def _backward(f: Array, k: Array, g: Array, for_f: Array, for_k: Array, m: tuple[int, ...]) -> None:
    for share in prange(len(for_k)):
        _backward_share(f, k, g, for_f, for_k, int(np.int64(share)), m)


@njit(cache=True)
def _forward_tile(f: Array, k: Array, products: Array) -> None:
    (rows, fields, dim), pair = f.shape, 0
    x, found = _rows_last(f), scratch(_TILE)
    for i in range(fields):
        for j in range(i + 1, fields):
            store(found, 0, zeros(_TILE))
            for a in range(dim):
                _add(found, 0, _line(x, i * dim + a) * _mix(k[pair, a], x, j * dim))
            for b in range(rows):
                products[b, pair] = found[b]
            pair += 1


@njit(cache=True)
def _backward_share(f: Array, k: Array, g: Array, for_f: Array, for_k: Array, share: int, m: tuple[int, ...]) -> None:
    for_k[share].fill(0)
    tiles = -(-len(f) // _TILE)
    for tile in range(tiles * share // len(for_k), tiles * (share + 1) // len(for_k)):
        some = slice(tile * _TILE, (tile + 1) * _TILE)
        _backward_tile(f[some], k, g[some], for_f[some], for_k[share], m)


@njit(cache=True)
def _backward_tile(f: Array, k: Array, g: Array, for_f: Array, for_k: Array, m: tuple[int, ...]) -> None:
    (rows, fields, _), dim, pair = f.shape, len(m), 0
    x, for_x = _rows_last(f), scratch(fields * dim * _TILE)
    weight, weighted = scratch(_TILE), scratch((dim + 3) * _TILE)
    for i in range(fields):
        for j in range(i + 1, fields):
            for b in range(rows):
                weight[b] = g[b, pair]
            for a in range(dim):
                _add(for_x, i * dim + a, _line(weight, 0) * _mix(k[pair, a], x, j * dim))
                store(weighted, a * _TILE, _line(weight, 0) * _line(x, i * dim + a))
            for a in range(dim):
                _add(for_x, j * dim + a, _mix(k[pair, :, a], weighted, 0))
            for a in range(0, dim, 4):  # four lines of the kernel at once keep the multipliers busy
                s0 = s1 = s2 = s3 = zeros(m)
                for b in range(rows):
                    f_j, at = load(f, (b * fields + j) * dim, m), a * _TILE + b
                    s0 += weighted[uint64(at)] * f_j
                    s1 += weighted[uint64(at + _TILE)] * f_j
                    s2 += weighted[uint64(at + 2 * _TILE)] * f_j
                    s3 += weighted[uint64(at + 3 * _TILE)] * f_j
                for line, sums in ((a, s0), (a + 1, s1), (a + 2, s2), (a + 3, s3)):
                    if line < dim:
                        store(for_k, (pair * dim + line) * dim, load(for_k, (pair * dim + line) * dim, m) + sums)
            pair += 1
    for b in range(rows):
        for i in range(fields):
            for a in range(dim):
                for_f[b, i, a] = for_x[uint64((i * dim + a) * _TILE + b)]


@njit(cache=True)
def _rows_last(f: Array) -> Array:
    """A tile as N * M lines, each of which holds one coordinate of all its rows."""
    rows, fields, dim = f.shape
    x = scratch(fields * dim * _TILE)
    for i in range(fields):
        for b in range(rows):
            for a in range(dim):
                x[uint64((i * dim + a) * _TILE + b)] = f[b, i, a]
    return x


@njit(cache=True, forceinline=True)
def _mix(weights: Array, x: Array, first: int) -> Any:
    """A weighted sum of neighbouring lines."""
    mixed = zeros(_TILE)
    for n in range(len(weights)):
        mixed += weights[n] * _line(x, first + n)
    return mixed


@njit(cache=True, forceinline=True)
def _line(x: Array, line: int) -> Any:
    return load(x, line * _TILE, _TILE)


@njit(cache=True, forceinline=True)
def _add(x: Array, line: int, lanes: Any) -> None:
    store(x, line * _TILE, _line(x, line) + lanes)
