"""The model that users hold."""

import os
from collections.abc import Collection, Iterable
from functools import reduce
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
        read = storage.read_model(folder, workspace, allow)
        read.ranker = read.ranker and cls(**vars(read.ranker))
        return cls(**vars(read))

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
        keep_seen: bool | None = None,
        history: Any = None,
        by_prediction: bool = False,
    ) -> pl.DataFrame:
        """The best `k` items for each user, or for every user of the training rows.

        `users` and `candidates` are ids, or frames with further columns. `context` sets columns for all users.
        Candidates that have the user's column are each user's own.
        The pairs in the frame `seen` are left out. So are a user's own items unless `keep_seen`, which by default holds
        where users come back to items. A champion's ranking model sets the order, unless `by_prediction`.
        """
        from crossfield.serving.recommend import recommend  # here, so that `predict` does not wait for its kernel

        model = self if history is None else self.with_history(history)
        return reduce(
            pl.DataFrame.vstack, recommend(model, users, k, candidates, context or {}, seen, keep_seen, by_prediction)
        )

    def with_history(self, log: Any) -> Self:
        """A copy that also knows these events, with their outcomes. Each row then sees those before its own time."""
        return with_history(self, log)

    def predict(self, rows: Any, *, history: Any = None) -> Any:
        """Returns the rows with their predictions: `click_probability`, `predicted_rating` or `ranking_score`.

        The rows are a Polars or pandas frame, or a list of records.
        """
        return super().predict(rows) if history is None else self.with_history(history).predict(rows)

    def fold_in(self, ratings: Any) -> Self:
        """A copy that also knows the new users in a frame of their events or ratings."""
        return fold_in(self, numbered(from_frame(ratings), "row", 1))
