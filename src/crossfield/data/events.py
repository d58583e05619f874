"""Labelled rows as the events of a history."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from crossfield.data.features.encoder import Encoder
from crossfield.data.history.feature import Column, Events, Key
from crossfield.data.reading.targets import LABEL, RATING
from crossfield.schema import FALLBACK, Array


def outcome_of(rows: pl.DataFrame, encoder: Encoder) -> Array:
    return rows[RATING if encoder.roles.rating else LABEL].cast(pl.Float32).to_numpy()


def events_of(chunks: Iterable[pl.DataFrame], encoder: Encoder, keys: list[Key]) -> Events:
    """From clean rows that have been through `TargetReader`."""
    hashes: list[list[Array]] = [[] for _ in keys]
    time, outcome, liked = [], [], []
    for rows in chunks:
        queries = encoder.queries(rows, keys)
        for own, found in zip(hashes, queries.hashes, strict=True):
            own.append(found)
        time.append(queries.time)
        outcome.append(outcome_of(rows, encoder))
        liked.append(_liked_items(rows, encoder))
    columns = [Column.of(np.concatenate(hashes.pop(0))) for _ in keys]
    return Events(columns, *map(np.concatenate, (time, outcome, liked)))


def _liked_items(rows: pl.DataFrame, encoder: Encoder) -> Array:
    if (item := encoder.layout.item) is None:
        return np.full(rows.height, -1, np.int32)
    codes = encoder.codes(rows[encoder.fields[item].name], encoder.fields[item]).astype(np.int32)
    liked = rows[LABEL].to_numpy() == 1 if LABEL in rows.columns else True
    return np.where(liked & (codes != FALLBACK), codes, np.int32(-1))
