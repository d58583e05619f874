"""The history of a data set that is being prepared: its keys, its fields, and what each part may see."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from crossfield.data import split
from crossfield.data.events import events_of, outcome_of
from crossfield.data.features.encoder import Encoder
from crossfield.data.features.vocabulary import bucket_edges
from crossfield.data.history.choice import helpful_keys
from crossfield.data.history.feature import Events, Feature, Key, Queries
from crossfield.data.history.folds import Folds
from crossfield.data.history.past import Past
from crossfield.data.reading.times import TIME
from crossfield.data.staging import COPY, PART, Staged
from crossfield.errors import require
from crossfield.schema import PARTS, Field
from crossfield.settings.data import Data, History
from crossfield.system.console import say

MOST_EVENTS = 30_000_000  # which take about 7 GiB
_JUDGED_CELLS, _JUDGED_ROWS = 2_000_000, 200_000
_FOR_USER = ["count", "rate", "surprise", "recent_1", "recent_5", "recent_20", "gap"]
_FOR_ITEM = ["count", "rate", "surprise", "recent_20", "gap"]
_FOR_OTHERS = ["count", "surprise", "recent_5"]
_WITHOUT_TIME = ["count", "rate"]


def choose_keys(staged: Staged, encoder: Encoder, data: Data) -> list[Key]:
    if data.history is None or not data.has_outcome:
        return []
    columns = list(dict.fromkeys(field.name for field in encoder.fields if not field.calendar))
    if data.history.keys is not None:
        by_role = {role: name for role, name in data.columns.items() if role not in columns}  # `user` for `user_id`
        keys = list(dict.fromkeys(tuple(by_role.get(name, name) for name in key) for key in data.history.keys))
        for key in keys:
            require(
                key and set(key) <= set(columns), f"data.history.keys: {list(key)} must be among the fields {columns}."
            )
        require(sum(staged.sizes.values()) <= MOST_EVENTS, f"data.history takes at most {MOST_EVENTS:,} rows.")
        return keys
    if sum(staged.sizes.values()) > MOST_EVENTS:
        say(f"No history is made, since it takes at most {MOST_EVENTS:,} rows.")
        return []
    if not columns:
        return []
    rows = _rows_to_judge(staged, data, columns)
    cells = {name: encoder.identities(rows, name) for name in columns}
    time = rows[TIME].to_numpy() if data.time else None
    main = [(name,) for name in (data.user, data.item) if name]
    return [*main, *helpful_keys(cells, outcome_of(rows, encoder), time, data.user, data.item)]


def _rows_to_judge(staged: Staged, data: Data, columns: list[str]) -> pl.DataFrame:
    """Some users' rows, or else a stretch of the log: in a random sample, few rows would have a history."""
    wanted, train = min(_JUDGED_CELLS // len(columns), _JUDGED_ROWS), staged.part("train")
    if data.user and staged.train_events > wanted:
        some = train.filter(pl.col(data.user).hash() % (staged.train_events // wanted + 1) == 0)
        if (rows := some.head(2 * wanted).collect(engine="streaming")).height > wanted // 4:
            return rows
    return train.head(wanted).collect(engine="streaming")


class Histories:
    """The events of all parts. Where the encoder has a history already, they are added to that."""

    def __init__(self, staged: Staged, encoder: Encoder, keys: list[Key], data: Data) -> None:
        self.earlier, self.keys, self.data, parts = encoder.history, keys, data, []

        def chunks() -> Iterator[pl.DataFrame]:
            columns = {name for key in keys for name in key} | ({data.item} if data.item else set())
            for rows in staged.chunks("history", None if data.time else "train", columns):
                if (rows := rows.filter(~pl.col(COPY), pl.col(PART) != split.LEARNED)).height:
                    parts.append(rows[PART].to_numpy())
                    yield rows

        self.events = events_of(chunks(), encoder, keys)
        self.parts = np.concatenate(parts)

    def up_to(self, part: str) -> Feature:
        """What a part's rows may see: the events of that part and of the earlier ones."""
        visible = self.parts <= PARTS.index(part)
        events = self.events if visible.all() else self.events[visible]
        if self.earlier:
            return self.earlier.with_events(events)
        assert self.data.history is not None
        return _new_feature(self.keys, self.data, self.data.history, events)

    def added_to(self, encoder: Encoder) -> Encoder:
        """The encoder with the history of the training rows, and with fields for it."""
        feature, single = self.up_to("train"), encoder.layout.single
        if self.earlier:
            return replace(encoder, history=feature)
        rows = np.flatnonzero(self.parts == 0)
        draws = np.arange(0, len(rows), len(rows) // _JUDGED_ROWS + 1)
        some = self.events[rows[draws]]
        numbers = feature.replay(Queries([column.hashes for column in some.columns], some.time), draws).numbers
        edges = [bucket_edges(pl.Series(own), "quantile", self.data.quantiles) for own in numbers]
        fields = [
            Field(name, "numeric", len(own) + 2, edges=own, history=True)
            for name, own in zip(feature.names, edges, strict=True)
        ]
        return replace(encoder, fields=[*encoder.fields[:single], *fields, *encoder.fields[single:]], history=feature)


def _new_feature(keys: list[Key], data: Data, settings: History, events: Events) -> Feature:
    if not data.time:
        features = [name for name in settings.features or _WITHOUT_TIME if name in _WITHOUT_TIME]
        require(features, f"With no data.time, data.history.features can only be {' and '.join(_WITHOUT_TIME)}.")
        return Folds.fit(keys, [features] * len(keys), events)
    user, item = (keys.index((name,)) if name and (name,) in keys else None for name in (data.user, data.item))
    usual = {user: _FOR_USER, item: _FOR_ITEM}
    chosen = [settings.features or usual.get(n, _FOR_OTHERS) for n in range(len(keys))]
    items = settings.items if user is not None and data.item else 0
    return Past(keys, chosen, user, item, round(settings.delay * 1e6), items, settings.stale, events)
