"""Held-out rows as a test of recommending: each user's positive items are to be found in the whole catalogue."""

from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from crossfield.data.catalogue import Catalogue, Seen
from crossfield.data.interactions import Interactions
from crossfield.models.popularity import OwnItems, Popularity
from crossfield.schema import Array, Layout
from crossfield.serving.member import Member
from crossfield.serving.predictor import Predictor
from crossfield.serving.rankers import log_of, ranks_by_events, untrained, user_blocks
from crossfield.serving.sides import Sides
from crossfield.serving.top_k import LeftOut, best_items, catalogue_lists, excluded, pair_scores, ranking_scores
from crossfield.tasks.calibration import Calibration
from crossfield.tasks.known import Outputs
from crossfield.tasks.ranking import RANKING

OWN_HALF_LIFE = 100.0  # events
Whom = Literal["known", "new too", "all"]


class HeldOut:
    """The users to rank for, what a model may know of them, and the items that their lists should hold.

    Rows hold `group`, which tells users apart, the catalogue's `user` and `item` codes, and any `time`, `label` and
    `weight`. `earlier` rows are known to the model, as training rows are. A user's `place` is their row in the lists.

    `whom` is one of:

    - `known`: the users of the training or the earlier rows. Only items that the model may offer them are wanted.
    - `new too`: also other users, the first half of whose rows is given to the model.
    - `all`: every user, and every positive item, told apart by `item_group`. That is the same for any catalogue.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        rows: pl.DataFrame,
        earlier: pl.DataFrame | None,
        k: int,
        most_users: int,
        whom: Whom = "new too",
    ) -> None:
        self.catalogue, self.k, self.rows = catalogue, k, rows.height
        self.earlier = earlier = rows.clear() if earlier is None else earlier
        rows = rows.with_row_index("row").with_columns(
            known=(pl.col("user") >= 0) | pl.col("group").is_in(earlier["group"].unique().implode())
        )
        first_half = (pl.col("time" if "time" in rows else "row").rank("ordinal") <= pl.len() // 2).over("group")
        rows = rows.with_columns(given=~pl.col("known") & first_half & (whom == "new too"))
        wanted = rows.filter(~pl.col("given"), *(pl.col(name) > 0 for name in ("label", "weight") if name in rows))
        if whom != "all":
            started = pl.col("group").is_in(rows.filter("given")["group"].unique().implode())
            wanted = wanted.filter(pl.col("item") >= 0, pl.col("known") | started)
        wanted = wanted.unique(["group", "item_group" if whom == "all" else "item"], keep="first", maintain_order=True)

        users = wanted.unique("group", keep="first", maintain_order=True).select("group", "user")
        users = users[np.sort(np.random.default_rng(0).permutation(users.height)[:most_users])].with_row_index("place")
        self.codes, places = users["user"].to_numpy(), users.select("group", "place")
        past = pl.concat([earlier, rows.filter("given").select(earlier.columns)])
        self.past = past.join(places, on="group", maintain_order="left").with_columns(
            user=pl.col("place").cast(pl.Int32)
        )

        everything = np.arange(catalogue.items.height)
        seen = Seen.from_pairs(self.past["user"].to_numpy(), self.past["item"].to_numpy(), len(self))
        own_items = [LeftOut(catalogue.seen, self.codes, everything), LeftOut(seen, np.arange(len(self)), everything)]
        self.exclusions = [] if catalogue.repeats else own_items
        wanted = wanted.join(places, on="group", maintain_order="left")
        if whom != "all":
            keys = self._keys(wanted["place"].to_numpy(), wanted["item"].to_numpy())
            wanted = wanted.filter(~np.isin(keys, self._keys(*excluded(self.exclusions, np.arange(len(self))))))
        self.wanted = wanted.select("row", "place", "item")

    def __len__(self) -> int:
        """How many users are ranked for."""
        return len(self.codes)

    def _keys(self, places: Array, items: Array) -> Array:
        return places.astype(np.int64) * self.catalogue.items.height + items

    @property
    def wanted_within(self) -> Array:
        within = np.zeros(self.rows, np.int32)
        within[self.wanted["row"]] = self.k
        return within

    def ranks(self, lists: Array) -> Array:
        """The place of each row's item in its user's list, from 1, or infinity. `lists` is [users, k]."""
        row, place, item = self.wanted.select("row", "place", "item").to_numpy().T
        ranks, (hit, position) = np.full(self.rows, np.inf, np.float32), np.nonzero(lists[place] == item[:, None])
        ranks[row[hit]] = np.where(item[hit] >= 0, position + 1, np.inf)
        return ranks

    @cached_property
    def log(self) -> Interactions:
        """The training and the earlier rows as one user's, which is enough to tell what is popular."""
        both = log_of(self.catalogue), self.catalogue.interactions_of(self.earlier.with_columns(user=0), 1)
        items, times, strengths = map(
            np.concatenate, zip(*((e.items, e.times, e.strengths) for e in both), strict=True)
        )
        return Interactions(np.array([0, len(items)]), items, times, strengths, both[0].catalogue)

    @cached_property
    def events(self) -> Interactions:
        """What is known of each user."""
        return log_of(self.catalogue)[self.codes].extended(
            self.catalogue.interactions_of(self.past, len(self)), self.catalogue.repeats
        )

    def best(self, scores: Array, block: Array) -> Array:
        return best_items(scores, excluded(self.exclusions, block), self.k)[0]

    def lists(self, model: Predictor) -> Array:
        """[users, k], padded with -1. The model's catalogue numbers the items as this one does."""
        if ranks_by_events(model):
            blocks = catalogue_lists(model, np.arange(len(self)), self.events, self.log, self.exclusions, self.k)
            return np.concatenate([self._no_lists(), *(best for _, best, _ in blocks)])
        lists, known = self.popular_lists(), np.flatnonzero(self.codes >= 0)
        if len(known):
            sides = Sides(model.encoder, self.catalogue.users[self.codes[known]], self.catalogue.items)
            for block, scores in pair_scores(model.members, sides):
                lists[known[block]] = self.best(ranking_scores(model, scores), known[block])
        return lists

    def popular_lists(self) -> Array:
        """The items with the most positive rows or, for a model that does not keep those, with the most rows."""
        catalogue, items = self.catalogue, self.catalogue.items.height
        log = catalogue.interactions
        counts = (
            np.bincount(catalogue.seen.items, minlength=items).astype(np.float32)
            if log is None
            else self.log.popularity
        )
        blocks = (self.best(np.tile(counts, (len(block), 1)), block) for block in user_blocks(len(self), items))
        return np.concatenate([self._no_lists(), *blocks])

    def baseline_lists(self, like: Predictor) -> dict[str, Array]:
        """Those of each baseline that suits the log, by its name."""
        return {"popularity": self.popular_lists()} | {
            name: self.lists(replace(like, members=[member], outputs=ranking_outputs([1.0])))
            for name, member in further_baselines(self.catalogue, like.encoder.layout).items()
        }

    def _no_lists(self) -> Array:
        return np.empty((0, min(self.k, self.catalogue.items.height)), np.int64)


def further_baselines(catalogue: Catalogue, layout: Layout) -> dict[str, Member]:
    """Those that suit the log, besides popularity."""
    members = {}
    if log_of(catalogue).timed:
        members["recent_popularity"] = untrained(Popularity, layout, recent=True)
    if catalogue.repeats:
        members["own_items"] = untrained(OwnItems, layout, half_life=OWN_HALF_LIFE)
    return members


def ranking_outputs(weights: list[float]) -> Outputs:
    return Outputs({RANKING: Calibration(weights, 0.0)})
