"""Shuffled batches as slices of arrays, in memory that does not grow with the rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from crossfield.schema import Array, Batch, Layout
from crossfield.training.learner import Rows

BUFFER_IDS = 1 << 24
_RUN = 128  # neighbouring rows that are read together


def default_batch_size(rows: float) -> int:
    """The power of two that gives an epoch about a hundred steps."""
    return int(np.clip(2 ** round(np.log2(rows / 100)), 32, 4096))


def shuffled_buffers(
    rows: Rows,
    batch_size: int,
    negative_rate: float,
    rng: np.random.Generator,
    rank: int = 0,
    ranks: int = 1,
    recent: bool = False,
) -> Iterator[tuple[Batch, Array]]:
    """Rows and their positions. Each buffer mixes short runs from all over the log, so a sorted log shuffles well.

    Every rank draws the same rows from `rng` and reads an equal share of them.
    """
    runs = rng.permutation(-(-len(rows) // _RUN))
    capacity = max(BUFFER_IDS // rows.ids_per_row, batch_size, _RUN) / negative_rate**0.5
    for some in np.array_split(runs, int(len(rows) // capacity) + 1):
        index = (np.sort(some)[:, None] * _RUN + np.arange(_RUN)).ravel()
        index = index[index < len(rows)]
        if negative_rate < 1:
            index = index[(rows["label"][index] == 1) | (rng.random(len(index)) < negative_rate)]
        order = rng.permutation(len(index))[: len(index) // ranks * ranks][rank::ranks]
        if len(order):
            yield _read(rows, index, recent)[order], index[order]


def _read(rows: Rows, index: Array, recent: bool) -> Batch:
    """The ids of these rows, mapping one stretch of the file at a time."""
    cuts = np.searchsorted(index, np.arange(0, len(rows), BUFFER_IDS // rows.ids_per_row + 1)[1:])
    pieces = []
    for stretch in np.split(index, cuts):
        mapped = rows.batch()
        some = replace(mapped, numbers=mapped.numbers[:, :0], recent=mapped.recent if recent else None)[stretch]
        pieces.append(Batch.packed(some.ids, some.numbers, some.lengths, some.list_values(), some.recent))
    return pieces[0] if len(pieces) == 1 else Batch.concatenate(pieces)


class Forgetting:
    """Swaps rare values for their field's fallback now and then, which trains it for values never seen.

    A value seen n times is swapped with probability `strength / (strength + n)`.
    """

    def __init__(self, layout: Layout, counts: Array, strength: float) -> None:
        self.threshold = np.round(strength / (strength + np.maximum(counts, 1)) * (2**16 - 1)).astype(np.uint16)
        self.fallbacks = np.array(layout.offsets)

    def __call__(self, batch: Batch, rng: np.random.Generator) -> None:
        for ids in (batch.ids.reshape(-1), batch.values):
            draws = rng.bit_generator.random_raw(ids.size // 4 + 1).view(np.uint16)[: ids.size]
            swapped = np.flatnonzero(draws < self.threshold[ids])
            ids[swapped] = self.fallbacks[np.searchsorted(self.fallbacks, ids[swapped], "right") - 1]
