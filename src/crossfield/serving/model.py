"""The model that users hold."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, Self

import polars as pl

from crossfield.data.reading.cells import numbered
from crossfield.data.reading.sources import from_frame
from crossfield.serving import storage
from crossfield.serving.fold_in import fold_in
from crossfield.serving.history import with_history
from crossfield.serving.predictor import Predictor
from crossfield.system.workspace import Workspace


class Model(Predictor):
    """A predictor that also recommends, takes new users and saves."""

    @classmethod
    def load(cls, folder: Path, workspace: Workspace, allow: Collection[str] = ()) -> Self:
        return cls(**vars(storage.read_model(folder, workspace, allow)))

    def save(self, folder: str | os.PathLike[str]) -> None:
        storage.write_model(self, Path(folder))

    def recommend(
        self,
        users: Iterable[Any] | None = None,
        k: int = 10,
        *,
        candidates: Iterable[Any] | None = None,
        context: dict[str, Any] | None = None,
        seen: Any = None,
        keep_seen: bool = False,
        history: Any = None,
    ) -> pl.DataFrame:
        """The best `k` items for each user, or for every user of the training rows.

        `users` and `candidates` are ids, or frames with further columns. `context` sets columns for all users.
        Candidates that have the user's column are each user's own.
        A user's training items are left out unless `keep_seen`, and so are the pairs in the frame `seen`.
        """
        from crossfield.serving.recommend import recommend  # here, so that `predict` does not wait for its kernel

        model = self if history is None else self.with_history(history)
        return pl.concat(recommend(model, users, k, candidates, context, seen, keep_seen))

    def with_history(self, log: Any) -> Self:
        """A copy that also knows these events, with their outcomes. Each row then sees those before its own time."""
        return with_history(self, log)

    def predict(self, rows: Any, *, history: Any = None) -> Any:
        """A Polars or pandas frame, or a list of records, with `click_probability`, `predicted_rating` or both."""
        return super().predict(rows) if history is None else self.with_history(history).predict(rows)

    def fold_in(self, ratings: Any) -> Self:
        """A copy of this factorization that also knows the new users in a frame of their ratings."""
        return fold_in(self, numbered(from_frame(ratings), "row", 1))
