"""Hashes that are the same in every version, machine and file format. Saved models hold them."""

import zlib
from array import array
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa

from crossfield.data import compiled
from crossfield.data.reading import cells
from crossfield.data.reading.cells import Texts
from crossfield.schema import Array

_ONES = 0xFFFFFFFF
_CRC_TABLE = np.array([zlib.crc32(bytes([byte]), _ONES) ^ _ONES for byte in range(256)], np.uint64)


def mixed(values: Array) -> Array:
    """SplitMix64's output for each value."""
    x = values.astype(np.uint64, order="C")
    compiled.checksums().mix(x.reshape(-1))
    return x


def float_bits(values: Array) -> Array:
    """The bits of each value as a float32, with one pattern for zero and one for missing."""
    single = values.astype(np.float32) + np.float32(0)
    return np.where(np.isnan(single), np.uint32(0x7FC00000), single.view(np.uint32))


def combined(columns: Sequence[Array]) -> Array:
    """One hash for each row of these columns of whole numbers."""
    total = mixed(columns[0])
    for column in columns[1:]:
        total = mixed(total + column.astype(np.uint64))
    return total


def uniform(values: Array) -> Array:
    """A number from 0 to 1 for each value, as if drawn at random."""
    return mixed(values) / 2.0**64


def text_checksums(values: Texts, canonical: bool = True) -> Array:
    """CRC-32, because it is the same in every version, machine and language."""
    return compiled.checksums().checksums(*_bytes(values, canonical), _CRC_TABLE, False).astype(np.uint32)


def text_hashes(values: Texts) -> Array:
    """Of 64 bits, for where no two of millions of values may meet."""
    return compiled.checksums().checksums(*_bytes(values, canonical=True), _CRC_TABLE, True)


def _bytes(values: Texts, canonical: bool) -> tuple[Array, Array]:
    """The texts one after another, and where each begins and the last ends. Both are read-only."""
    if isinstance(values, list):
        pieces = [value.encode() for value in values]
        text, bounds, first = b"".join(pieces), array("q", accumulate(map(len, pieces), initial=0)), 0
    else:
        values = cells.canonical(values) if canonical else values
        packed = (values.fill_null("") if values.has_nulls() else values).to_arrow().cast(pa.large_string())
        (_, bounds, text), first = packed.buffers(), packed.offset
    starts = np.frombuffer(memoryview(bounds).toreadonly(), np.int64, len(values) + 1, 8 * first)
    return np.frombuffer(memoryview(text).toreadonly(), np.uint8), starts
