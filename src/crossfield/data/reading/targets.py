"""The label and the rating of each row."""

import polars as pl

from crossfield.data.reading import cells
from crossfield.settings.data import Roles

LABEL, RATING = "_label", "_rating"


class TargetReader:
    """Adds the label and the rating of each row, as far as the roles give them."""

    def __init__(self, roles: Roles, decimal: str | None) -> None:
        self.roles, self.decimal = roles, decimal
        self.labels = cells.LabelReader(roles.label) if roles.label else None

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        if self.roles.rating in rows.columns:
            rows = rows.with_columns(cells.ratings(rows, str(self.roles.rating), self.decimal).alias(RATING))
        if self.labels and self.roles.label in rows.columns:
            return rows.with_columns(self.labels(rows).alias(LABEL))
        if self.roles.liked is not None and RATING in rows.columns:
            return rows.with_columns(
                (pl.col(RATING) >= pl.lit(self.roles.liked, pl.Float32)).cast(pl.Int8).alias(LABEL)
            )
        return rows
