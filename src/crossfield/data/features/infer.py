"""Which columns become fields, and of what kind, judged on training rows alone."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from crossfield.data.features import kinds, stamps
from crossfield.data.features.formulas import derive
from crossfield.data.features.inputs import fit_formulas
from crossfield.data.features.leaks import LeakCheck
from crossfield.data.reading import sql
from crossfield.data.reading.table import MAX_FIELDS
from crossfield.data.reading.targets import LABEL, RATING
from crossfield.data.reading.times import TIME
from crossfield.data.staging import Staged
from crossfield.errors import require
from crossfield.schema import Array, Field, Kind
from crossfield.settings.data import Data, FieldChoice

_NEVER_REPEATS = "is different on every row"
_LEAKS = "gives the label away"
_FEW_DATES = 20
_SHARED = 10  # rows, users or items to a value
_EVIDENCE = 20  # fewer rows than this prove nothing about a column

Choices = dict[str, list[FieldChoice]]  # a column may enter as a category and as a number


def choose_fields(staged: Staged, data: Data) -> tuple[Choices, dict[str, str]]:
    """The fields, and the columns that are kept out, each with its reason."""
    sample = staged.sample(balanced=True)
    if not set(data.derive) <= set(sample.columns):  # a look at the data needs them for the sample alone
        sample = derive(sample, fit_formulas(sample, data, staged.time_format))
    return judge_columns(sample, _weights(sample, staged), data)


def choices_of(fields: Iterable[Field], data: Data) -> Choices:
    """The choices that gave these fields."""
    choices: Choices = {}
    for field in fields:
        if not field.calendar and not field.history:
            choices.setdefault(field.name, []).append(data.fields.get(field.name, FieldChoice(kind=field.kind)))
    return choices


def _weights(sample: pl.DataFrame, staged: Staged) -> Array:
    """How many training rows each row of a balanced sample stands for."""
    if LABEL not in sample.columns:
        return np.ones(sample.height)
    classes = staged.part("train").group_by(LABEL).len().collect(engine="streaming")
    rows = pl.col(LABEL).replace_strict(classes[LABEL], classes["len"])
    return sample.select(rows / pl.len().over(LABEL)).to_series().to_numpy()


def judge_columns(sample: pl.DataFrame, weights: Array, data: Data) -> tuple[Choices, dict[str, str]]:
    unused = data.never_fields | set(data.ignore)
    columns = [name for name in sample.columns if not name.startswith("_") and name not in unused]
    require(len(columns) <= MAX_FIELDS, f"{len(columns)} fields are past the limit of {MAX_FIELDS}; see data.ignore.")
    fields, left_out = {}, {}
    leaks = LeakCheck(sample, weights)
    for name in columns:
        if name in data.fields or name in (data.user, data.item):
            fields[name] = [data.fields.get(name, FieldChoice(kind="categorical"))]
        elif not data.has_outcome and sample[name].n_unique() == 1:
            left_out[name] = "is the same on every row"
        elif not data.has_outcome and not _describes_a_side(sample, name, data):
            left_out[name] = "describes neither the user nor the item, so a ranking would not know it"
        elif name in data.derive and (leak := _leaking_input(sample, name, leaks, data)):
            left_out[name] = f"is made from '{leak}', which {_LEAKS}"
        elif isinstance(verdict := _kinds_or_reason(sample, name, leaks, data), str):
            left_out[name] = verdict
        else:
            fields[name] = [FieldChoice(kind=kind) for kind in verdict]
    reasons = "".join(f" '{name}' {reason}; list it in data.fields to use it." for name, reason in left_out.items())
    require(fields or data.calendar, f"No column is left to be a field.{reasons}")
    return fields, left_out


def _describes_a_side(sample: pl.DataFrame, name: str, data: Data) -> bool:
    """Whether a column, or each that it is derived from, hardly changes within a user or within an item."""

    def steady(column: str, key: str) -> bool:
        pairs, owners = sample.select(pairs=pl.struct(key, column).hash().n_unique(), owners=pl.n_unique(key)).row(0)
        # A column that is nearly always 0, such as a coupon, hardly changes within anything.
        unusual = sample.height - sample.select(pl.col(column).unique_counts().max()).item()
        return column == key or pairs - owners <= min(0.02 * (sample.height - owners), 0.2 * unusual)

    inputs = sql.inputs_of(name, data.derive[name]) if name in data.derive else [name]
    return all(
        column == data.time or steady(column, str(data.item)) or steady(column, str(data.user)) for column in inputs
    )


def _leaking_input(sample: pl.DataFrame, name: str, leaks: LeakCheck, data: Data) -> str | None:
    """An expression may blur a leak just enough to pass the check itself."""
    trusted = {*data.fields, *data.columns.values()}
    inputs = (column for column in sql.inputs_of(name, data.derive[name]) if column not in trusted)
    return next((column for column in inputs if _kinds_or_reason(sample, column, leaks, data) == _LEAKS), None)


def _kinds_or_reason(sample: pl.DataFrame, name: str, leaks: LeakCheck, data: Data) -> list[Kind] | str:
    """The kinds that a column enters as, or the reason to keep it out."""
    column = sample[name]
    if column.count() == 0:
        return "is empty"
    crossed = isinstance(data.derive.get(name), list)
    separator = data.list_separator if not crossed and kinds.is_list(column, data.list_separator) else None
    numbers = None if separator else kinds.as_numbers(column, data.decimal)
    never_repeats = column.n_unique() == len(column) >= _EVIDENCE
    if never_repeats and numbers is not None and numbers.is_sorted() and (numbers == numbers.floor()).all():
        return _NEVER_REPEATS  # a row counter
    if leaks.finds(column, numbers, separator):
        return _LEAKS
    if separator:
        return ["multi"]
    owner = owner_of(sample, name, (data.item, data.user))
    if not crossed and (times := stamps.as_times(column)) is not None:
        if not stamps.has_clock(times) and (owner or _recurs(times, sample)):
            return ["categorical"]
        return "is a time stamp" + ("" if data.time else f"; if it is the time of the event, set data.time={name}")
    chosen: list[Kind] = ["categorical"]
    if numbers is not None:
        outcome = RATING if data.rating else LABEL if data.label else pl.len().over(data.item).log()  # or popularity
        rows = sample.select(*filter(None, [owner]), _value=numbers, _outcome=outcome)
        chosen = _kinds_of_numbers(rows.filter(pl.col("_value").is_finite()), name, owner)
    return _NEVER_REPEATS if never_repeats and chosen == ["categorical"] else chosen


def _recurs(dates: pl.Series, sample: pl.DataFrame) -> bool:
    """Whether later rows will have these dates again, as they have a campaign's start and never an event's day."""
    if TIME not in sample.columns:
        return dates.n_unique() <= _FEW_DATES and not dates.is_sorted()
    follows_time = sample.select(pl.corr(pl.lit(dates), TIME, method="spearman").fill_nan(0)).item() > 0.9
    return dates.count() >= _SHARED * dates.n_unique() and not follows_time


def _kinds_of_numbers(rows: pl.DataFrame, name: str, owner: str | None) -> list[Kind]:
    if owner:  # or an item's price would win as a category, just by telling the items apart
        rows = rows.group_by(owner, maintain_order=True).agg(pl.first("_value"), pl.mean("_outcome"))
    values = rows["_value"].to_numpy()
    if owner and _like_years(values):
        return ["categorical"]
    return kinds.kinds_of_numbers(name, values, rows["_outcome"].cast(pl.Float64).to_numpy())


def _like_years(values: Array) -> bool:
    """Whole numbers far from zero that many items share. They group items by taste, which no mean outcome shows."""
    distinct = np.unique(values)
    return bool(len(values) > _SHARED * len(distinct) and distinct[0] > distinct[-1] / 2 and not (distinct % 1).any())


def owner_of(rows: pl.DataFrame, name: str, keys: Iterable[str | None]) -> str | None:
    """The first of the keys, such as the item and the user, that recurs and always has one value in this column."""
    for key in filter(None, keys):
        pairs, owners = rows.select(pairs=pl.struct(key, name).hash().n_unique(), owners=pl.n_unique(key)).row(0)
        if pairs == owners <= 0.9 * rows.height:
            return key
    return None
