"""The compiled loops that read the embedding table, and those of its optimizer."""

import numpy as np
from numba import njit, prange, uint64

from crossfield.kernels.lanes import LINE, load, prefetch, store, total
from crossfield.schema import Array

MOMENT, DECAY, LAST, PENALTY = range(4)  # the columns of the state
BETA, EPSILON = 0.999, 1e-12
MOST_DECAY = 25.0  # past this a row is as good as zero, and further on lie slow denormal numbers
_BLOCK = 32  # rows of a batch that one task looks up
_AHEAD = 8  # table rows between asking for one and needing it


@njit(cache=True, parallel=True)
def lookup(table: Array, state: Array | None, ids: Array, starts: Array, steps: int, f: Array, shared: bool) -> None:
    if shared:
        for block in prange(-(-len(ids) // _BLOCK)):
            _lookup_block(table, state, ids, starts, steps, f, int(np.int64(block)) * _BLOCK)
    else:
        for first in range(0, len(ids), _BLOCK):
            _lookup_block(table, state, ids, starts, steps, f, first)


@njit(cache=True, parallel=True)
def step(
    table: Array,
    state: Array,
    ids: Array,
    starts: Array,
    g: Array,
    fields: Array,
    position: Array,
    steps: int,
    lr: float,
    shared: bool,
) -> None:
    if shared:
        for n in prange(len(fields)):  # fields share no rows, so the threads need no locks
            _step_field(table, state, ids, starts, g, fields[n], position, steps, lr)
    else:
        for field in fields:
            _step_field(table, state, ids, starts, g, field, position, steps, lr)


@njit(fastmath=True, error_model="numpy")
def _lookup_block(
    table: Array, state: Array | None, ids: Array, starts: Array, steps: int, f: Array, first: int
) -> None:
    fields, width = f.shape[1:]
    for b in range(first, min(first + _BLOCK, len(ids))):
        for field in range(fields):
            _prefetch_row(table, state, ids[min(b + 1, len(ids) - 1), starts[field]])
            count = _count(ids, b, starts[field], starts[field + 1])
            for slot in range(count):
                row = ids[b, starts[field] + slot]
                scale = _shrinkage(state, row, steps) / np.float32(count)
                _add(f, b * fields + field, slot > 0, scale, table, row, width)


@njit(fastmath=True, error_model="numpy")
def _step_field(
    table: Array, state: Array, ids: Array, starts: Array, g: Array, field: int, position: Array, steps: int, lr: float
) -> None:
    (fields, width), start, stop = g.shape[1:], starts[field], starts[field + 1]
    rows = np.empty(len(ids) * (stop - start), np.int32)
    sums = np.empty(len(rows) * width, np.float32)
    touched = 0
    for b in range(len(ids)):
        prefetch(g, ((b + _AHEAD) * fields + field) * width, LINE)
        count = _count(ids, b, start, stop)
        for slot in range(start, start + count):
            row = uint64(ids[b, slot])
            seen = position[row] >= 0
            if not seen:
                position[row], rows[touched] = touched, row
                touched += 1
            _add(sums, position[row], seen, np.float32(1) / np.float32(count), g, b * fields + field, width)

    warm = np.float32(1 - BETA ** (steps + 1.0))
    for at in range(touched):
        _prefetch_row(table, state, rows[min(at + _AHEAD, touched - 1)])
        row = rows[at]
        position[row] = -1
        scale, penalty = _shrinkage(state, row, steps), state[row, PENALTY]
        kept = np.exp(np.float32(np.log(BETA) * (steps + 1 - state[row, LAST])))
        moment = state[row, MOMENT] * kept + np.float32(1 - BETA) * _mean_square(sums, at, width)
        # The penalty's own gradient bounds the rate, as it does in dense Adam.
        spread = np.sqrt(moment / warm) + penalty * scale * np.sqrt(_mean_square(table, row, width))
        rate = np.float32(lr / (spread + EPSILON))
        decay = min(rate * penalty, np.float32(MOST_DECAY))
        shrink = np.exp(-decay)
        _add(table, row, False, scale * shrink, table, row, width)
        _add(table, row, True, -rate * shrink, sums, at, width)
        state[row, MOMENT], state[row, DECAY], state[row, LAST] = moment, decay, steps + 1


@njit(forceinline=True)
def _add(x: Array, row: int, keep: bool, scale: np.float32, y: Array, other: int, width: int) -> None:
    """Adds a multiple of a row of `y` to a row of `x`, or without `keep` replaces it."""
    whole = width // LINE * LINE
    for m in range(0, whole, LINE):
        term = scale * load(y, other * width + m, LINE)
        store(x, row * width + m, term + load(x, row * width + m, LINE) if keep else term)
    for m in range(whole, width):
        rest = scale * load(y, other * width + m, 1)
        store(x, row * width + m, rest + load(x, row * width + m, 1) if keep else rest)


@njit(forceinline=True, error_model="numpy")
def _mean_square(x: Array, row: int, width: int) -> np.float32:
    whole, squares = width // LINE * LINE, np.float32(0)
    for m in range(row * width, row * width + whole, LINE):
        squares += total(load(x, m, LINE) * load(x, m, LINE))
    for m in range(row * width + whole, (row + 1) * width):
        squares += total(load(x, m, 1) * load(x, m, 1))
    return squares / np.float32(width)


@njit(forceinline=True)
def _prefetch_row(table: Array, state: Array | None, row: int) -> None:
    prefetch(table, row * table.shape[1], LINE)
    if state is not None:
        prefetch(state, row * state.shape[1], LINE)


@njit(forceinline=True, fastmath=True)
def _shrinkage(state: Array | None, row: int, steps: int) -> np.float32:
    if state is None:
        return np.float32(1)
    missed = state[row, DECAY] * (np.float32(steps) - state[row, LAST])
    return np.exp(-min(missed, np.float32(MOST_DECAY))) if missed > 0 else np.float32(1)


@njit(forceinline=True)
def _count(ids: Array, b: int, start: int, stop: int) -> int:
    """How many of a field's slots hold values."""
    count = 1
    while start + count < stop and ids[b, start + count] >= 0:
        count += 1
    return count
