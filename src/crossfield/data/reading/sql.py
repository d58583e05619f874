"""The SQL of `data.derive`, held to what one row can tell."""

import json
import re
from functools import cache

import polars as pl

from crossfield.errors import CrossfieldError, require
from crossfield.schema import column_name
from crossfield.settings.data import Data

_QUOTED = r"""'(?:[^']|'')*'|"[^"]*\""""
_BEYOND_THE_ROW = re.compile(
    r"\b(select|over|current_(date|time|timestamp)|localtime(stamp)?)\b|\b(any|all|some|columns|now|rand(om)?)\s*\(",
    re.IGNORECASE,
)
_ADDS_OR_COMPARES = re.compile(r"Plus|Minus|(Not)?Eq(Validity)?|[GL]t(Eq)?")


@cache
def parse(name: str, sql: str) -> pl.Expr:
    require(not _BEYOND_THE_ROW.search(re.sub(_QUOTED, "", sql)), _alone(name))
    # To SQL, a bare `user` is whoever is logged in.
    plain = re.sub(rf"({_QUOTED})|\buser\b", lambda found: found[1] or '"user"', sql, flags=re.IGNORECASE)
    try:
        expression = pl.sql_expr(plain)
    except pl.exceptions.PolarsError as error:
        raise failure(name, "is not a SQL expression", error) from None
    require(expression.meta.root_names(), f"data.derive.{name} uses no column.")
    tree = expression.meta.serialize(format="json")
    require(not tree.startswith('{"Alias"'), f"data.derive.{name} ends in a stray name; is an operator missing?")
    require(
        not re.search(r'"Strptime":\[.{0,80}?"format":null', tree),
        f"data.derive.{name} would guess a date's format from other rows. Give it, as in DATE(day, '%Y-%m-%d').",
    )
    return expression


def require_sound(name: str, sql: str, values: pl.DataFrame) -> None:
    """The checks that need the columns' types."""
    expression, rows = parse(name, sql), _as_spelled(name, sql, values).clear()
    by_row = expression.meta.is_row_separable(schema=rows.schema)
    require(by_row and expression.meta.is_length_preserving(schema=rows.schema), _alone(name))
    require(
        not _mixes_time_and_number(expression, rows),
        f"data.derive.{name} mixes a time with a plain number, which has no unit. "
        "Write INTERVAL '1 day', TIMESTAMP '2024-01-31 00:00:00', or EXTRACT(epoch FROM time) for seconds.",
    )


def compute(name: str, sql: str, values: pl.DataFrame) -> pl.Series:
    return _as_spelled(name, sql, values).select(parse(name, sql)).to_series()


def _as_spelled(name: str, sql: str, values: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame({own: values[column_name(own)] for own in parse(name, sql).meta.root_names()})


def _mixes_time_and_number(expression: pl.Expr, rows: pl.DataFrame) -> bool:
    """Polars would take the number for microseconds."""
    operands, node = expression.meta.pop(schema=rows.schema), json.loads(expression.meta.serialize(format="json"))
    if "BinaryExpr" in node and _ADDS_OR_COMPARES.fullmatch(node["BinaryExpr"]["op"]):
        types = [rows.select(operand).dtypes[0] for operand in operands]
        if any(own.is_temporal() for own in types) and any(own.is_numeric() for own in types):
            return True
    return any(_mixes_time_and_number(operand, rows) for operand in operands)


def _alone(name: str) -> str:
    return (
        f"data.derive.{name} may use only its own row: "
        "no aggregate, window, subquery, file, clock or chance. For counts and rates, see data.history."
    )


def failure(name: str, problem: str, error: Exception) -> CrossfieldError:
    reason = str(error).strip().partition("\n")[0].rstrip(".")
    return CrossfieldError(f"data.derive.{name} {problem}: {reason}.")


def inputs_of(name: str, definition: list[str] | str) -> list[str]:
    """The columns that a cross or an expression uses."""
    used = parse(name, definition).meta.root_names() if isinstance(definition, str) else definition
    return list(dict.fromkeys(map(column_name, used)))


def all_inputs(data: Data) -> dict[str, str]:
    """Each column that `data.derive` uses, with a setting that does."""
    outcomes = {column: role for role, column in data.columns.items() if role in ("label", "rating", "weight")}
    inputs = {}
    for name, definition in data.derive.items():
        for column in inputs_of(name, definition):
            inputs[column] = setting = f"data.derive.{name}"
            require(column not in outcomes, f"{setting} cannot use '{column}', which is data.{outcomes.get(column)}.")
            require(column not in data.derive, f"{setting} cannot use '{column}', a name in data.derive itself.")
    return inputs
