"""Checks that the label, the rating and the weights are something to learn from."""

import numpy as np
import polars as pl

from crossfield.data.reading import cells
from crossfield.data.reading.targets import LABEL, RATING, WEIGHT
from crossfield.data.staging import Staged
from crossfield.errors import CrossfieldError, require
from crossfield.schema import Array
from crossfield.settings.data import Data

_WIDEST_SCALE = 100


def require_two_classes(staged: Staged, data: Data) -> None:
    if not data.has_label:
        return
    label = f"'{data.label}'" if data.label else f"'{data.rating}' >= {data.liked:g}"
    classes = {part: _distinct(staged.part(part), LABEL) for part in staged.sizes}
    for part, found in classes.items():
        if len(np.unique(np.concatenate(list(classes.values())))) == 1:
            hint = "Check data.label, or set it to null to rank items" if data.label else "Change data.liked"
            hint = "Check data.positive" if data.positive else hint
        elif getattr(data, part):
            hint = f"Give data.{part} rows of both classes"
        else:
            more = "lower data.split.valid and data.split.test" if part == "train" else f"raise data.split.{part}"
            hint = f"Change data.split.by, or {more}"
        require(
            len(found) == 2, f"The label {label} has only one class in the {part} rows: all are {found[0]}. {hint}."
        )


def require_weight(staged: Staged, data: Data) -> None:
    """Stops if a part, or one class of it, has no weight at all."""
    if not data.weight:
        return
    label = pl.col(LABEL) if data.has_label else pl.lit(0).alias(LABEL)
    for part in staged.sizes:
        classes = staged.part(part).group_by(label).agg(pl.max(WEIGHT)).collect(engine="streaming")
        weightless = classes.filter(pl.col(WEIGHT) == 0)[LABEL]
        which = f" with the label {weightless[0]}" if 0 < len(weightless) < classes.height else ""
        require(
            weightless.is_empty(),
            f"The weight '{data.weight}' is 0 on all {part} rows{which}, so they count for nothing. Check data.weight.",
        )


def require_a_scale(staged: Staged, data: Data) -> None:
    """Stops at a code or a slip among the ratings, which would be fitted as an opinion."""
    if not data.rating or data.unrated == []:
        return
    rows = pl.concat(staged.part(part) for part in staged.sizes)
    if (stray := stray_rating(_distinct(rows, RATING))) is not None:
        found = rows.filter(pl.col(RATING) == stray).head(1).collect(engine="streaming")
        codes = ",".join(f"{code:g}" for code in [*(data.unrated or []), stray])
        problem = (
            f"is off the scale of the other ratings. If it means 'not rated' or is a slip, set data.unrated=[{codes}] "
            "to leave such rows out; if every value is a rating, set data.unrated=[]"
        )
        cells.refuse(found, pl.Series([True]), data.rating, problem)


def require_varied_ratings(staged: Staged, data: Data) -> None:
    if data.rating and len(ratings := _distinct(staged.part("train"), RATING)) == 1:
        raise CrossfieldError(
            f"The rating '{data.rating}' is {ratings[0]:g} on every training row, so there is nothing to predict. "
            "Set data.rating or data.label to a column that varies, or both to null to rank items."
        )


def stray_rating(values: Array) -> float | None:
    """Of these distinct, sorted ratings, one that is not on the scale of the others."""
    if len(values) < 3:
        return None
    low, second, high = values[0], values[1], values[-1]
    # A scale that truly goes below zero has more than one negative step, or about as few positive ones.
    if low == round(low) < 0 <= second and low != -high and not (low == -1 and second == 0 and high <= 2):
        return float(low)
    for sign in (1, -1):
        outward = (sign * values)[::sign]
        spans, gaps = outward[2:-1] - outward[0], np.diff(outward)[2:]
        far = np.flatnonzero((gaps > 4 * spans) & (spans <= _WIDEST_SCALE))
        if len(far) and far[-1] + 3 > len(values) / 2:
            return float(sign * outward[far[-1] + 3])
    return None


def _distinct(rows: pl.LazyFrame, column: str) -> Array:
    return rows.select(pl.col(column).unique()).collect(engine="streaming").to_series().sort().to_numpy()
