"""An MLP's outputs, where no gradient is wanted.

Rows lie side by side in the lanes of a vector, so a row's sums are the same in any batch, and the weights are read
where they are. Between layers, values are [tiles, units, rows of a tile].
"""

from collections.abc import Sequence

import numpy as np
import torch
from numba import njit, uint64
from torch import Tensor

from crossfield.kernels.dense_product import ROWS, add_product
from crossfield.kernels.dispatch import array
from crossfield.kernels.lanes import LINE, if_positive, load, scratch, store, zeros
from crossfield.kernels.threads import in_threads
from crossfield.schema import Array

_TASK = 1 << 25  # multiplications


def mlp_scores(inputs: Sequence[Tensor], weights: Sequence[Tensor], biases: Sequence[Tensor]) -> Tensor:
    """What `mlp` gives for the same arguments."""
    parts, matrices, offsets = (list(map(array, own)) for own in (inputs, weights, biases))
    offsets.append(np.zeros(len(matrices[-1]), np.float32))
    output = np.empty((len(parts[0]), len(matrices[-1])), np.float32)
    rows = max(_TASK // sum(weight.size for weight in matrices) // 64, 1) * 64

    def fill(first: int) -> None:
        some = output[first : first + rows]
        sums = _biases(offsets[0], len(some))
        for x, weight in zip(parts, matrices, strict=False):
            _add_inputs(x[first : first + len(some)], weight, sums)
        for weight, bias in zip(matrices[len(parts) :], offsets[1:], strict=False):
            sums = _next_layer(sums, weight, bias)
        _write(sums, some)

    in_threads(fill, range(0, len(output), rows))
    return torch.from_numpy(output)


@njit(cache=True, nogil=True)
def _biases(bias: Array, rows: int) -> Array:
    lanes = LINE if rows <= LINE else 2 * LINE
    sums = scratch(-(-rows // lanes) * len(bias) * lanes).reshape(-1, len(bias), lanes)
    for tile in range(len(sums)):
        for unit in range(len(bias)):
            for lane in range(0, lanes, LINE):
                store(sums, (tile * len(bias) + unit) * lanes + lane, zeros(LINE) + bias[unit])
    return sums


@njit(cache=True, nogil=True)
def _add_inputs(x: Array, weight: Array, sums: Array) -> None:
    lanes = sums.shape[2]
    turned = scratch(x.shape[1] * lanes)
    for tile in range(len(sums)):
        rows = x[tile * lanes : (tile + 1) * lanes]
        for column in range(x.shape[1]):
            for row in range(len(rows)):
                turned[uint64(column * lanes + row)] = rows[uint64(row), uint64(column)]
        _add_tile(turned, weight, sums[tile].ravel())


@njit(cache=True, nogil=True)
def _next_layer(before: Array, weight: Array, bias: Array) -> Array:
    sums = _biases(bias, len(before) * before.shape[2])
    for tile in range(len(sums)):
        x = before[tile].ravel()
        for at in range(0, len(x), LINE):  # ReLU, which leaves a NaN as it is
            store(x, at, if_positive(zeros(LINE) - load(x, at, LINE), zeros(LINE), load(x, at, LINE)))
        _add_tile(x, weight, sums[tile].ravel())
    return sums


@njit(cache=True)
def _add_tile(x: Array, weight: Array, sums: Array) -> None:
    units, depth = weight.shape
    lanes, whole = len(sums) // units, units // ROWS * ROWS
    add_product(sums, lanes, weight.ravel(), depth, 1, x, lanes, whole, depth, lanes)
    for unit in range(whole, units):
        for lane in range(0, lanes, LINE):
            line = load(sums, unit * lanes + lane, LINE)
            for k in range(depth):
                line += weight[unit, k] * load(x, k * lanes + lane, LINE)
            store(sums, unit * lanes + lane, line)


@njit(cache=True, nogil=True)
def _write(sums: Array, output: Array) -> None:
    for row in range(len(output)):
        for unit in range(output.shape[1]):
            output[row, unit] = sums[row // sums.shape[2], unit, row % sums.shape[2]]
