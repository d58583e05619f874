"""What a model knows of the rows that it trained or validated on, so that it is not judged on them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from crossfield.data import fingerprints, hashing
from crossfield.data.features.encoder import Encoder
from crossfield.data.reading import times
from crossfield.data.reading.targets import LABEL, RATING
from crossfield.data.sketch import Matches, Sketch
from crossfield.errors import CrossfieldError
from crossfield.schema import Array, Batch
from crossfield.system.files import read_json, write_json

# A row is known by its ids and time. Without a time it is known by its ids alone, which no change of labels can hide,
# and by its ids and outcome, which chance matches less often.
_IDS, _OUTCOME, _TIME = "ids", "ids and outcome", "ids and time"


@dataclass(frozen=True)
class SeenCount:
    """What was found in some rows. The counts of several chunks add up."""

    rows: int = 0
    by_time: Matches = field(default_factory=Matches)
    by_ids: Matches = field(default_factory=Matches)
    by_outcome: Matches = field(default_factory=Matches)

    def __add__(self, other: "SeenCount") -> "SeenCount":
        return SeenCount(
            self.rows + other.rows,
            self.by_time + other.by_time,
            self.by_ids + other.by_ids,
            self.by_outcome + other.by_outcome,
        )


@dataclass(eq=False)
class TrainedRows:
    rows: int = 0  # in the training part
    span: tuple[int, int] | None = None  # the training part's first and last time
    last_seen: int | None = None  # the last time of a training or validation row
    sketches: dict[str, Sketch] = field(default_factory=dict)
    counts: Array | None = None  # how often the training rows used each id

    @property
    def period(self) -> str | None:
        return times.period(*self.span) if self.span else None

    def add(self, rows: pl.DataFrame, batch: Batch, time: Array | None, encoder: Encoder, training: bool) -> None:
        """Takes in a chunk of training or validation rows, with their encoding and times."""
        ids = fingerprints.identities(rows, batch, fingerprints.identifying(encoder))
        for name, values in (_untimed(ids, rows, encoder) | ({} if time is None else _timed(ids, time))).items():
            self.sketches[name] = self.sketches.get(name, Sketch()).with_rows(values, training)
        span = None if time is None else (int(time.min()), int(time.max()))
        self.last_seen = _latest(self.last_seen, span[1] if span else None)
        if training:
            self.rows += rows.height
            self.span = _covering(self.span, span)

    def merged(self, other: "TrainedRows") -> "TrainedRows":
        """For a model that went on to learn from other rows, with the same roles and its old ids kept."""
        sketches = {name: sketch.continued(other.sketches[name]) for name, sketch in self.sketches.items()}
        last_seen = _latest(self.last_seen, other.last_seen)
        return TrainedRows(self.rows + other.rows, _covering(self.span, other.span), last_seen, sketches)

    def count_seen(self, rows: pl.DataFrame, encoder: Encoder) -> SeenCount:
        """Looks for a chunk of clean rows, which have been through `TargetReader`."""
        ids = _identities(rows, encoder)
        if (time := _times(rows, encoder)) is None:
            views = _untimed(ids, rows, encoder)
        else:
            early = time <= self.last_seen
            views = _timed(ids[early], time[early])
        found = {name: self.sketches[name].match(values) for name, values in views.items()}
        return SeenCount(rows.height, *(found.get(name, Matches()) for name in (_TIME, _IDS, _OUTCOME)))

    def seen_share(self, counts: Iterable[SeenCount]) -> float:
        """The estimated share of the counted rows that the model has seen. It is 0 if chance explains the matches."""
        total = sum(counts, SeenCount())
        found = {_TIME: total.by_time, _IDS: total.by_ids, _OUTCOME: total.by_outcome}
        old = {name: sketch.old_rows(found[name]) for name, sketch in self.sketches.items()}
        return (old.get(_TIME, 0.0) + max(old[_IDS], old[_OUTCOME])) / max(total.rows, 1)

    def identify(self, rows: pl.DataFrame, encoder: Encoder) -> Array:
        """A number for each of some clean rows, for `learned` and `learned_share`."""
        ids = _identities(rows, encoder)
        return ids if self.span else _untimed(ids, rows, encoder)[_OUTCOME]

    def learned(self, identities: Array, time: Array | None) -> Array:
        """Marks the part of a log that was trained on. A few rows that were held out among those count with them."""
        early, sketch, values = self._candidates(identities, time)
        early[early] = sketch.training_rows(values)
        return early

    def learned_share(self, identities: Array, time: Array | None) -> float:
        """The estimated share of these rows that were trained on, and not just validated on."""
        early, sketch, values = self._candidates(identities, time)
        return sketch.training_share(values) * float(early.mean())

    def _candidates(self, identities: Array, time: Array | None) -> tuple[Array, Sketch, Array]:
        if time is None or self.span is None:
            return np.ones(len(identities), bool), self.sketches[_OUTCOME], identities
        early = time <= self.span[1]
        return early, self.sketches[_TIME], _timed(identities[early], time[early])[_TIME]

    def save(self, folder: Path) -> None:
        write_json(folder / "trained.json", {"rows": self.rows, "span": self.span, "last_seen": self.last_seen})
        tables = (  # the gaps between sorted values compress well
            pl.DataFrame(
                {"by": name, "gap": np.diff(s.values, prepend=np.uint64(0)), "rows": s.counts, "learned": s.learned}
            )
            for name, s in self.sketches.items()
        )
        pl.concat(tables).write_parquet(folder / "trained.parquet")
        if self.counts is not None:
            pl.DataFrame({"rows": self.counts}).write_parquet(folder / "counts.parquet")

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (folder / "trained.json").exists():
            return None
        saved = read_json(folder / "trained.json")
        tables = pl.read_parquet(folder / "trained.parquet", glob=False).partition_by("by", as_dict=True)
        sketches = {
            by: Sketch(t["gap"].to_numpy().cumsum(), t["rows"].to_numpy(), t["learned"].to_numpy())
            for (by,), t in tables.items()
        }
        path = folder / "counts.parquet"
        counts = pl.read_parquet(path, glob=False)["rows"].to_numpy() if path.exists() else None
        return cls(saved["rows"], saved["span"] and tuple(saved["span"]), saved["last_seen"], sketches, counts)


def _identities(rows: pl.DataFrame, encoder: Encoder) -> Array:
    encoder = fingerprints.identifying(encoder)
    return fingerprints.identities(rows, encoder.encode(rows), encoder)


def _timed(ids: Array, time: Array) -> dict[str, Array]:
    return {_TIME: hashing.mixed(ids + time.astype(np.uint64))}


def _untimed(ids: Array, rows: pl.DataFrame, encoder: Encoder) -> dict[str, Array]:
    outcome = RATING if encoder.roles.rating else LABEL
    if outcome not in rows.columns:
        return {_IDS: ids} if encoder.roles.has_outcome else {_IDS: ids, _OUTCOME: ids}
    return {_IDS: ids, _OUTCOME: hashing.mixed(ids + hashing.float_bits(rows[outcome].to_numpy()))}


def _times(rows: pl.DataFrame, encoder: Encoder) -> Array | None:
    """None if the rows have no time that can be read: a model that does not use it still scores them."""
    if encoder.roles.time not in rows.columns:
        return None
    try:
        return times.read_each(rows, str(encoder.roles.time), encoder.time_format).to_numpy()
    except CrossfieldError:
        return None


def _latest(one: int | None, other: int | None) -> int | None:
    return max((time for time in (one, other) if time is not None), default=None)


def _covering(one: tuple[int, int] | None, other: tuple[int, int] | None) -> tuple[int, int] | None:
    return (min(one[0], other[0]), max(one[1], other[1])) if one and other else one or other
