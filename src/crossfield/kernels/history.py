"""The compiled loops behind history features. Events come in time order, and `moment` numbers their distinct times."""

import numpy as np
from numba import njit

from crossfield.schema import PADDING, Array

COUNT, GAP = -1, -2  # the features that are no column of means


@njit(cache=True, nogil=True)
def find(values: Array, hashes: Array) -> Array:
    """Each hash's position among the sorted, distinct values, or -1. Quickest where they are evenly spread."""
    last, density = len(values) - 1, len(values) / 2.0**64
    places = np.full(len(hashes), -1, np.int32)
    if last < 0:
        return places
    # A hash's size says where it is, and each miss by how far. A pass for each guess lets the reads of memory overlap.
    for n, own in enumerate(hashes):
        places[n] = min(int(own * density), last)
    for _ in range(3):
        for n, own in enumerate(hashes):
            places[n] = min(max(places[n] + round((float(own) - float(values[places[n]])) * density), 0), last)
    for n, own in enumerate(hashes):
        low = high = places[n]
        step = 1
        while low > 0 and values[low] > own:
            low, step = max(low - step, 0), 2 * step
        while high < last and values[high] < own:
            high, step = min(high + step, last), 2 * step
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if values[middle] < own else (low, middle)
        places[n] = low if values[low] == own else -1
    return places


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
def at_earlier_moment(starts: Array, moment: Array, means: Array, order: Array) -> Array:
    """For each grouped event, its group's running mean before its moment, or 0. They come back ungrouped."""
    found = np.empty(len(means), np.float32)
    for group in range(len(starts) - 1):
        earlier = 0.0
        for event in range(starts[group], starts[group + 1]):
            if event > starts[group] and moment[event] != moment[event - 1]:
                earlier = means[event - 1]
            found[order[event]] = earlier
    return found


@njit(cache=True, nogil=True)
def before(starts: Array, moment: Array, code: Array, cutoff: Array) -> tuple[Array, Array]:
    """For each query, how many events of its code have a moment below its cut-off, and where they end.

    A code of -1 has none.
    """
    counts, ends = np.zeros(len(code), np.int32), np.zeros(len(code), np.int32)
    for query, own in enumerate(code):  # apart, so that these reads of memory overlap
        if own >= 0:
            ends[query], counts[query] = starts[own], starts[own + 1] - starts[own]
    for query in range(len(code)):
        first = end = np.int64(ends[query])
        left = np.int64(counts[query])
        while left:
            half = left >> 1
            end += (left - half) * (moment[np.uint64(end + half)] < cutoff[query])
            left = half
        counts[query], ends[query] = end - first, end
    return counts, ends


@njit(cache=True, nogil=True)
def features(
    kinds: Array, counts: Array, ends: Array, means: Array, moment: Array, times: Array, time: Array, out: Array
) -> None:
    """Fills `out` [kinds, queries] from the last event before each end. A kind is COUNT, GAP or a column of `means`."""
    timeless = np.iinfo(np.int64).max
    for n, kind in enumerate(kinds):
        for query, count in enumerate(counts):
            last = ends[query] - 1
            if kind == GAP:
                known = count and time[query] != timeless
                out[n, query] = (time[query] - times[moment[last]]) / 1e6 if known else np.nan
            else:
                out[n, query] = count if kind == COUNT or not count else means[last, kind]


@njit(cache=True, nogil=True)
def latest(values: Array, ends: Array, counts: Array, most: int) -> Array:
    """[queries, most]: the last of the `counts` values before each end, latest first."""
    found = np.full((len(ends), most), PADDING, np.int32)
    for query in range(len(ends)):
        for back in range(min(counts[query], most)):
            found[query, back] = values[ends[query] - 1 - back]
    return found
