"""A trained model that takes raw rows."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from crossfield.data.catalogue import Catalogue
from crossfield.data.features.encoder import Encoder
from crossfield.data.reading.cells import numbered
from crossfield.data.reading.sources import CHUNK_ROWS, from_frame
from crossfield.evaluation.calibration import Outputs
from crossfield.schema import Array
from crossfield.serving.member import Member


@dataclass(eq=False, repr=False)
class Model:
    """One member, or a blend of several, with everything needed to go from raw rows to predictions."""

    name: str
    encoder: Encoder
    members: list[Member]
    outputs: Outputs
    catalogue: Catalogue | None

    def __repr__(self) -> str:
        return f"<crossfield model {self.name!r}, which takes {', '.join(self.encoder.required_columns)}>"

    def predict(self, frame: Any) -> Any:
        """A Polars or pandas frame, with `click_probability`, `predicted_rating` or both added."""
        rows = numbered(from_frame(frame), "row", 1)
        chunks = [
            self.predict_clean(self.encoder.clean(chunk)) for chunk in list(rows.iter_slices(CHUNK_ROWS)) or [rows]
        ]
        columns = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return (
            frame.with_columns(**columns) if isinstance(frame, pl.DataFrame | pl.LazyFrame) else frame.assign(**columns)
        )

    def predict_clean(self, rows: pl.DataFrame, unseen: Counter[str] | None = None) -> dict[str, Array]:
        return self.outputs(self.scores(self.encoder.encode(rows, unseen).padded()))

    def scores(self, ids: Array) -> Array:
        """[rows, members]"""
        return np.stack([member.score(ids) for member in self.members], axis=1)

    def recommend(
        self,
        users: Iterable[Any] | None = None,
        k: int = 10,
        *,
        candidates: Iterable[Any] | None = None,
        context: dict[str, Any] | None = None,
        seen: Any = None,
        keep_seen: bool = False,
    ) -> pl.DataFrame:
        """The best `k` items for each user, or for every user of the training rows.

        `users` and `candidates` are ids, or frames with further columns. `context` sets columns for all users.
        A user's training items are left out unless `keep_seen`, and so are the pairs in the frame `seen`.
        """
        from crossfield.serving.recommend import recommend

        return pl.concat(recommend(self, users, k, candidates, context, seen, keep_seen))

    def fold_in(self, ratings: Any) -> "Model":
        """A copy of this factorization that also knows the new users in a frame of their ratings."""
        from crossfield.serving.fold_in import fold_in

        return fold_in(self, numbered(from_frame(ratings), "row", 1))

    def save(self, folder: str | os.PathLike[str]) -> None:
        from crossfield.serving.storage import write_model

        write_model(self, Path(folder))
