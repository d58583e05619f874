"""Hashes of many texts or numbers, with no Python object for each."""

import numpy as np
from numba import njit

from crossfield.schema import Array

_POINT, _ZERO = b".0"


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
def mix(values: Array) -> None:
    """SplitMix64, in place."""
    for n, value in enumerate(values):
        x = value + np.uint64(0x9E3779B97F4A7C15)
        x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        values[n] = x ^ x >> np.uint64(31)
