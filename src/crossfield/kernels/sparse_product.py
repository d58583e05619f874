"""`a @ b` in time that follows the non-zeros of `a`. Each sum runs in order, whatever the threads and other rows."""

import numpy as np
import torch
from numba import njit, prange, uint64
from torch import Tensor

from crossfield.kernels.dispatch import array
from crossfield.kernels.lanes import load, scratch, store
from crossfield.kernels.threads import match_torch_threads
from crossfield.schema import Array

COLUMNS = 64  # of `b` at once, whose sums stay in registers; `b` needs at least this many
_DEPTH = 100  # rows of `b` at once, which stay in the first cache
_ROWS = 200  # of `a` in a tile


def sparse_product(a: Tensor, b: Tensor) -> Tensor:
    match_torch_threads()
    (rows, depth), columns = a.shape, b.shape[1]
    bits, steps = (array(a.T), (1, rows)) if a.T.is_contiguous() else (array(a), (depth, 1))
    tiles = -(-rows // _ROWS), -(-depth // _DEPTH)
    entries, ends = np.empty((*tiles, _ROWS * _DEPTH), np.uint64), np.empty((*tiles, _ROWS), np.uint32)
    _list_non_zeros(bits.view(np.uint32).ravel(), *steps, rows, depth, entries, ends)
    product = torch.empty(rows, columns)
    _multiply(entries.view(np.float32), entries.view(np.uint32), ends, array(b), product.numpy())
    return product


@njit(cache=True, parallel=True)
def _list_non_zeros(bits: Array, down: int, across: int, rows: int, depth: int, entries: Array, ends: Array) -> None:
    """An entry is a value, and then where its row of `b` will lie. A tile's `ends` say where each row's entries end."""
    for tile in prange(ends.shape[0] * ends.shape[1]):
        i, j = np.int64(tile) // ends.shape[1], np.int64(tile) % ends.shape[1]
        found, count = entries[i, j], uint64(0)
        for row in range(min(_ROWS, rows - i * _ROWS)):
            first = (i * _ROWS + row) * down + j * _DEPTH * across
            for k in range(min(_DEPTH, depth - j * _DEPTH)):
                value = uint64(bits[uint64(first + k * across)])
                found[count] = value | uint64(k * COLUMNS << 32)
                count += uint64(value & uint64(0x7FFFFFFF) != 0)  # a zero is overwritten, which needs no branch
            ends[i, j, row] = count


@njit(cache=True, parallel=True)
def _multiply(values: Array, places: Array, ends: Array, b: Array, product: Array) -> None:
    panels = -(-b.shape[1] // COLUMNS)
    for task in prange(len(ends) * panels):
        i, panel = np.int64(task) // panels, np.int64(task) % panels
        _multiply_panel(values[i], places[i], ends[i], b, product[i * _ROWS : (i + 1) * _ROWS], panel * COLUMNS)


@njit(cache=True)
def _multiply_panel(values: Array, places: Array, ends: Array, b: Array, product: Array, column: int) -> None:
    columns = b.shape[1]
    column = min(column, columns - COLUMNS)  # the last panel overlaps the one before, and both write the same there
    near, sums = scratch(_DEPTH * COLUMNS), scratch(len(product) * COLUMNS)
    for j in range(len(ends)):
        for k in range(min(_DEPTH, len(b) - j * _DEPTH)):
            store(near, k * COLUMNS, load(b, (j * _DEPTH + k) * columns + column, COLUMNS))
        value, place, at = values[j], places[j], uint64(0)
        for row in range(len(product)):
            line, end = load(sums, row * COLUMNS, COLUMNS), uint64(2 * ends[j, row])
            while at < end:
                line += value[at] * load(near, place[at + uint64(1)], COLUMNS)
                at += uint64(2)
            store(sums, row * COLUMNS, line)
    for row in range(len(product)):
        store(product, row * columns + column, load(sums, row * COLUMNS, COLUMNS))
