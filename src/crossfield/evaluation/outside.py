"""Another tool's predictions, matched to the held-out rows by `row_id`."""

import os
from typing import Any

import polars as pl

from crossfield.data.reading import cells, sources
from crossfield.data.reading.table import require_columns
from crossfield.errors import require
from crossfield.evaluation.entry import Entry
from crossfield.settings.data import Format
from crossfield.tasks.known import PREDICTIONS, TASKS
from crossfield.tasks.ranking import RANKING

ROW_ID = "row_id"
_ANY_FORMAT = Format(kind=None, encoding="utf-8", separator=None, quote='"', columns=None, feature_index=None)


def outside_entry(name: str, source: Any, truth: dict[str, pl.DataFrame]) -> Entry:
    """`source` is a file or a frame. It must cover the test rows, and all or none of the validation rows."""
    require(ROW_ID in truth["test"], "These runs are too old to hold row ids; train one of them again.")
    given, seeds = _read(name, source, truth["test"]), {}
    for part, rows in truth.items():
        matched = rows.select(ROW_ID).join(given, on=ROW_ID, how="left", maintain_order="left")
        missing = matched.filter(pl.any_horizontal(pl.exclude(ROW_ID).is_null()))[ROW_ID]
        if part == "valid" and len(missing) == rows.height:
            continue
        require(
            missing.is_empty(),
            f"{name} has no prediction for {len(missing):,} of the {rows.height:,} {part} rows, such as {ROW_ID} "
            f"{missing.head(3).to_list()}. Score the files that `crossfield split` writes for these data settings.",
        )
        seeds[part] = [matched.drop(ROW_ID).lazy()]
    return Entry(name, "outside", seeds, "predictions made by another tool", eligible="valid" in seeds)


def _read(name: str, source: Any, truth: pl.DataFrame) -> pl.DataFrame:
    wanted = {ROW_ID, *PREDICTIONS}
    if isinstance(source, str | os.PathLike):
        raws = sources.read(sources.find_files(str(source)), _ANY_FORMAT, wanted)
    else:
        raws = iter([cells.numbered(sources.from_frame(source), f"{name}, row", 1)])
    tasks, chunks = [task for task in TASKS.values() if task.truth in truth and task is not RANKING], []
    require(tasks, "Another tool's predictions can be compared on clicks and ratings, and not on ranking.")
    for raw in raws:
        require_columns(raw, {ROW_ID: "as `crossfield split` writes it"})
        text = cells.as_text(raw, wanted)
        own = [task for task in tasks if task.prediction in text]
        require(own, f"{name} needs the column {' or '.join(task.prediction for task in tasks)}.")
        ids = text[ROW_ID].cast(pl.Int64, strict=False)
        if ids.has_nulls():
            cells.refuse(text, ids.is_null(), ROW_ID, "is not a whole number")
        chunks.append(pl.DataFrame([ids, *(_predictions(text, task.prediction, task.logistic) for task in own)]))
    require(chunks, f"{name} has no rows.")
    rows = pl.concat(chunks, how="diagonal")
    repeated = rows.filter(pl.col(ROW_ID).is_duplicated())[ROW_ID].unique(maintain_order=True)
    require(
        repeated.is_empty(), f"{name} repeats {len(repeated):,} ids, such as {ROW_ID} {repeated.head(3).to_list()}."
    )
    return rows


def _predictions(text: pl.DataFrame, column: str, is_probability: bool) -> pl.Series:
    # No prediction has a separator for thousands, so a comma is the decimal mark.
    spelled = text[column].str.strip_suffix(cells.NUMBER_MARK).str.replace(",", ".", literal=True)
    values = spelled.cast(pl.Float64, strict=False)
    fits = values.is_between(0, 1) if is_probability else values.is_finite()
    if (bad := ~fits.fill_null(False) & spelled.is_not_null()).any():
        cells.refuse(text, bad, column, "is not a probability from 0 to 1" if is_probability else "is not a number")
    return values
