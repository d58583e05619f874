"""Each user's best items, from their scores or straight from the vectors whose products those are.

`best` and `values` are [users, k], best first. They start as -1 and minus infinity. Of equal items, the earlier wins.
"""

import numpy as np
from numba import njit, uint64

from crossfield.kernels.lanes import load, scratch, store, zeros
from crossfield.kernels.threads import in_threads
from crossfield.schema import Array

PANEL, TOGETHER = 32, 4  # the items and the users whose products stay in registers
_PANELS_IN_CACHE = 16
_STRIDE = 64
_USERS_PER_TASK = 128


@njit(cache=True, inline="always")
def _any_above(values: Array, first: int, count: int, floor: float) -> bool:
    above = False
    for n in range(count):  # branch-free, so that it vectorises; most runs hold nothing better
        above |= values[uint64(first + n)] > floor
    return above


@njit(cache=True)
def _insert(best: Array, values: Array, user: int, item: int, value: float) -> None:
    place = best.shape[1] - 1
    while place > 0 and values[user, place - 1] < value:
        values[user, place], best[user, place] = values[user, place - 1], best[user, place - 1]
        place -= 1
    values[user, place], best[user, place] = value, item


@njit(cache=True, nogil=True)
def select(scores: Array, best: Array, values: Array) -> None:
    for user in range(len(scores)):
        line = scores[user]
        for start in range(0, len(line), _STRIDE):
            count = min(_STRIDE, len(line) - start)
            if _any_above(line, start, count, values[user, -1]):
                for item in range(start, start + count):
                    if line[item] > values[user, -1]:
                        _insert(best, values, user, item, line[item])


@njit(cache=True, inline="always")
def _products(users: Array, first: int, panels: Array, panel: int, tile: Array) -> None:
    """Fills `tile`, [TOGETHER, PANEL], for the users from `first` on."""
    dim = users.shape[1]
    a, b, c, d = zeros(PANEL), zeros(PANEL), zeros(PANEL), zeros(PANEL)
    for n in range(dim):
        items = load(panels, (panel * dim + n) * PANEL, PANEL)
        a += users[uint64(first), n] * items
        b += users[uint64(first + 1), n] * items
        c += users[uint64(first + 2), n] * items
        d += users[uint64(first + 3), n] * items
    store(tile, 0, a)
    store(tile, PANEL, b)
    store(tile, 2 * PANEL, c)
    store(tile, 3 * PANEL, d)


@njit(cache=True, nogil=True)
def write_products(users: Array, panels: Array, add: bool, out: Array) -> None:
    """`users` has whole groups of TOGETHER rows. `panels` is [panels, dim, PANEL]: the items' vectors, side by side."""
    tile = scratch(TOGETHER * PANEL)
    for some in range(0, len(panels), _PANELS_IN_CACHE):
        for first in range(0, len(out), TOGETHER):
            for panel in range(some, min(some + _PANELS_IN_CACHE, len(panels))):
                _products(users, first, panels, panel, tile)
                start = panel * PANEL
                for user in range(first, min(first + TOGETHER, len(out))):
                    at, own = user * out.shape[1] + start, (user - first) * PANEL
                    if start + PANEL <= out.shape[1]:
                        store(out, at, load(tile, own, PANEL) + (load(out, at, PANEL) if add else zeros(PANEL)))
                    else:
                        for item in range(start, out.shape[1]):
                            out[user, item] = tile[own + item - start] + (out[user, item] if add else 0)


@njit(cache=True, nogil=True)
def select_products(
    users: Array, panels: Array, items: int, starts: Array, left_out: Array, best: Array, values: Array
) -> None:
    """`select` after `write_products`, with no score kept. A user's items in `left_out` are sorted."""
    tile = scratch(TOGETHER * PANEL)
    for some in range(0, len(panels), _PANELS_IN_CACHE):
        for first in range(0, len(best), TOGETHER):
            for panel in range(some, min(some + _PANELS_IN_CACHE, len(panels))):
                _products(users, first, panels, panel, tile)
                for user in range(first, min(first + TOGETHER, len(best))):
                    own = (user - first) * PANEL
                    if _any_above(tile, own, PANEL, values[user, -1]):
                        for item in range(panel * PANEL, min((panel + 1) * PANEL, items)):
                            value = tile[own + item % PANEL]
                            if value > values[user, -1] and not _holds(left_out, starts[user], starts[user + 1], item):
                                _insert(best, values, user, item, value)


@njit(cache=True)
def _holds(ordered: Array, first: int, end: int, value: int) -> bool:
    place = first + np.searchsorted(ordered[first:end], value)
    return bool(place < end and ordered[place] == value)


def empty_lists(users: int, k: int) -> tuple[Array, Array]:
    return np.full((users, k), -1, np.int64), np.full((users, k), -np.inf, np.float32)


def as_panels(vectors: Array) -> Array:
    """[items, dim] to [panels, dim, PANEL]."""
    padded = np.pad(vectors, ((0, -len(vectors) % PANEL), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, PANEL, vectors.shape[1]).transpose(0, 2, 1))


def user_tasks(users: int) -> list[slice]:
    return [slice(first, first + _USERS_PER_TASK) for first in range(0, users, _USERS_PER_TASK)]


def all_products(users: Array, panels: Array, add: bool, out: Array) -> None:
    """`write_products` on all threads."""
    in_threads(lambda some: write_products(users[some.start :], panels, add, out[some]), user_tasks(len(out)))
