"""Hashes that are the same in every version, machine and file format. Saved models hold them."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from crossfield.data.reading import cells
from crossfield.schema import Array

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def mixed(values: Array) -> Array:
    """SplitMix64's output for each value."""
    x = values.astype(np.uint64) + _GOLDEN
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    return x ^ (x >> np.uint64(31))


def float_bits(values: Array) -> Array:
    """The bits of each value as a float32, with one pattern for zero and one for missing."""
    single = values.astype(np.float32) + np.float32(0)
    return np.where(np.isnan(single), np.uint32(0x7FC00000), single.view(np.uint32))


def combined(columns: Sequence[Array]) -> Array:
    """One hash for each row of these columns of whole numbers."""
    total = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        total = mixed(total + column.astype(np.uint64))
    return total


def uniform(values: Array) -> Array:
    """A number from 0 to 1 for each value, as if drawn at random."""
    return mixed(values) / 2.0**64


def text_checksums(values: pl.Series, canonical: bool = True) -> Array:
    """CRC-32, because it is the same in every version, machine and language."""
    return _hash_each(values, zlib.crc32, np.uint32, canonical)


def text_hashes(values: pl.Series) -> Array:
    """Of 64 bits, for where no two of millions of values may meet."""
    return _hash_each(values, lambda text: zlib.crc32(text) << 32 | zlib.crc32(text[::-1]), np.uint64, canonical=True)


def _hash_each(values: pl.Series, function: Callable[[bytes], int], dtype: type, canonical: bool) -> Array:
    values = cells.canonical(values) if canonical else values
    binary = values.fill_null("").str.strip_suffix(".0").cast(pl.Binary)
    texts = binary.to_arrow().cast(pa.large_binary()).dictionary_encode()
    sums: Array = np.fromiter(map(function, pl.Series(texts.dictionary).to_list()), dtype)
    return sums[pl.Series(texts.indices).to_numpy()]  # Arrow's own conversion imports pandas
