"""A saved model's predictions for labelled rows, beside what happened."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from crossfield.data.reading import cells, sources, times
from crossfield.data.reading.table import require_columns, source_mark
from crossfield.data.reading.targets import LABEL, RATING, WEIGHT, TargetReader
from crossfield.errors import require
from crossfield.schema import column_name
from crossfield.serving.batch import read_rows
from crossfield.serving.predictor import Predictor, report_unseen
from crossfield.tasks.known import tasks_in
from crossfield.tasks.ranking import RANKING

LATER_EVENTS = "later_events"  # the fact that a model's history holds events that it did not train on
HARMLESS_SHARE = 0.01


@dataclass
class LabelledRows:
    model: Predictor
    rows: pl.DataFrame  # the columns of a run's scores, and `by_NAME` for each column to group by
    seen_share: float

    @property
    def seen(self) -> str | None:
        """What to tell the user, if the model has met these rows before."""
        trained = self.model.trained
        if trained is None or self.seen_share <= HARMLESS_SHARE:
            return None
        period = f", from {trained.period}" if trained.period else ""
        return (
            f"{self.model.name} has seen about {self.seen_share:.0%} of these rows, which flatters it: "
            f"it learned from {trained.rows:,} rows{period}."
        )

    def require_new(self) -> None:
        require(not self.seen, f"{self.seen} Give rows that came later.")


def score_labelled(model: Predictor, source: Any, by: Sequence[str] = ()) -> LabelledRows:
    """`source` is a file, a folder, a glob or a frame."""
    encoder, roles, catalogue = model.encoder, model.encoder.roles, (model.ranker or model).catalogue
    ranks = RANKING in model.outputs  # it has no predictions to set beside the rows
    raw_chunks, decimal = read_labelled(model, source)
    targets, chunks, seen_counts, unseen = TargetReader(roles, decimal), [], [], Counter[str]()
    for raw in raw_chunks:
        rows = targets(encoder.clean(raw, also=(*roles.columns.values(), *map(column_name, by))))
        if model.facts.get(LATER_EVENTS) and encoder.history and encoder.history.follows_time:
            _require_times(rows, str(roles.time))
        columns: dict[str, Any] = {name[1:]: rows[name] for name in (LABEL, RATING, WEIGHT) if name in rows}
        columns |= {} if ranks else model.predict_clean(rows, unseen)
        columns |= {f"by_{name}": _grouping(model, rows, name) for name in by}
        if roles.user:
            columns["group"] = rows[roles.user].hash()
        if catalogue:
            columns["user"] = catalogue.find_users(rows[str(roles.user)])
            columns["item"] = catalogue.find_items(rows[str(roles.item)])
            columns["item_group"] = rows[str(roles.item)].hash()
        if catalogue and catalogue.interactions is not None and roles.time in rows.columns:
            columns["time"] = encoder.queries(rows, []).time
        chunks.append(pl.DataFrame(columns))
        if not ranks and not tasks_in(chunks[-1]):
            require_columns(raw, {str(roles.label or roles.rating): "the truth to score against"})
        if roles.weight and not ranks:
            require_columns(raw, {roles.weight: "data.weight, which weights every figure"})
        if model.trained:
            seen_counts.append(model.trained.count_seen(rows, encoder))
    if not ranks:
        report_unseen(unseen)
    scored = pl.concat(chunks)
    require(scored.height, "No row has an outcome to score against.")
    return LabelledRows(model, scored, model.trained.seen_share(seen_counts) if model.trained else 0.0)


def _require_times(rows: pl.DataFrame, time: str) -> None:
    """A row with no time comes after all events, and its own outcome may be among them."""
    why = "without it, a row could find its own outcome in the history"
    require_columns(rows, {time: why})
    if rows[time].has_nulls():
        cells.refuse(rows, rows[time].is_null(), time, f"is missing; {why}")


def read_labelled(model: Predictor, source: Any) -> tuple[Iterable[pl.DataFrame], str | None]:
    """Raw chunks, and the decimal mark of their ratings."""
    encoder = model.encoder
    if not isinstance(source, str | os.PathLike):
        frame = cells.numbered(sources.from_frame(source), "row", 1)
        require(frame.height, "The frame has no rows.")
        return frame.iter_slices(sources.CHUNK_ROWS), encoder.decimal
    return read_rows(model, str(source)), encoder.decimal or _ratings_mark(model, str(source))


def _ratings_mark(model: Predictor, source: str) -> str | None:
    encoder, rating = model.encoder, model.encoder.roles.rating
    return rating and source_mark(sources.find_files(source), encoder.format, [*encoder.columns, rating], rating)


def _grouping(model: Predictor, rows: pl.DataFrame, name: str) -> pl.Series:
    """A column's values as text. `day` comes from the time, unless it is a column."""
    column, time = column_name(name), model.encoder.roles.time
    if column == "day" and column not in rows and time:
        require_columns(rows, {time: "--by day takes it from the time"})
        moments = times.read_each(rows, time, model.encoder.time_format)
        return moments.cast(pl.Datetime("us")).dt.strftime("%Y-%m-%d")
    require_columns(rows, {column: "to group by"})
    return rows[column].cast(pl.String).str.strip_suffix(cells.NUMBER_MARK)
