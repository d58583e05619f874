"""Brings a model's history up to date."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import polars as pl

from crossfield.data.events import events_of
from crossfield.data.history.feature import AFTER_ALL
from crossfield.data.reading import cells
from crossfield.data.reading.sources import from_frame
from crossfield.data.reading.table import require_columns
from crossfield.data.reading.targets import LABEL, WEIGHT, TargetReader
from crossfield.serving.labelled import LATER_EVENTS, read_labelled
from crossfield.serving.predictor import Predictor
from crossfield.serving.rankers import log_of, ranks_by_events
from crossfield.system.console import say

P = TypeVar("P", bound=Predictor)


def with_history(model: P, log: Any) -> P:
    """`log` is a file, a folder, a glob or a frame. Its items also count as seen, whatever the model."""
    encoder, roles = model.encoder, model.encoder.roles
    history = encoder.history if encoder.history and encoder.history.follows_time else None
    if hasattr(log, "columns") and not from_frame(log).height:
        return model
    raw_chunks, decimal = read_labelled(model, log)
    targets, pairs = TargetReader(roles, decimal), []
    needed = {name for key in history.keys for name in key} if history else set()
    needed |= {name for name in (roles.user, roles.item) if name and (model.catalogue or name == roles.item)}
    reader, ranks = encoder.of_columns(needed), model.ranker or ranks_by_events(model)

    def chunks() -> Iterator[pl.DataFrame]:
        for raw in raw_chunks:
            rows = reader.clean(raw, also=tuple(roles.columns.values()))
            if history:
                time, outcome = str(roles.time), str(roles.rating or roles.label)
                require_columns(rows, {time: "when each event happened", outcome: "each event's outcome"})
                if roles.label and any(member.scorer.reads_recent_items for member in model.members):
                    require_columns(rows, {roles.label: "which items were clicked"})
                if rows[time].has_nulls():
                    cells.refuse(rows, rows[time].is_null(), time, "is missing; each event of a history needs its time")
            rows = targets(rows) if history or ranks else rows
            if model.catalogue:
                pairs.append(event_rows(model, rows))
            yield rows

    if history:
        encoder = replace(encoder, history=history.with_events(events_of(chunks(), encoder, history.keys)))
    elif (count := sum(rows.height for rows in chunks())) and not ranks:
        why = "has no time to tell which events came earlier" if encoder.history else "reads no history"
        say(f"{model.name} {why}, so these {count:,} events change no score.")
    model = replace(model, encoder=encoder, facts=model.facts | ({LATER_EVENTS: True} if history else {}))
    return with_events(model, pl.concat(pairs, how="diagonal")) if pairs else model


def event_rows(model: Predictor, rows: pl.DataFrame) -> pl.DataFrame:
    """Clean rows as a catalogue takes them. Only a ranking model needs more than the pairs."""
    roles = model.encoder.roles
    events = {"user": rows[str(roles.user)], "item": rows[str(roles.item)]}
    if model.ranker or ranks_by_events(model):
        events |= {name[1:]: rows[name] for name in (LABEL, WEIGHT) if name in rows}
        if roles.time:  # an event with no time is taken for the latest
            times, log = model.encoder.queries(rows, []).time, log_of((model.ranker or model).catalogue)
            untimed = times == AFTER_ALL
            events["time"] = pl.Series(np.where(untimed, times[~untimed].max(initial=log.times.max(initial=0)), times))
    return pl.DataFrame(events)


def with_events(model: P, events: pl.DataFrame) -> P:
    """A copy whose catalogue holds these `event_rows`, as does that of its ranking model."""
    ranker = model.ranker and with_events(model.ranker, events)
    facts = model.facts | ({LATER_EVENTS: True} if ranker or ranks_by_events(model) else {})
    return replace(model, catalogue=model.catalogue and model.catalogue.with_rows(events), ranker=ranker, facts=facts)
