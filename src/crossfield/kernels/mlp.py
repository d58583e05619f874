"""A small MLP as one operation. A tile of rows goes through all the layers while it is in cache, and the threads meet
once each way, where tensor operations would have them meet after every layer and activation.

A row of `values` holds the input and then each layer's output, each padded with zeros to whole lines. Biases lie in
the same columns. `plan` has a line for the input and each output: its width, its padded width, its first column, and
where the weights that lead to it start.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import njit, prange, uint64
from torch import Tensor

from crossfield.kernels.dense_product import IS_FAST, add_product
from crossfield.kernels.dispatch import array, on_kernels, shares
from crossfield.kernels.lanes import LINE, load, scratch, store, zeros
from crossfield.kernels.threads import match_torch_threads
from crossfield.schema import Array

_TILE = 64  # rows
_MOST_WEIGHTS = 150_000  # which, with their gradients, stay near the core


def has_kernels(x: Tensor) -> bool:
    return IS_FAST and on_kernels(x) and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def suits_mlp(x: Tensor, weights: Sequence[Tensor]) -> bool:
    return torch.is_grad_enabled() and has_kernels(x) and sum(map(Tensor.numel, weights)) <= _MOST_WEIGHTS


def mlp(inputs: Sequence[Tensor], weights: Sequence[Tensor], biases: Sequence[Tensor]) -> Tensor:
    """Linear layers with ReLU between them. The first has a weight for each input, and the last may lack its bias."""
    return _Compiled.apply(len(inputs), len(weights), *inputs, *weights, *biases)


class _Packing:
    """Where the weights, and after them the biases, lie in one flat array."""

    def __init__(self, parts: int, shapes: tuple[torch.Size, ...]) -> None:
        cuts = np.cumsum([0, *(shape[1] for shape in shapes[:parts])])
        widths = np.array([cuts[-1], *(shape[0] for shape in shapes[parts - 1 :])])
        padded = -(-widths // LINE) * LINE
        columns, starts = padded.cumsum() - padded, np.cumsum([0, 0, *(padded[1:] * padded[:-1])])
        self.plan = np.column_stack([widths, padded, columns, starts[:-1]])
        self.outputs, self.columns, self.size = int(widths[-1]), int(padded.sum()), int(starts[-1] + padded.sum())
        firsts, steps = [*cuts[:-1], *starts[2:-1]], [*padded[:1].repeat(parts), *padded[1:-1]]
        # The shape of each, then its offset and strides in bytes.
        self.places: list[tuple[Any, int, Any]]
        self.places = [(tuple(s), 4 * int(n), (4 * int(by), 4)) for s, n, by in zip(shapes, firsts, steps, strict=True)]
        self.places += [
            ((int(s),), 4 * int(n), (4,)) for s, n in zip(widths[1:], starts[-1] + columns[1:], strict=True)
        ]

    def views(self, flat: Array) -> list[Array]:
        return [np.ndarray(shape, np.float32, flat, offset, strides) for shape, offset, strides in self.places]


_packing = cache(_Packing)


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, parts: int, weights: int, *tensors: Tensor) -> Tensor:
        match_torch_threads()
        inputs, learned, rows = list(map(array, tensors[:parts])), tensors[parts:], len(tensors[0])
        packing = _packing(parts, tuple(weight.shape for weight in learned[:weights]))
        flat = scratch(packing.size)
        for view, tensor in zip(packing.views(flat), learned, strict=False):
            view[...] = tensor.numpy(force=True)
        values = torch.empty(-(-rows // _TILE), _TILE * packing.columns).numpy()  # torch aligns it to cache lines
        output = torch.empty(rows, packing.outputs)
        _forward(_two(inputs), _transposed(flat, packing.plan), packing.plan, values, output.numpy())
        ctx.kept = packing, flat, values, [x.shape for x in inputs], len(learned)
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        packing, flat, values, shapes, learned = ctx.kept
        for_inputs = [torch.empty(shape) for shape in shapes]
        sums = torch.empty(shares(len(gradient)), packing.size).numpy()
        _backward(array(gradient), flat, packing.plan, values, _two([x.numpy() for x in for_inputs]), sums)
        views = packing.views(_summed(sums))[:learned]
        return None, None, *for_inputs, *(torch.from_numpy(np.ascontiguousarray(view)) for view in views)


def _two(parts: list[Array]) -> tuple[Array, ...]:
    """Each length of tuple is compiled apart, so a lone input gets an empty neighbour."""
    return tuple(parts) if len(parts) > 1 else (parts[0], np.empty((0, 0), np.float32))


@njit(cache=True, parallel=True)
def _forward(inputs: tuple[Array, ...], transposed: Array, plan: Array, values: Array, output: Array) -> None:
    for tile in prange(len(values)):
        _forward_tile(inputs, transposed, plan, values[tile], output, int(np.int64(tile)) * _TILE)


@njit(cache=True, parallel=True)
def _backward(g: Array, flat: Array, plan: Array, values: Array, for_inputs: tuple[Array, ...], sums: Array) -> None:
    for share in prange(len(sums)):
        _backward_share(g, flat, plan, values, for_inputs, sums, int(np.int64(share)))


@njit(cache=True)
def _forward_tile(inputs: tuple[Array, ...], flat: Array, plan: Array, tile: Array, output: Array, first: int) -> None:
    columns, rows = len(tile) // _TILE, min(_TILE, len(output) - first)
    for row in range(_TILE):  # zeros, and the biases
        _copy(tile, row * columns, flat, len(flat) - columns, columns)
    column = 0
    for x in inputs:
        for row in range(rows):
            _copy(tile, row * columns + column, x, (first + row) * x.shape[1], x.shape[1])
        column += x.shape[1]
    for layer in range(1, len(plan)):
        depth, _, source, _ = plan[layer - 1]
        _, padded, column, start = plan[layer]
        add_product(tile[column:], columns, tile[source:], columns, 1, flat[start:], padded, rows, depth, padded)
        for row in range(rows if layer < len(plan) - 1 else 0):
            for unit in range(padded):
                at = uint64(row * columns + column + unit)
                tile[at] = np.float32(0) if tile[at] < 0 else tile[at]
    for row in range(rows):
        _copy(output, (first + row) * output.shape[1], tile, row * columns + column, output.shape[1])


@njit(cache=True)
def _backward_share(
    g: Array, flat: Array, plan: Array, values: Array, for_inputs: tuple[Array, ...], sums: Array, share: int
) -> None:
    columns, own = values.shape[1] // _TILE, sums[share]
    slopes = scratch(values.shape[1])  # laid out as a tile is
    _clear(own)
    for tile in range(len(values) * share // len(sums), len(values) * (share + 1) // len(sums)):
        first, rows = tile * _TILE, min(_TILE, len(g) - tile * _TILE)
        _clear(slopes)
        for row in range(rows):
            _copy(slopes, row * columns + plan[-1, 2], g, (first + row) * g.shape[1], g.shape[1])
        _backward_tile(flat, plan, values[tile], slopes, own, rows)
        column = 0
        for x in for_inputs:
            for row in range(rows):
                _copy(x, (first + row) * x.shape[1], slopes, row * columns + column, x.shape[1])
            column += x.shape[1]


@njit(cache=True)
def _backward_tile(flat: Array, plan: Array, tile: Array, slopes: Array, sums: Array, rows: int) -> None:
    columns = len(tile) // _TILE
    for layer in range(len(plan) - 1, 0, -1):
        _, inputs, source, _ = plan[layer - 1]
        units, padded, column, start = plan[layer]
        for row in range(rows):
            for unit in range(padded if layer < len(plan) - 1 else 0):
                at = uint64(row * columns + column + unit)
                slopes[at] = slopes[at] if tile[at] > 0 else np.float32(0)
            for unit in range(column, column + padded, LINE):
                bias = len(sums) - columns + unit
                store(sums, bias, load(sums, bias, LINE) + load(slopes, row * columns + unit, LINE))
        add_product(sums[start:], inputs, slopes[column:], 1, columns, tile[source:], columns, units, rows, inputs)
        add_product(slopes[source:], columns, slopes[column:], columns, 1, flat[start:], inputs, rows, units, inputs)


@njit(cache=True)
def _summed(sums: Array) -> Array:
    for share in range(1, len(sums)):
        for n in range(0, sums.shape[1], LINE):
            store(sums, n, load(sums, n, LINE) + load(sums, share * sums.shape[1] + n, LINE))
    return sums[0]


@njit(cache=True)
def _transposed(flat: Array, plan: Array) -> Array:
    """A copy in which each weight matrix is [inputs, units]."""
    result = scratch(len(flat))
    for layer in range(1, len(plan)):
        inputs, padded, start = plan[layer - 1, 1], plan[layer, 1], plan[layer, 3]
        for i in range(inputs):
            for unit in range(plan[layer, 0]):
                result[uint64(start + i * padded + unit)] = flat[uint64(start + unit * inputs + i)]
    biases = len(flat) - plan[-1, 1] - plan[-1, 2]
    _copy(result, biases, flat, biases, len(flat) - biases)
    return result


@njit(forceinline=True)
def _copy(to: Array, at: int, source: Array, start: int, count: int) -> None:
    whole = count // LINE * LINE
    for n in range(0, whole, LINE):
        store(to, at + n, load(source, start + n, LINE))
    for n in range(whole, count):
        store(to, at + n, load(source, start + n, 1))


@njit(forceinline=True)
def _clear(x: Array) -> None:
    for n in range(0, len(x), LINE):
        store(x, n, zeros(LINE))
