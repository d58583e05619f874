"""Which columns become fields, and of what kind, judged on training rows alone."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from crossfield.data.reading import cells
from crossfield.data.reading.targets import LABEL, RATING
from crossfield.errors import require
from crossfield.schema import Array, Kind
from crossfield.settings.data import Data, FieldChoice

MAX_FIELDS = 500
_EVIDENCE = 20  # fewer rows than this prove nothing about a column
_GLANCE = 5000  # cells that show whether a column holds numbers
_LEAK_AUC = 0.995
_QUANTITY = re.compile(
    r"(^|_)(n|num|count|cnt|total|sum|age|price|cost|amount|spend|income|revenue|qty|quantity|duration|seconds|minutes"
    r"|days|length|size|score|views|visits|clicks|impressions|distance)(_|$)|(count|price|amount)$"
)
_UNIT = r"^[$€£¥]\s?|\s?[$€£¥%]$|\s[A-Za-z]{1,3}$"
_IDENTIFIER = re.compile(r"id$|(^|_)(id|zip|code|key|no|number|group|type|version)(_|$)")


def choose_fields(sample: pl.DataFrame, data: Data) -> tuple[dict[str, FieldChoice], dict[str, str]]:
    """The fields, and the columns that are kept out, each with its reason."""
    never = {data.label, data.rating, data.time}
    columns = [name for name in sample.columns if not name.startswith("_") and name not in never]
    require(len(columns) <= MAX_FIELDS, f"{len(columns)} fields are past the limit of {MAX_FIELDS}; see data.ignore.")
    fields, left_out = {}, {}
    outcomes = _outcomes(sample)
    for name in columns:
        if name in data.fields or name in (data.user, data.item):
            fields[name] = data.fields.get(name, FieldChoice(kind="categorical"))
            continue
        kind = infer_kind(sample[name], data.list_separator, data.decimal)
        if reason := _objection(sample[name], kind, outcomes, data):
            left_out[name] = reason
        else:
            fields[name] = FieldChoice(kind=kind)
    reasons = "".join(f" '{name}' {reason}; list it in data.fields to use it." for name, reason in left_out.items())
    require(fields or data.calendar, f"No column is left to be a field.{reasons}")
    return fields, left_out


def infer_kind(column: pl.Series, separator: str, decimal: str | None) -> Kind:
    """Whole numbers are ids unless the column's name says that they count something."""
    present = column.drop_nulls()
    if present.str.ends_with(cells.LIST_MARK).any() or _share(present.str.contains(separator, literal=True)) > 0.01:
        return "multi"
    present = present.gather_every(len(present) // _GLANCE + 1)
    # Amounts with units count as numbers too, so that they are reported.
    present = present.filter(~cells.is_missing_number(present)).str.replace(_UNIT, "")
    values = cells.to_numbers(present, decimal or cells.decimal_mark(present) or ",").drop_nulls()
    # A few cells that are no numbers should be reported, not turn a quantity into thousands of categories.
    if len(values) <= 0.9 * len(present) or _IDENTIFIER.search(column.name) or present.str.contains(r"^0\d").any():
        return "categorical"
    return "numeric" if (values != values.floor()).any() or _QUANTITY.search(column.name) else "categorical"


def _share(marks: pl.Series) -> float:
    return int(marks.sum()) / max(len(marks), 1)


def _outcomes(sample: pl.DataFrame) -> list[Array]:
    """The label, and the rating cut at several heights: all that a column could give away."""
    outcomes = [sample[LABEL].to_numpy() == 1] if LABEL in sample.columns else []
    if RATING in sample.columns:
        rating = sample[RATING].to_numpy()
        outcomes += [rating >= cut for cut in np.unique(np.quantile(rating, np.arange(1, 10) / 10, method="lower"))]
    return [outcome for outcome in outcomes if _EVIDENCE <= outcome.sum() <= len(outcome) - _EVIDENCE]


def _objection(column: pl.Series, kind: Kind, outcomes: list[Array], data: Data) -> str | None:
    if column.count() == 0:
        return "is empty"
    if kind == "categorical" and column.n_unique() == len(column) >= _EVIDENCE:
        return "is different on every row"
    for view in _views(column, kind, data):
        if any(_held_out_auc(view.cast(pl.Int64).to_numpy(), outcome) >= _LEAK_AUC for outcome in outcomes):
            return "gives the label away"
    return None


def _views(column: pl.Series, kind: Kind, data: Data) -> Iterator[pl.Series]:
    """The ways in which a model could use the column, each as small whole numbers."""
    if kind == "numeric":
        values = cells.to_numbers(column, data.decimal or cells.decimal_mark(column) or ",")
        yield (values.rank("min") * (min(len(column) // 5, 1000) / len(column)) + 1).fill_null(0)
        return
    # Values that occur once are pooled, which catches a time that only clicks have.
    yield column.fill_null("").rank("dense") * column.is_duplicated()
    if kind == "multi":
        lists = column.to_frame("cell").select(cells.tokens(pl.first(), data.list_separator)).to_series()
        counts = lists.explode().value_counts().sort("count", "cell", descending=True)
        yield from (lists.list.contains(value) for value in counts["cell"].head(20))


def _held_out_auc(codes: Array, outcome: Array) -> float:
    """How well each value's positive rate on half of the rows ranks the other half."""
    first = np.random.default_rng(0).random(len(codes)) < 0.5
    size = codes.max() + 1
    (hits, misses), (positives, negatives) = (
        [np.bincount(codes[half & side], minlength=size) for side in (outcome, ~outcome)] for half in (first, ~first)
    )
    _, level = np.unique((hits + outcome.mean()) / (hits + misses + 1), return_inverse=True)
    positives, negatives = np.bincount(level, positives), np.bincount(level, negatives)
    return float(positives @ (negatives.cumsum() - negatives / 2) / max(positives.sum() * negatives.sum(), 1))
