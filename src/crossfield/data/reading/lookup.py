"""Positions of texts in a list, whichever way they are spelled."""

import weakref
from functools import cached_property

import numpy as np
import polars as pl

from crossfield.data.reading import cells
from crossfield.data.reading.cells import Texts
from crossfield.schema import Array

_MOST_IN_DICT = 250_000  # values, which take about 30 MB there
_MOST_IN_BOTH = 20_000


class Lookup:
    """Finds the positions of texts in a fixed list. Building it once keeps a single look-up quick."""

    def __init__(self, values: pl.Series) -> None:
        self.values = values

    def __call__(self, texts: Texts) -> Array:
        """-1 where a text is not in the list."""
        if self._takes_dict() and (isinstance(texts, list) or cells.are_few_and_plain(texts)):
            known, listed = self._dict, texts if isinstance(texts, list) else texts.to_list()
            return np.array([known.get(text or "", -1) for text in listed], np.int32)
        return self._find(
            pl.Series([text or None for text in texts], dtype=pl.String) if isinstance(texts, list) else texts
        )

    def _takes_dict(self) -> bool:
        """A long list that Polars has indexed is not indexed again for the odd small chunk."""
        most = _MOST_IN_BOTH if "_position" in vars(self) else _MOST_IN_DICT
        return len(self.values) <= most or "_dict" in vars(self)

    def _find(self, texts: pl.Series) -> Array:
        found = self._as_spelled(texts)
        if len(missed := np.flatnonzero(found < 0)):
            own, found = texts.gather(missed), found.copy()
            for respell in (self._with_or_without_point, cells.canonical):
                if (others := respell(own)) is not own:
                    found[missed] = np.where(found[missed] < 0, self._as_spelled(others), found[missed])
        return found

    def _as_spelled(self, texts: pl.Series) -> Array:
        return texts.to_frame().select(self._position).to_series().to_numpy()

    def _with_or_without_point(self, texts: pl.Series) -> pl.Series:
        if not len(self._with_point) and not texts.str.ends_with(".0").any():
            return texts
        return texts.to_frame().select(cells.respelled(pl.first())).to_series()

    @cached_property
    def _position(self) -> pl.Expr:
        known = pl.first().fill_null("").cast(pl.Enum(self.values), strict=False)
        return known.to_physical().cast(pl.Int32).fill_null(-1)

    @cached_property
    def _with_point(self) -> pl.Series:
        return self.values.filter(self.values.str.ends_with(".0"))

    @cached_property
    def _dict(self) -> dict[str, int]:
        """For plain texts, which have one other spelling. It answers far sooner than Polars can."""
        known = dict(zip(self.values.to_list(), range(len(self.values)), strict=True))
        return {value[:-2]: known[value] for value in self._with_point.to_list() if value[:-2]} | known


_KEPT: dict[int, Lookup] = {}


def kept_lookup(values: pl.Series | pl.DataFrame) -> Lookup:
    """For a series, or a table's first column. It lasts as long as they do, so all copies of a model share it."""
    if id(values) not in _KEPT:
        _KEPT[id(values)] = Lookup(
            values.clone() if isinstance(values, pl.Series) else values.to_series().fill_null("")
        )
        weakref.finalize(values, _KEPT.pop, id(values), None)
    return _KEPT[id(values)]
