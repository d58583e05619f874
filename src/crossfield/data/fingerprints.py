"""A number for each row that is the same in every version, machine and file format. Saved models hold these."""

import numpy as np
import polars as pl

from crossfield.data.features.encoder import Encoder
from crossfield.data.hashing import float_bits, mixed, text_checksums
from crossfield.schema import FALLBACK, Array, Batch, spans

_FEW_FIELDS = 16  # more tell rows apart without the text of their rare values, which is slow to hash


def identifying(encoder: Encoder) -> Encoder:
    """The encoder of the fields that name a row: the user and the item, which every model has, or else all."""
    return encoder.first_fields(2) if encoder.roles.user and encoder.roles.item else encoder


def identities(rows: pl.DataFrame, batch: Batch, encoder: Encoder) -> Array:
    """A hash of each row's cells in the encoder's fields. `batch` holds the rows encoded, and may have more fields."""
    layout = encoder.layout
    factors = mixed(np.arange(layout.fields)) | np.uint64(1)
    ids = np.ascontiguousarray(batch.ids[:, : layout.single].T)
    total = np.zeros(rows.height, np.uint64)
    by_text = layout.fields - len(layout.history) <= _FEW_FIELDS
    for number, field in enumerate(encoder.fields):
        if field.history:  # it depends on other rows
            continue
        if field.kind == "numeric":
            cells = float_bits(batch.numbers[:, layout.numeric.index(number)]).astype(np.uint64)
        elif field.kind == "multi":
            starts, lengths = (array[:, number - layout.single] for array in (batch.starts, batch.lengths))
            codes = batch.values[spans(starts, lengths)] - layout.offsets[number]
            cells = np.add.reduceat(mixed(codes), lengths.cumsum() - lengths)  # no list is empty
        else:
            # A position within the field stays the same when new values are added to the vocabularies.
            cells = (ids[number] - layout.offsets[number]).astype(np.uint64)
            if by_text and not field.calendar and len(unknown := np.flatnonzero(cells == FALLBACK)):
                cells[unknown] = mixed(text_checksums(rows[field.name].gather(unknown)))  # or all new users are one
        cells *= factors[number]
        total += cells
    return mixed(total)
