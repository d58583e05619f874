"""Positions of texts in a list, for a column of them or for a few."""

from functools import cached_property

import numpy as np
import polars as pl

from crossfield.data.reading.cells import Texts
from crossfield.data.reading.positions import Positions
from crossfield.schema import Array

_MOST_IN_DICT = 250_000  # values, which take about 30 MB there


class Lookup(Positions):
    """Finds a list of plain texts in a dict, which is a hundred times quicker than the least that Polars takes."""

    def __call__(self, texts: Texts) -> Array:
        """-1 where a text is not in the list."""
        if not isinstance(texts, list):
            return super().__call__(texts)
        if (known := self._dict) is None:
            return super().__call__(pl.Series([text or None for text in texts], dtype=pl.String))
        return np.array([known.get(text, -1) for text in texts], np.int32)

    @cached_property
    def _dict(self) -> dict[str, int] | None:
        if len(self.values) > _MOST_IN_DICT:
            return None
        known = {value: position for position, value in enumerate(self.values.to_list())}
        # A plain text has one other spelling.
        longer = self.values.filter(self.values.str.ends_with(".0") & (self.values != ".0"))
        return {value.removesuffix(".0"): known[value] for value in longer} | known
