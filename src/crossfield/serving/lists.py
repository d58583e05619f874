"""Each user's best items, with the predictions for them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from crossfield.data.features.formulas import derive
from crossfield.data.reading import cells
from crossfield.data.reading.lookup import Lookup
from crossfield.data.reading.sources import CHUNK_ROWS
from crossfield.data.reading.times import TIME
from crossfield.errors import require
from crossfield.schema import Array
from crossfield.serving.predictor import Predictor, report_unseen
from crossfield.serving.rankers import UNKNOWN, catalogue_scores, log_of, scores_of_pairs
from crossfield.serving.sides import Sides, taken
from crossfield.serving.top_k import LeftOut, best_items, catalogue_lists, excluded, pair_scores, ranking_scores
from crossfield.system.console import say
from crossfield.tasks.ranking import RANKING


@dataclass
class Request:
    """The `ranker` orders the items if there is one, and the `model` then predicts only for those that it picks."""

    model: Predictor | None
    ranker: Predictor | None
    users: pl.DataFrame  # the id comes first, here and in `items`
    items: pl.DataFrame
    exclusions: Sequence[LeftOut]
    k: int

    def among_all(self) -> Iterator[pl.DataFrame]:
        if self.ranker:
            return self._by_ranker(self.ranker)
        assert self.model is not None
        return self._by_prediction(self.model)

    def _by_prediction(self, model: Predictor) -> Iterator[pl.DataFrame]:
        sides = Sides(model.encoder, self.users, self.items)
        for block, scores in pair_scores(model.members, sides):
            row, rank, item = _picks(
                best_items(ranking_scores(model, scores), excluded(self.exclusions, block), self.k)[0]
            )
            predicted = model.outputs(np.stack([scores[member][row, item] for member in model.members], axis=1))
            yield self._listed(block[row], rank, item, predicted)
        if sides.unseen.total():
            report_unseen(sides.unseen)

    def _by_ranker(self, ranker: Predictor) -> Iterator[pl.DataFrame]:
        catalogue, waiting = ranker.catalogue, []
        assert catalogue is not None
        users, log = catalogue.find_users(self.users.to_series()), log_of(catalogue)
        for block, best, values in self._ranked(ranker, users, catalogue.find_items(self.items.to_series())):
            row, rank, item = _picks(best)
            waiting.append((block[row], rank, item, values[row, rank - 1]))
            if len(waiting) * len(block) * self.k >= CHUNK_ROWS or block[-1] == len(users) - 1:
                user, rank, item, score = map(np.concatenate, zip(*waiting, strict=True))
                predicted, waiting = {RANKING.output: score.astype(float)}, []
                if model := self.model:
                    predicted = model.outputs(
                        model.scores(Sides(model.encoder, self.users, self.items).pairs(user, item))
                    )
                yield self._listed(user, rank, item, predicted)
        if idle := np.count_nonzero((users < 0) | (log.starts[users] == log.starts[users + 1])):
            say(f"Users with no events, who get what is popular now: {idle:,}.")

    def _ranked(self, ranker: Predictor, users: Array, items: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Each block of users with their best items and scores, given the ranker's codes."""
        log = log_of(ranker.catalogue)
        if len(items) == log.catalogue and np.array_equal(items, np.arange(len(items))):
            yield from catalogue_lists(ranker, users, log, log, self.exclusions, self.k)
            return
        for block, scores in catalogue_scores(ranker, users, log, log):
            offered = np.where(items < 0, UNKNOWN, scores.take(items, axis=1))
            yield block, *best_items(offered, excluded(self.exclusions, block), self.k)

    def _listed(self, user: Array, rank: Array, item: Array, predicted: dict[str, Array]) -> pl.DataFrame:
        columns = [taken(self.users.to_series(), user), pl.Series("rank", rank), taken(self.items.to_series(), item)]
        return pl.DataFrame([*columns, *map(pl.Series, predicted, predicted.values())])

    def among_own(self, offered: pl.DataFrame) -> pl.DataFrame:
        """Where each user has candidates of their own, which are the rows of `offered`."""
        places, model, scores = self._places(offered), self.model, None
        if self.ranker:
            users, items = self.users.to_series()[places["user"]], self.items.to_series()[places["item"]]
            order = scores_of_pairs(self.ranker, users, items)
        else:
            assert model is not None
            scores = self._scores(model, offered, places)
            order = ranking_scores(model, dict(zip(model.members, scores.T, strict=True)))
        best = places.with_row_index("pair").with_columns(score=order).sort("user", -pl.col("score"), "row")
        best = best.with_columns(rank=pl.int_range(1, pl.len() + 1).over("user")).filter(pl.col("rank") <= self.k)
        user, rank, item, pair = best.select("user", "rank", "item", "pair").to_numpy().T
        predicted = {RANKING.output: order[pair].astype(float)}
        if model:
            predicted = model.outputs(self._scores(model, offered, best) if scores is None else scores[pair])
        return self._listed(user, rank, item, predicted)

    def _scores(self, model: Predictor, offered: pl.DataFrame, places: pl.DataFrame) -> Array:
        """[places, members]. A column that `offered` lacks comes from the user's or the item's row."""
        encoder, unseen, pieces = model.encoder, Counter[str](), []
        brought = [*offered.columns, *([TIME] if encoder.roles.time in offered.columns else [])]
        users, items = (rows.drop(brought, strict=False) for rows in (self.users, self.items))
        for some in list(places.iter_slices(CHUNK_ROWS)) or [places]:
            rows = offered[some["row"]].with_columns(
                column[some[side]] for side, own in (("user", users), ("item", items)) for column in own
            )
            rows = cells.numbered(rows, "candidate", 1).with_columns((some["row"] + 1).alias(cells.LINE))
            pieces.append(model.scores(encoder.encode(derive(rows, encoder.formulas), unseen)))
        if unseen.total():
            report_unseen(unseen)
        return np.concatenate(pieces)

    def _places(self, offered: pl.DataFrame) -> pl.DataFrame:
        """The `row`, `user` and `item` positions of the pairs to score. A user may be asked for more than once."""
        users, items = self.users.to_series(), self.items.to_series()
        find_users = Lookup(offered[users.name].fill_null("").unique())
        asked = pl.DataFrame({"code": find_users(users)}).with_row_index("user")
        codes = {"code": find_users(offered[users.name]), "item": Lookup(items.fill_null(""))(offered[items.name])}
        places = pl.DataFrame(codes).with_row_index("row").unique(["code", "item"], keep="first").join(asked, on="code")
        require(places.height, f"The candidates have a column '{users.name}', and none is for the users asked for.")
        seen = dict(zip(("user", "item"), excluded(self.exclusions, np.arange(len(users))), strict=True))
        places = places.select(pl.col("row", "user", "item").cast(pl.Int64))
        return places.join(pl.DataFrame(seen).cast(pl.Int64), on=["user", "item"], how="anti").sort("row", "user")


def _picks(best: Array) -> tuple[Array, Array, Array]:
    """Each listed item's row, its rank and the item."""
    row, place = np.nonzero(best >= 0)
    return row, place + 1, best[row, place]
