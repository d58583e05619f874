"""Judges columns in memory, which is much quicker than preparing a file."""

from functools import cache

import numpy as np
import polars as pl
from support import table

from crossfield.config import compose
from crossfield.data.features.infer import judge_columns
from crossfield.data.reading import cells
from crossfield.data.reading.targets import TargetReader


@cache
def settings(*overrides):
    return compose.run_settings(table("log.csv", "data.label=click", *overrides)).data


def judged(columns, *overrides):
    """The kinds of each field, and why the other columns are kept out."""
    data = settings(*overrides)
    rows = TargetReader(data.roles, None)(cells.as_text(cells.numbered(pl.DataFrame(columns), "log", 1)))
    fields, left_out = judge_columns(rows, np.ones(rows.height), data)
    return {name: [choice.kind for choice in choices] for name, choices in fields.items()}, left_out
