"""Positions of texts in a list, whichever way they are spelled."""

from functools import cached_property

import polars as pl

from crossfield.data.reading import cells
from crossfield.schema import Array


class Positions:
    """Finds the positions of texts in a fixed list. Building it once keeps a single look-up quick."""

    def __init__(self, values: pl.Series) -> None:
        self.values = values

    @cached_property
    def _position(self) -> pl.Expr:
        return pl.first().fill_null("").cast(pl.Enum(self.values), strict=False).to_physical().cast(pl.Int32)

    def __call__(self, texts: pl.Series) -> Array:
        """-1 where a text is not in the list."""
        return self.or_null(texts).fill_null(-1).to_numpy()

    def or_null(self, texts: pl.Series) -> pl.Series:
        found = texts.to_frame().select(self._position).to_series()
        for respell in (_with_or_without_point, cells.canonical):
            if found.has_nulls():
                missed = found.is_null().arg_true()
                own = texts.gather(missed)
                if not (others := respell(own)).equals(own):
                    found = found.scatter(missed, others.to_frame().select(self._position).to_series())
        return found


def _with_or_without_point(texts: pl.Series) -> pl.Series:
    return texts.to_frame().select(cells.respelled(pl.first())).to_series()
