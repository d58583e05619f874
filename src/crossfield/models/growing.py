"""Carries a model's weights over to a layout whose vocabularies have more values at their ends."""

import numpy as np
import torch
from torch import Tensor, nn

from crossfield.schema import FALLBACK, Array, Batch, Layout

_SAMPLE_ROWS = 8


def source_rows(old: Layout, new: Layout) -> Array:
    """For each id of the new layout, its id in the old. A new value gets its field's fallback, as it did there."""
    codes = [np.arange(size) for size in new.sizes]
    pieces = zip(codes, old.sizes, old.offsets, strict=False)
    return np.concatenate([offset + np.where(own < size, own, FALLBACK) for own, size, offset in pieces])


def grown_state(state: dict[str, Tensor], like: dict[str, Tensor], old: Layout, new: Layout) -> dict[str, Tensor]:
    """Stretches each tensor that has a row for every id: of all fields, of the leading ones, or of one."""
    source = torch.from_numpy(source_rows(old, new))
    rows = {}  # by a tensor's length before and after
    for n, (before, after) in enumerate(zip(old.sizes, new.sizes, strict=True)):
        rows[before, after] = source[new.offsets[n] : new.offsets[n + 1]] - old.offsets[n]
        rows[old.offsets[n + 1], new.offsets[n + 1]] = source[: new.offsets[n + 1]]
    grown = dict(state)
    for name, tensor in state.items():
        if name in like and not nn.parameter.is_lazy(like[name]) and like[name].shape != tensor.shape:
            grown[name] = tensor[rows.get((len(tensor), len(like[name])), slice(None))]
    return grown


def same_rows(old: Layout, new: Layout) -> tuple[Batch, Batch]:
    """A few rows of old values, as each layout encodes them."""
    codes = np.random.default_rng(0).integers(old.sizes, size=(_SAMPLE_ROWS, old.fields))
    numbers = np.zeros((_SAMPLE_ROWS, len(old.numeric)), np.float32)
    lengths = np.ones((_SAMPLE_ROWS, old.multi), np.int16)

    def encoded(layout: Layout) -> Batch:
        ids = (codes + layout.offsets[:-1]).astype(np.int32)
        return Batch.packed(ids[:, : old.single], numbers, lengths, ids[:, old.single :].ravel())

    return encoded(old), encoded(new)
