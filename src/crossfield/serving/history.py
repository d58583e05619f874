"""Brings a model's history up to date."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

import polars as pl

from crossfield.data.events import events_of
from crossfield.data.reading import cells
from crossfield.data.reading.sources import from_frame
from crossfield.data.reading.table import require_columns
from crossfield.data.reading.targets import TargetReader
from crossfield.serving.labelled import LATER_EVENTS, read_labelled
from crossfield.serving.predictor import Predictor
from crossfield.system.console import say

P = TypeVar("P", bound=Predictor)


def with_history(model: P, log: Any) -> P:
    """`log` is a file, a folder, a glob or a frame. Its items also count as seen, whatever the model."""
    encoder, roles, catalogue = model.encoder, model.encoder.roles, model.catalogue
    history = encoder.history if encoder.history and encoder.history.follows_time else None
    if hasattr(log, "columns") and not from_frame(log).height:
        return model
    raw_chunks, decimal = read_labelled(model, log)
    targets, pairs = TargetReader(roles, decimal), []
    needed = {name for key in history.keys for name in key} if history else set()
    needed |= {name for name in (roles.user, roles.item) if name and (catalogue or name == roles.item)}
    reader = encoder.of_columns(needed)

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
                rows = targets(rows)
            if catalogue:
                pairs.append(rows.select(str(roles.user), str(roles.item)))
            yield rows

    if history:
        events = events_of(chunks(), encoder, history.keys)
        model = replace(model, facts=model.facts | {LATER_EVENTS: True})
        encoder = replace(encoder, history=history.with_events(events))
    else:
        why = "has no time to tell which events came earlier" if encoder.history else "reads no history"
        say(f"{model.name} {why}, so these {sum(rows.height for rows in chunks()):,} events change no score.")
    return replace(model, encoder=encoder, catalogue=catalogue.with_seen(pl.concat(pairs)) if catalogue else None)
