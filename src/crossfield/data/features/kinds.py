"""Whether a column holds categories, numbers or lists, judged by its values."""

import math
import re

import numpy as np
import polars as pl

from crossfield.data.reading import cells
from crossfield.schema import Array, Kind

_GLANCE = 5000  # cells that show whether a column holds numbers
_BUCKETS = 32
_SURE = 3.3  # standard errors: chance gets this far once in 2,000 columns
_UNIT_WORD = r"\s[A-Za-z]{1,3}$"
_UNIT = rf"^[$€£¥]\s?|\s?[$€£¥%]$|{_UNIT_WORD}"
_ONLY_IDS = r"^0\d|^-?\d{16,}$"  # a leading zero, or more digits than a float holds


def is_list(column: pl.Series, separator: str) -> bool:
    joined = column.str.contains(separator, literal=True).sum() > 0.01 * column.count()
    return joined or column.str.ends_with(cells.LIST_MARK).any()


def as_numbers(column: pl.Series, decimal: str | None) -> pl.Series | None:
    """The numbers that a column spells, or None if it is text.

    Amounts with units and a few stray cells count, so that reading reports them and makes no thousands of categories.
    """
    glance = column.drop_nulls().gather_every(column.count() // _GLANCE + 1)
    if glance.str.extract(rf"\d({_UNIT_WORD})").drop_nulls().n_unique() > 2:
        return None  # sizes in many units, such as 12 OZ, 2 LB and 6 CT, are names
    glance = glance.filter(~cells.is_missing_number(glance)).str.replace(_UNIT, "")
    mark = decimal or cells.decimal_mark(glance) or ","
    if cells.to_numbers(glance, mark).count() <= 0.9 * len(glance) or glance.str.contains(_ONLY_IDS).any():
        return None
    return cells.to_numbers(column.str.replace(_UNIT, ""), mark)


def named_like_an_id(name: str) -> bool:
    return bool(re.search(r"(^|_|\w{3})id$", name))


def kinds_of_numbers(name: str, values: Array, outcome: Array) -> list[Kind]:
    """Fractions are quantities. Whole numbers may be quantities, codes, or both at once."""
    if (values != np.floor(values)).any():
        return ["numeric"]
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) < 5:
        return ["categorical"]
    # The root gives a long tail groups of its own, even where most rows are 0.
    groups = _buckets(np.sqrt(counts))
    sizes = np.bincount(groups, counts)
    order_matters = _follows_order(np.bincount(groups[codes], outcome) / sizes)
    if _values_beat_buckets(codes, _buckets(counts)[codes], outcome):
        return ["categorical", "numeric"] if order_matters else ["categorical"]
    # Quantities crowd somewhere and thin out gradually. Codes are spread evenly, or by no rule.
    density = sizes / np.bincount(groups, np.gradient(distinct))
    crowded = density.max() > 2 * density.min() and _follows_order(density)
    return ["numeric"] if order_matters or (crowded and not named_like_an_id(name)) else ["categorical"]


def _buckets(weights: Array) -> Array:
    """The bucket of each of some sorted values, so that the buckets weigh about the same."""
    return np.unique((weights.cumsum() - weights) * _BUCKETS // weights.sum(), return_inverse=True)[1]


def _follows_order(series: Array) -> bool:
    """Whether a series rises, falls or bends more steadily than a shuffled one would."""
    ranks: Array = pl.Series(series).rank().to_numpy()
    if len(ranks) < 5 or np.ptp(ranks[1:]) == 0 or np.ptp(ranks[:-1]) == 0:
        return False
    trend = abs(float(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]))
    likeness = float(np.corrcoef(ranks[1:], ranks[:-1])[0, 1])
    return max(trend, likeness) > math.tanh(_SURE / math.sqrt(len(ranks) - 3))  # Fisher's test of a correlation


def _values_beat_buckets(codes: Array, buckets: Array, outcome: Array) -> bool:
    """Whether other rows of the same value predict what a row's bucket gets wrong. Each row is held out in turn."""
    error = outcome - (np.bincount(buckets, outcome) / np.bincount(buckets))[buckets]
    counts, sums, squares = (np.bincount(codes, weights) for weights in (None, error, error**2))
    shrink = 1 / (counts + 20)  # so that a few common values do not speak for all
    agreement = shrink @ (sums**2 - squares)
    variance = 2 * shrink**2 @ (squares**2 - np.bincount(codes, error**4))
    # This sum has a longer tail than a normal one.
    return bool(agreement > 1.5 * _SURE * math.sqrt(max(float(variance), 1e-12)))
