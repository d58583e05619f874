"""How `data.derive` reads each of its columns, judged on training rows alone."""

from itertools import islice, product

import polars as pl

from crossfield.data.features import kinds, stamps
from crossfield.data.features.formulas import Formula, Input
from crossfield.data.reading import cells, sql, times
from crossfield.settings.data import Data

_TRIAL_ROWS, _MOST_TRIALS = 100, 4096


def fit_formulas(sample: pl.DataFrame, data: Data, time_format: str | None) -> list[Formula]:
    readings = {name: _readings(sample, name, data, time_format) for name in sql.all_inputs(data)}
    formulas = []
    for name, definition in data.derive.items():
        own = [readings[column] for column in sql.inputs_of(name, definition)]
        if isinstance(definition, str):
            formulas.append(_first_that_works(name, definition, own, sample.head(_TRIAL_ROWS)))
        else:
            formulas.append(Formula(name, definition, tuple(_for_a_cross(sample, options) for options in own)))
    return formulas


def _readings(sample: pl.DataFrame, name: str, data: Data, time_format: str | None) -> list[Input]:
    """The ways to read a column, the likeliest first."""
    column, text, listed = sample[name], Input(name, "text"), data.fields.get(name)
    separator = (listed and listed.separator) or data.list_separator
    if name == data.time:
        return [Input(name, "time", time_format)]
    if name in (data.user, data.item):
        return [text]
    if (listed and listed.kind == "multi") or kinds.is_list(column, separator):
        return [Input(name, "list", separator)]
    number = Input(name, "number", data.decimal or cells.shown_mark(column))
    if column.count() == 0:
        return [text, number]
    flag = [Input(name, "boolean")] if cells.signed_labels(column).count() == column.count() else []
    if (listed and listed.kind == "numeric") or kinds.as_numbers(column, data.decimal) is not None:
        return [number, *flag, text]
    if stamps.as_times(column) is not None:
        return [Input(name, "time", times.infer_spelling([sample.drop_nulls(name)], name, data.time_format)), text]
    return [text, *flag]


def _for_a_cross(sample: pl.DataFrame, options: list[Input]) -> Input:
    """Whole numbers stay text, as codes do. A fraction has too many spellings for that."""
    first = options[0]
    if first.type == "number" and not (cells.plain_numbers(sample[first.name], first.spelling) % 1 > 0).any():
        return options[-1]
    return first


def _first_that_works(name: str, definition: str, readings: list[list[Input]], rows: pl.DataFrame) -> Formula:
    """Digits are a number, unless the expression only works on them as text, as `LEFT(zip, 2)` does."""
    values: dict[Input, pl.Series] = {}
    errors = []
    for inputs in islice(product(*readings), _MOST_TRIALS):
        values |= {own: own.read(rows, f"data.derive.{name}") for own in inputs if own not in values}
        formula, typed = Formula(name, definition, inputs), pl.DataFrame({own.name: values[own] for own in inputs})
        try:
            formula.of_values(typed)
            sql.require_sound(name, definition, typed)
        except pl.exceptions.PolarsError as error:
            errors.append(error)
        else:
            return formula
    types = ", ".join(f"'{options[0].name}' as {options[0].type}" for options in readings)
    raise sql.failure(name, f"cannot be computed with {types}", errors[0])
