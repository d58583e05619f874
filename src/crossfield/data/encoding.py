"""Writes staged rows as the arrays of each part."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from crossfield.data import split
from crossfield.data.dataset import STALE, PartWriter
from crossfield.data.features.encoder import Encoder
from crossfield.data.history.feature import Feature
from crossfield.data.reading.lookup import Lookup
from crossfield.data.reading.targets import LABEL, RATING, WEIGHT
from crossfield.data.reading.times import TIME
from crossfield.data.staging import COPY, PART, Staged
from crossfield.data.trained import TrainedRows
from crossfield.schema import PARTS, Batch


def encode_parts(staged: Staged, encoder: Encoder, known: dict[str, pl.DataFrame], folder: Path) -> TrainedRows:
    """Writes the parts. Training gets each event once; a held-out part keeps every row, so that each has a score.

    Where history follows time, the held-out fields written here see only the training events, and are the stale ones.
    """
    lookups = {role: Lookup(rows.to_series().fill_null("")) for role, rows in known.items()}
    sizes = staged.sizes | {"train": staged.train_events}
    writers = {part: PartWriter(folder / part, size) for part, size in sizes.items()}
    history, field_writers = encoder.history, dict(writers)
    if history and history.follows_time:
        field_writers |= {part: PartWriter(folder / part / STALE, sizes[part]) for part in sizes if part != "train"}
    counts = np.zeros(encoder.layout.offsets[-1], np.int64)
    trained, mean_weight = TrainedRows(counts=counts), staged.mean_weight()
    start = replayed = 0
    for chunk in staged.chunks("encoding"):
        numbered = chunk.with_columns(_row_id=pl.int_range(start, start + chunk.height))
        start += chunk.height
        if staged.copies:
            numbered = numbered.filter(~pl.col(COPY) | (pl.col(PART) > 0))
        if staged.learned:
            numbered = numbered.filter(pl.col(PART) != split.LEARNED)
        for (number,), rows in numbered.partition_by(PART, as_dict=True).items():
            part, past = PARTS[number], None
            if history and part == "train":
                past = history.replay(encoder.queries(rows, history.keys), replayed + np.arange(rows.height))
                replayed += rows.height
            batch, arrays = encoder.encode(rows, past=past), {"row_id": rows["_row_id"].to_numpy()}
            arrays |= {name[1:]: rows[name].to_numpy() for name in (LABEL, RATING, TIME) if name in rows.columns}
            arrays |= {role: find(rows[getattr(encoder.roles, role)]) for role, find in lookups.items()}
            if encoder.roles.weight:
                arrays["weight"] = (rows[WEIGHT].to_numpy() / mean_weight).astype(np.float32)
            if part == "train":
                for ids in (batch.ids.ravel(), batch.values):
                    np.add.at(counts, ids, 1)
            elif encoder.roles.user:
                arrays["group"] = rows[encoder.roles.user].hash().to_numpy()  # tells unseen users apart too
            writers[part].append(arrays)
            field_writers[part].append_batch(batch)
            if part != "test":
                _remember(trained, rows, batch, encoder, training=part == "train")
    np.save(folder / "counts.npy", counts)
    return trained


def _remember(trained: TrainedRows, rows: pl.DataFrame, batch: Batch, encoder: Encoder, training: bool) -> None:
    """Leaves the validation part's copies out, which would pass for rows that repeat by chance."""
    if rows[COPY].any():
        rows, batch = rows.filter(~pl.col(COPY)), batch[np.flatnonzero(~rows[COPY].to_numpy())]
    if rows.height:
        trained.add(rows, batch, rows[TIME].to_numpy() if TIME in rows.columns else None, encoder, training)


def encode_with_history(staged: Staged, encoder: Encoder, history: Feature, part: str, folder: Path) -> None:
    """Writes the fields of a held-out part, whose rows see this history."""
    writer, encoder = PartWriter(folder / part, staged.sizes[part]), replace(encoder, history=history)
    for rows in staged.chunks("encoding", part):
        writer.append_batch(encoder.encode(rows))
