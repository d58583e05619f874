"""A matrix product for other kernels to call on what is in cache. It needs the registers of AVX-512 to be fast."""

from typing import Any

import torch
from numba import njit, uint64

from crossfield.kernels.lanes import LINE, load, store
from crossfield.schema import Array

IS_FAST = bool(torch.cpu.get_capabilities().get("avx512_f"))
ROWS, _COLUMNS = 8, 2 * LINE  # of the sums that stay in registers


@njit(cache=True)
def add_product(
    c: Array, c_down: int, a: Array, down: int, across: int, b: Array, b_down: int, rows: int, depth: int, columns: int
) -> None:
    """`c += a @ b`. Each is flat, with the given steps between its rows, and for `a` between its columns.

    `rows` is rounded up to eights, and `columns` to whole lines.
    """
    for j in range(0, columns, _COLUMNS):
        for i in range(0, rows, ROWS):
            if columns - j > LINE:
                _add_block(c, i * c_down + j, c_down, a, i * down, down, across, b, j, b_down, depth, _COLUMNS)
            else:
                _add_block(c, i * c_down + j, c_down, a, i * down, down, across, b, j, b_down, depth, LINE)


@njit(inline="always")
def _add_block(
    c: Array,
    at: int,
    by: int,
    a: Array,
    i: int,
    down: int,
    across: int,
    b: Array,
    j: int,
    b_down: int,
    depth: int,
    n: Any,
) -> None:
    s0, s1, s2, s3 = load(c, at, n), load(c, at + by, n), load(c, at + 2 * by, n), load(c, at + 3 * by, n)
    s4, s5, s6, s7 = load(c, at + 4 * by, n), load(c, at + 5 * by, n), load(c, at + 6 * by, n), load(c, at + 7 * by, n)
    for k in range(depth):
        line, first = load(b, j + k * b_down, n), i + k * across
        s0 += a[uint64(first)] * line
        s1 += a[uint64(first + down)] * line
        s2 += a[uint64(first + 2 * down)] * line
        s3 += a[uint64(first + 3 * down)] * line
        s4 += a[uint64(first + 4 * down)] * line
        s5 += a[uint64(first + 5 * down)] * line
        s6 += a[uint64(first + 6 * down)] * line
        s7 += a[uint64(first + 7 * down)] * line
    for row, sums in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
        store(c, at + row * by, sums)
