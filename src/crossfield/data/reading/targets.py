"""The label, the rating and the weight of each row."""

import polars as pl

from crossfield.data.reading import cells
from crossfield.errors import CrossfieldError
from crossfield.settings.data import Roles

LABEL, RATING, WEIGHT = "_label", "_rating", "_weight"


class TargetReader:
    """Adds each row's label, rating and weight, as far as the roles and the rows give them. Unrated rows go."""

    def __init__(self, roles: Roles, decimal: str | None) -> None:
        self.roles = roles
        self.marks = {name: decimal for name in (roles.rating, roles.weight) if name}  # each column's decimal mark
        self.labels = cells.LabelReader(roles.label) if roles.label else None

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        rating, weight = self.roles.rating, self.roles.weight
        if rating and rating in rows.columns:
            rows = rows.with_columns(cells.ratings(rows, rating, self.marks[rating]).alias(RATING))
            if self.roles.unrated:
                rows = rows.filter(~pl.col(RATING).is_in(pl.Series(self.roles.unrated, dtype=pl.Float32).implode()))
        if weight and weight in rows.columns:
            rows = rows.with_columns(cells.weights(rows, weight, self.marks[weight]).alias(WEIGHT))
        if self.roles.positive and self.roles.label in rows.columns:
            return rows.with_columns(_among(rows[str(self.roles.label)], self.roles.positive).alias(LABEL))
        if self.labels and self.roles.label in rows.columns:
            try:
                return rows.with_columns(self.labels(rows).alias(LABEL))
            except CrossfieldError:
                refuse_counts(rows, str(self.roles.label))
                raise
        if self.roles.liked is not None and RATING in rows.columns:
            return rows.with_columns(
                (pl.col(RATING) >= pl.lit(self.roles.liked, pl.Float32)).cast(pl.Int8).alias(LABEL)
            )
        return rows


def _among(events: pl.Series, positive: list[str]) -> pl.Series:
    """1 for the events that are listed, whatever their letter case, and with 2.0 taken for 2."""
    found, wanted = (
        cells.canonical(own).str.to_lowercase().str.replace(r"^(-?\d+)\.0+$", "$1")
        for own in (events, pl.Series(positive))
    )
    return found.is_in(wanted.implode()).fill_null(False).cast(pl.Int8)


def refuse_counts(rows: pl.DataFrame, label: str) -> None:
    """Stops if the label counts events, as in a report of clicks out of impressions."""
    whole = rows.select(pl.exclude(cells.SOURCE, cells.LINE, RATING, WEIGHT).cast(pl.Int64, strict=False))
    counts = whole[label]
    if counts.has_nulls() or not (counts > 1).any():
        return
    bounds = [name for name in whole.columns if name != label and (whole[name] >= counts).fill_null(False).all()]
    # An id is above the counts too, but does not rise with them.
    likeness = {name: whole.select(pl.corr(name, label, method="spearman").fill_nan(0)).item() for name in bounds}
    totals = [name for name in bounds if likeness[name] > 0.2]
    if totals or (counts.min() == 0 and counts.n_unique() > 3):
        out_of = f" out of '{max(totals, key=likeness.__getitem__)}'" if totals else ""
        problem = (
            f"is not a label: the column looks like counts{out_of}. A click model needs one row for each impression, "
            f"with a label of 1 or 0: export the log that way. To predict the number itself, set data.rating={label}"
        )
        cells.refuse(rows, counts > 1, label, problem)
