"""Shuffled batches as slices of arrays, in memory that does not grow with the rows."""

from collections.abc import Iterator

import numpy as np

from crossfield.schema import Array, Layout
from crossfield.training.solver import Rows

BUFFER_IDS = 1 << 24
_RUN = 128  # neighbouring rows that are read together


def default_batch_size(rows: float) -> int:
    """The power of two that gives an epoch about a hundred steps."""
    return int(np.clip(2 ** round(np.log2(rows / 100)), 32, 4096))


def shuffled_buffers(
    rows: Rows, batch_size: int, negative_rate: float, rng: np.random.Generator, rank: int = 0, ranks: int = 1
) -> Iterator[tuple[Array, Array]]:
    """Ids and labels. Each buffer mixes short runs from all over the log, so a log sorted by time shuffles well.

    Every rank draws the same rows from `rng` and reads an equal share of them.
    """
    runs = rng.permutation(-(-len(rows) // _RUN))
    capacity = max(BUFFER_IDS // rows.slots, batch_size, _RUN) / negative_rate**0.5
    for some in np.array_split(runs, int(len(rows) // capacity) + 1):
        index = (np.sort(some)[:, None] * _RUN + np.arange(_RUN)).ravel()
        index = index[index < len(rows)]
        labels = rows["label"][index]
        if negative_rate < 1:
            kept = (labels == 1) | (rng.random(len(index)) < negative_rate)
            index, labels = index[kept], labels[kept]
        order = rng.permutation(len(index))[: len(index) // ranks * ranks][rank::ranks]
        if len(order):
            yield _read(rows, index, order), labels[order].astype(np.float32)


def _read(rows: Rows, index: Array, order: Array) -> Array:
    """`ids[index[order]]`, read in file order and mapping one stretch of the file at a time."""
    place = np.full(len(index), -1)
    place[order] = np.arange(len(order))
    index, place = index[place >= 0], place[place >= 0]
    ids = np.empty((len(order), rows.slots), np.int32)
    cuts = np.searchsorted(index, np.arange(0, len(rows), BUFFER_IDS // rows.slots + 1)[1:])
    for source, destination in zip(np.split(index, cuts), np.split(place, cuts), strict=True):
        ids[destination] = rows["ids"].take(source, axis=0)
    return ids


class Forgetting:
    """Swaps rare values for their field's fallback now and then, which trains it for values never seen.

    A value seen n times is swapped with probability `strength / (strength + n)`.
    """

    def __init__(self, layout: Layout, counts: Array, slots: int, strength: float) -> None:
        chance = np.append(strength / (strength + np.maximum(counts, 1)), 0)  # the last is for padding
        self.threshold = np.round(chance * (2**16 - 1)).astype(np.uint16)
        self.fallback = np.repeat(layout.offsets[:-1], np.diff(layout.slot_starts(slots))).astype(np.int32)

    def __call__(self, ids: Array, rng: np.random.Generator) -> None:
        draws = rng.bit_generator.random_raw(ids.size // 4 + 1).view(np.uint16)[: ids.size]
        swapped = np.flatnonzero(draws < self.threshold[ids.ravel()])
        ids.flat[swapped] = self.fallback[swapped % ids.shape[1]]
