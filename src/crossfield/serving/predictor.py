"""From raw rows to predictions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from crossfield.data.catalogue import Catalogue
from crossfield.data.features.encoder import Encoder
from crossfield.data.reading.cells import numbered
from crossfield.data.reading.sources import CHUNK_ROWS, from_frame, from_objects
from crossfield.data.trained import TrainedRows
from crossfield.errors import require
from crossfield.schema import Array, Batch, Json
from crossfield.serving.member import Member
from crossfield.serving.rankers import ranks_by_events, scores_of_pairs
from crossfield.system.console import say
from crossfield.tasks.known import Outputs
from crossfield.tasks.ranking import RANKING

_TELLING_ROWS = 10


@dataclass(eq=False, repr=False)
class Predictor:
    """One member, or a blend of several, with everything needed to go from raw rows to predictions."""

    name: str
    encoder: Encoder
    members: list[Member]
    outputs: Outputs
    catalogue: Catalogue | None
    trained: TrainedRows | None = None  # what it has seen; format 1 does not say
    facts: Json = field(default_factory=dict)  # its figures and origin, which change no prediction
    ranker: "Predictor | None" = None  # a ranking model that orders its recommendations

    def __repr__(self) -> str:
        return f"<crossfield model {self.name!r}, which takes {', '.join(self.encoder.required_columns)}>"

    def predict(self, rows: Any) -> Any:
        if isinstance(rows, list | tuple):
            require(all(isinstance(own, Mapping) for own in rows), "A list to predict must hold a dict for each row.")
            predicted = [dict(record) for record in rows]
            for name, values in self._predict(rows).items() if rows else ():
                for record, value in zip(predicted, values.tolist(), strict=True):
                    record[name] = value
            return predicted
        columns = self._predict(from_frame(rows))
        if isinstance(rows, pl.DataFrame) and columns.keys().isdisjoint(rows.columns):  # much the quicker way
            return rows.hstack([pl.Series(name, values) for name, values in columns.items()])
        return rows.with_columns(**columns) if isinstance(rows, pl.DataFrame | pl.LazyFrame) else rows.assign(**columns)

    def _predict(self, rows: pl.DataFrame | Sequence[Any]) -> dict[str, Array]:
        unseen = Counter[str]() if len(rows) >= _TELLING_ROWS else None
        if not ranks_by_events(self) and (batch := self.encoder.encode_plain(rows, unseen)) is not None:
            predicted = self.outputs(self.scores(batch))
        else:
            frame = numbered(rows if isinstance(rows, pl.DataFrame) else _from_records(rows), "row", 1)
            chunks = list(frame.iter_slices(CHUNK_ROWS)) or [frame]
            pieces = [self.predict_clean(self.encoder.clean(chunk), unseen) for chunk in chunks]
            predicted = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        if unseen:
            # A server meets new ids all day, and one new user may fill a request. Any other field that matches nothing
            # is a mistake of spelling.
            del unseen[str(self.encoder.roles.user)]
            if lost := Counter({name: count for name, count in unseen.items() if count >= len(rows)}):
                report_unseen(lost)
        return predicted

    def predict_clean(self, rows: pl.DataFrame, unseen: Counter[str] | None = None) -> dict[str, Array]:
        if ranks_by_events(self):
            users, items = (rows[field.name] for field in self.encoder.fields)
            return {RANKING.output: scores_of_pairs(self, users, items).astype(float)}
        return self.outputs(self.scores(self.encoder.encode(rows, unseen)))

    def scores(self, batch: Batch) -> Array:
        """[rows, members]"""
        return np.stack([member.scorer.score_batch(batch) for member in self.members], axis=1)


def _from_records(records: Sequence[Any]) -> pl.DataFrame:
    names = dict.fromkeys(name for record in records for name in record)
    return pl.DataFrame([from_objects(str(name), [record.get(name) for record in records]) for name in names])


def report_unseen(unseen: Counter[str]) -> None:
    counts = ", ".join(f"{name} {count:,}" for name, count in unseen.items() if count)
    say(f"Unseen or rare values, scored with their field's fallback: {counts or 'none'}.")
