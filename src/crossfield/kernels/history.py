"""The compiled loops behind history features. Events come in time order, and `moment` numbers their distinct times."""

import numpy as np
from numba import njit

from crossfield.schema import PADDING, Array


@njit(cache=True, nogil=True)
def group_by_code(code: Array, codes: int) -> tuple[Array, Array]:
    """A stable counting sort: the events of code c are `order[starts[c] : starts[c + 1]]`, still in time order."""
    starts = np.zeros(codes + 1, np.int32)
    for own in code:
        starts[own + 1] += 1
    for own in range(codes):
        starts[own + 1] += starts[own]
    order, free = np.empty(len(code), np.int32), starts[:-1].copy()
    for event, own in enumerate(code):
        order[free[own]] = event
        free[own] += 1
    return starts, order


@njit(cache=True, nogil=True)
def running_means(starts: Array, moment: Array, value: Array, keep: float, prior: float, out: Array) -> None:
    """For grouped events: the shrunken mean of the group's values, up to and including each one's moment.

    At each new moment of a group, the weight of all its earlier events is multiplied by `keep`.
    """
    for group in range(len(starts) - 1):
        total = weight = 0.0
        for event in range(starts[group], starts[group + 1]):
            if event > starts[group] and moment[event] != moment[event - 1]:
                total, weight = total * keep, weight * keep
            total, weight = total + value[event], weight + 1
            out[event] = total / (weight + prior)


@njit(cache=True, nogil=True)
def count_before(starts: Array, moment: Array, code: Array, cutoff: Array) -> Array:
    """For each query, how many events of its code have a moment below its cut-off. A code of -1 has none."""
    counts = np.zeros(len(code), np.int32)
    for query, own in enumerate(code):
        if own >= 0:
            counts[query] = np.searchsorted(moment[starts[own] : starts[own + 1]], cutoff[query])
    return counts


@njit(cache=True, nogil=True)
def latest(values: Array, ends: Array, counts: Array, most: int) -> Array:
    """[queries, most]: the last of the `counts` values before each end, latest first."""
    found = np.full((len(ends), most), PADDING, np.int32)
    for query in range(len(ends)):
        for back in range(min(counts[query], most)):
            found[query, back] = values[ends[query] - 1 - back]
    return found
