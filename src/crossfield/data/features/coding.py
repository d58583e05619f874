"""From the values of fields to a batch of ids, and to what a history is asked."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from crossfield.data.features.columns import Columns
from crossfield.data.hashing import combined, mixed, text_checksums, text_hashes
from crossfield.data.history.feature import Answers, Key, Queries
from crossfield.data.parallel import for_each
from crossfield.data.reading.cells import Texts
from crossfield.data.reading.lookup import kept_lookup
from crossfield.schema import FALLBACK, PADDING, Array, Batch, Field, Layout, spans

_LARGEST = float(np.finfo(np.float32).max)


class Coder:
    """Works out once what does not depend on the rows, so that one row costs little."""

    def __init__(
        self, fields: Sequence[Field], layout: Layout, vocabularies: dict[str, pl.Series], canonical_hashes: bool
    ) -> None:
        self.fields, self.layout, self.canonical_hashes = fields, layout, canonical_hashes
        self.lookups = {name: kept_lookup(values) for name, values in vocabularies.items()}
        self.offsets = np.array(layout.offsets, np.int32)
        self.numeric = np.array(layout.numeric, int)
        self.edges = [np.array(fields[number].edges, float) for number in layout.numeric]
        self.made = np.array([layout.numeric.index(number) for number in layout.history], int)
        self.read = [number for number, field in enumerate(fields) if not field.history]
        # A column that is both a category and a number goes by its text.
        self.named = {field.name: field for field in sorted(fields, key=lambda field: field.kind != "numeric")}

    def batch(self, columns: Columns, past: Answers | None, unseen: Counter[str] | None) -> Batch:
        layout, rows = self.layout, columns.height
        # A field is filled at a time, so the arrays are transposed at the end.
        ids, lengths = np.empty((layout.single, rows), np.int32), np.empty((layout.multi, rows), np.int16)
        values = np.empty((len(layout.numeric), rows))
        lists, fallbacks = {}, {}

        def fill(number: int) -> None:
            field = self.fields[number]
            if field.kind == "numeric":
                values[layout.numeric.index(number)] = columns.numbers(field)
                return
            own = columns.values(field)
            codes = self.codes(own.texts, field)
            if unseen is not None and not field.hashed:
                fallbacks[number] = int(np.count_nonzero(codes == FALLBACK))
            if own.lengths is None:
                ids[number] = codes
            else:
                lists[number - layout.single], lengths[number - layout.single] = (
                    codes + self.offsets[number],
                    own.lengths,
                )

        for_each(fill, self.read if rows else (), rows)
        if unseen is not None:  # only now, since reading may be given up half-way
            unseen.update({self.fields[number].name: fallbacks[number] for number in sorted(fallbacks)})
        if past:
            values[self.made] = past.numbers
        if layout.numeric:
            ids[self.numeric] = _buckets(values, self.edges)
        numbers = np.minimum(np.maximum(values, -_LARGEST, out=values), _LARGEST, out=values)
        ids = np.add(ids.T, self.offsets[: layout.single], order="C")
        return _with_lists(ids, numbers.T.astype(np.float32, "C"), lengths.T, lists, self._recent(past))

    def _recent(self, past: Answers | None) -> Array | None:
        if not (past and self.layout.recent_items and self.layout.item is not None):
            return None
        return np.where(past.recent_items == PADDING, PADDING, past.recent_items + self.offsets[self.layout.item])

    def codes(self, texts: Texts, field: Field) -> Array:
        """Each text's row within a field of categories."""
        if not field.hashed:
            return self.lookups[field.name](texts) + 1
        sums = text_checksums(texts, self.canonical_hashes)
        return np.where(sums == 0, FALLBACK, 1 + sums % (field.size - 1))

    def queries(self, columns: Columns, keys: list[Key]) -> Queries:
        values = {name: self.identities(columns, name) for name in {name for key in keys for name in key}}
        return Queries([combined([values[name] for name in key]) for key in keys], columns.times())

    def identities(self, columns: Columns, name: str) -> Array:
        """A number for each cell of a column, whatever the vocabulary holds. A number's is its bucket."""
        field = self.named[name]
        if field.kind == "numeric":
            return _buckets(columns.numbers(field)[None], [np.array(field.edges, float)])[0]
        texts, lengths = columns.values(field)
        hashes = text_hashes(texts)
        return hashes if lengths is None else np.add.reduceat(mixed(hashes), lengths.cumsum() - lengths)


def _buckets(values: Array, edges: list[Array]) -> Array:
    """For values [fields, rows]: 1 + the count of the field's edges at or below each, or the fallback for NaN."""
    below = for_each(
        lambda field: edges[field].searchsorted(values[field], "right"), range(len(edges)), values.shape[1]
    )
    return np.where(np.isnan(values), FALLBACK, np.array(below, np.int32) + 1)


def _with_lists(ids: Array, numbers: Array, lengths: Array, lists: dict[int, Array], recent: Array | None) -> Batch:
    """`lists` holds each multi-valued field's ids, which a batch keeps row by row."""
    if len(lists) == 1:
        return Batch.packed(ids, numbers, lengths, lists[0].astype(np.int32), recent)
    batch = Batch.packed(ids, numbers, lengths, np.empty(lengths.sum(), np.int32), recent)
    for number, own in lists.items():
        batch.values[spans(batch.starts[:, number], lengths[:, number])] = own
    return batch
