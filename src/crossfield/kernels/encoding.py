"""The compiled loops that turn cells into ids. Each costs a microsecond to call, so they serve one row or millions."""

import numpy as np
from numba import njit

from crossfield.schema import FALLBACK, Array

_POINT, _ZERO = b".0"


@njit(cache=True, nogil=True)
def add_and_mix(total: Array, values: Array) -> None:
    """Each of `total` becomes SplitMix64's output for its sum with a value. Both are unsigned 64-bit numbers."""
    for n in range(len(total)):
        x = total[n] + values[n] + np.uint64(0x9E3779B97F4A7C15)
        x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        total[n] = x ^ (x >> np.uint64(31))


@njit(cache=True, nogil=True)
def checksums(text: Array, bounds: Array, table: Array, both_ways: bool) -> Array:
    """The CRC-32 of each `text[bounds[n] : bounds[n + 1]]`, less any final `.0`.

    With `both_ways`, that is the upper half of a number whose lower half is the CRC-32 of the bytes in reverse.
    """
    sums, ones, byte = np.empty(len(bounds) - 1, np.uint64), np.uint64(0xFFFFFFFF), np.uint64(8)
    for n in range(len(sums)):
        start, end = bounds[n], bounds[n + 1]
        if end - start >= 2 and text[end - 2] == _POINT and text[end - 1] == _ZERO:
            end -= 2
        forward = backward = ones
        for step in range(end - start):
            forward = table[np.uint8(forward) ^ text[np.uint64(start + step)]] ^ (forward >> byte)
            if both_ways:
                backward = table[np.uint8(backward) ^ text[np.uint64(end - 1 - step)]] ^ (backward >> byte)
        sums[n] = (forward ^ ones) << np.uint64(32) | (backward ^ ones) if both_ways else forward ^ ones
    return sums


@njit(cache=True, nogil=True)
def buckets(values: Array, edges: Array) -> Array:
    """For values [fields, rows]: 1 + the count of the field's edges at or below each, or the fallback for NaN.

    Each row of `edges` is sorted, and filled with NaN up to a power of two that is more than its count.
    """
    found = np.zeros(values.shape, np.int32)
    for field in range(len(values)):
        own, places, bounds = values[field], found[field], edges[field]
        step = len(bounds) // 2
        while step:  # a step of the binary search for all rows at once, so that there is no branch to mispredict
            for row in range(len(own)):
                places[row] += step * (bounds[np.uint64(places[row] + step - 1)] <= own[row])
            step //= 2
        for row in range(len(own)):
            places[row] = FALLBACK if np.isnan(own[row]) else places[row] + 1
    return found
