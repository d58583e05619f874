"""The compiled loops over users' events. User u has the events from `starts[u]` to `starts[u + 1]`, in time order."""

import numpy as np
from numba import njit, uint32, uint64

from crossfield.schema import Array


@njit(cache=True, nogil=True)
def grouped(keys: Array, starts: Array) -> Array:
    """The order that sorts small whole numbers and keeps ties in place. `starts` says where each one's run begins."""
    free, order = starts.copy(), np.empty(len(keys), np.int64)
    for n, key in enumerate(keys):
        order[free[key]] = n
        free[key] += 1
    return order


@njit(cache=True, nogil=True)
def totals_at_last(starts: Array, items: Array, values: Array, catalogue: int) -> Array:
    """At a user's last event with each item, the sum of `values` over their events with it. Elsewhere 0."""
    totals, last = np.zeros(len(items), np.float32), np.full(catalogue, len(items))
    for user in range(len(starts) - 1):
        for event in range(starts[user + 1] - 1, starts[user] - 1, -1):
            if not event < last[items[event]] < starts[user + 1]:
                last[items[event]] = event
            totals[last[items[event]]] += values[event]
    return totals


@njit(cache=True, nogil=True)
def faded(starts: Array, times: Array, strengths: Array, half_life: float) -> Array:
    """Strengths that halve with every `half_life` later events of their user, scaled to a length of at most 1.

    A weak event counts as part of one. The events of one moment have no order, so they fade together.
    """
    weights = np.zeros(len(times), np.float32)
    for user in range(len(starts) - 1):
        first, end = starts[user], starts[user + 1]
        event, age, square = end - 1, 0.0, 0.0
        while event >= first and age < 10 * half_life:  # a ranking would notice nothing older
            latest, fading = event, 0.5 ** (age / half_life)
            while event >= first and times[event] == times[latest]:
                weights[event] = strengths[event] * fading
                square += weights[event] ** 2
                age += min(strengths[event], 1)
                event -= 1
        for event in range(first, end):
            weights[event] /= max(square, 1) ** 0.5
    return weights


@njit(cache=True, nogil=True)
def add_rows(starts: Array, items: Array, weights: Array, matrix: tuple[Array, Array, Array], out: Array) -> None:
    """Adds to each user's line of `out` the rows of a CSR matrix that their items name, each times its weight."""
    rows, columns, values = matrix
    for user in range(len(out)):
        line = out[user]
        for event in range(starts[user], starts[user + 1]):
            weight = weights[event]
            if weight:
                for n in range(uint64(rows[items[event]]), uint64(rows[items[event] + 1])):
                    line[uint32(columns[n])] += weight * values[n]


@njit(cache=True, nogil=True)
def sum_pairs(first: int, uses: tuple[Array, ...], items: Array, strengths: Array, by_gap: Array, out: Array) -> None:
    """For item `first + i`, adds `strengths[a] * strengths[b] * by_gap[reach + b - a]` to `out[i, j]`.

    That is for every event a with that item and every event b of the same user, within reach, with an item j that
    `out` has a column for. `uses` holds where each item's events start, those events, and their users' first and end.
    """
    starts, events, lows, highs = uses
    reach = len(by_gap) // 2
    for i in range(len(out)):
        line = out[i]
        for use in range(starts[first + i], starts[first + i + 1]):
            a = events[use]
            for b in range(max(lows[use], a - reach), min(highs[use], a + reach + 1)):
                if items[b] < len(line):
                    line[uint32(items[b])] += strengths[a] * strengths[uint64(b)] * by_gap[uint64(reach + b - a)]


@njit(cache=True, nogil=True)
def strongest_pairs(
    first: int,
    uses: tuple[Array, ...],
    items: Array,
    strengths: Array,
    by_gap: Array,
    columns: Array,
    values: Array,
) -> None:
    """The largest of the sums of `sum_pairs` in each row, and their columns. The work does not grow with the items."""
    starts, events, lows, highs = uses
    reach = len(by_gap) // 2
    line, touched = np.zeros(len(starts) - 1, np.float32), np.empty(len(starts), np.int32)
    for i in range(len(values)):
        count = 0
        for use in range(starts[first + i], starts[first + i + 1]):
            a = events[use]
            for b in range(max(lows[use], a - reach), min(highs[use], a + reach + 1)):
                j, term = uint32(items[b]), strengths[a] * strengths[uint64(b)] * by_gap[uint64(reach + b - a)]
                touched[count] = j
                count += line[j] == 0 and term > 0
                line[j] += term
        for j in touched[:count]:
            if line[j] > values[i, 0]:
                _replace_least(values[i], columns[i], line[j], j)
            line[j] = 0


@njit(cache=True)
def _replace_least(values: Array, columns: Array, value: float, column: int) -> None:
    """In a heap whose least value is on top."""
    place = 0
    while 2 * place + 1 < len(values):
        child = 2 * place + 1
        if child + 1 < len(values) and values[child + 1] < values[child]:
            child += 1
        if values[child] >= value:
            break
        values[place], columns[place] = values[child], columns[child]
        place = child
    values[place], columns[place] = value, column
