"""Some users and some items, encoded so that any user can be scored with any item."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np
import polars as pl

from crossfield.data.features.encoder import Encoder
from crossfield.data.features.formulas import derive
from crossfield.data.history.feature import AFTER_ALL
from crossfield.data.reading import cells
from crossfield.data.reading.times import TIME
from crossfield.schema import Array, Batch
from crossfield.serving.predictor import Predictor

Rows = TypeVar("Rows", pl.DataFrame, pl.Series)


def taken(rows: Rows, positions: Array) -> Rows:
    """Polars takes its own unsigned positions several times as quickly as others."""
    return rows[pl.Series(positions.astype(np.uint32))]


@dataclass
class Sides:
    encoder: Encoder
    user_rows: pl.DataFrame
    item_rows: pl.DataFrame
    unseen: Counter[str] = field(default_factory=Counter)  # of the values of `users` and `items`

    @cached_property
    def users(self) -> Batch:
        return self._one_side(self.user_rows, self.item_rows, "user")

    @cached_property
    def items(self) -> Batch:
        return self._one_side(self.item_rows, self.user_rows, "candidate")

    @cached_property
    def from_item(self) -> Array:
        """Marks the fields that a pair takes from its item."""
        return np.array([sides == {True} for sides in self._of_item])

    @cached_property
    def paired_from(self) -> int:
        """The first field that depends on both sides, as one of history does, and a derived one may."""
        return next((n for n, sides in enumerate(self._of_item) if len(sides) != 1), len(self._of_item))

    def pairs(self, user: Array, item: Array) -> Batch:
        """The pairs of these positions among the users and the items."""
        return self._encode(taken(self.user_rows, user).hstack(taken(self.item_rows, item)), "pair")

    @cached_property
    def _of_item(self) -> list[set[bool]]:
        return [{name in self.item_rows for name in self.encoder.columns_of(field)} for field in self.encoder.fields]

    def _one_side(self, rows: pl.DataFrame, other: pl.DataFrame, source: str) -> Batch:
        filler = [pl.lit(column[0], column.dtype).alias(column.name) for column in other if column.name not in rows]
        counts: Counter[str] = Counter()
        batch = self._encode(rows.with_columns(filler), source, counts)
        self.unseen.update({name: counts[name] for name in rows.columns})
        return batch

    def _encode(self, rows: pl.DataFrame, source: str, unseen: Counter[str] | None = None) -> Batch:
        if TIME not in rows:  # the time of a user's latest row is for the calendar; history runs to its end
            rows = rows.hstack([pl.Series(TIME, np.full(rows.height, AFTER_ALL))])
        return self.encoder.encode(derive(cells.numbered(rows, source, 1), self.encoder.formulas), unseen)


def pair_columns_read(model: Predictor) -> list[str]:
    """The raw columns of a model that depend on both the user and the item."""
    if not model.catalogue or not model.catalogue.pair_columns:
        return []
    fields = model.encoder.fields[: max(member.scorer.fields_read for member in model.members)]
    read = {name for field in fields for name in model.encoder.columns_of(field)}
    return [name for name in model.catalogue.pair_columns if name in read]
