"""NDCG, recall and coverage at k over the whole catalogue."""

import numpy as np
import polars as pl

from crossfield.data.catalogue import Catalogue, Seen
from crossfield.schema import Array
from crossfield.serving.predictor import Predictor
from crossfield.serving.recommend import encode_sides, pair_columns_read
from crossfield.serving.top_k import LeftOut, best_items, excluded, pair_scores, ranking_scores
from crossfield.settings.run import Evaluation
from crossfield.system.console import say


class Ranking:
    """The task of finding each known user's positive `held_out` items among those that the user has not seen.

    Rows hold the catalogue's `user` and `item` codes. `earlier` rows count as seen, like training rows.
    """

    def __init__(
        self, catalogue: Catalogue, held_out: pl.DataFrame, earlier: pl.DataFrame | None, options: Evaluation
    ) -> None:
        self.catalogue, self.k = catalogue, options.k
        users, self.items = catalogue.users.height, catalogue.items.height
        seen = [catalogue.seen]
        if earlier is not None:
            seen.append(Seen.from_pairs(earlier["user"].to_numpy(), earlier["item"].to_numpy(), users))

        liked = held_out.filter(label=1) if "label" in held_out.columns else held_out
        user, item = liked.filter(pl.col("user") >= 0, pl.col("item") >= 0).select("user", "item").to_numpy().T
        everyone = np.unique(user)
        self.users = np.sort(np.random.default_rng(0).permutation(everyone)[: options.ranking_pairs // self.items])
        self.exclusions = [LeftOut(pairs, self.users, np.arange(self.items)) for pairs in seen]
        wanted = self._keys(*Seen.from_pairs(user, item, users).pairs(self.users))
        self.wanted = np.setdiff1d(wanted, self._keys(*excluded(self.exclusions, np.arange(len(self.users)))))

    def _keys(self, rows: Array, items: Array) -> Array:
        return rows.astype(np.int64) * self.items + items

    def of_models(self, models: list[Predictor]) -> list[dict[str, float]]:
        """For models of one data set. A member that several share is scored once.

        A model gets no figures if it reads a column that the log has only for the pairs that were shown.
        """
        able = [model for model in models if not pair_columns_read(model)]
        if unable := [model for model in models if model not in able]:
            names, columns = ", ".join(model.name for model in unable), ", ".join(pair_columns_read(unable[0]))
            say(f"No top-k figures for {names}: {columns} would be needed for every user and item. See data.derive.")
        figures = dict(zip(able, self._of_models(able), strict=True))
        return [figures.get(model, {}) for model in models]

    def _of_models(self, models: list[Predictor]) -> list[dict[str, float]]:
        if not models or not len(self.wanted):
            return [{} for _ in models]
        encoder = max((model.encoder for model in models), key=lambda encoder: len(encoder.fields))
        sides = encode_sides(encoder, self.catalogue.users[self.users], self.catalogue.items)
        members = list(dict.fromkeys(member for model in models for member in model.members))
        best: list[list[Array]] = [[] for _ in models]
        for block, scores in pair_scores(members, sides):
            left_out = excluded(self.exclusions, block)
            for own, model in zip(best, models, strict=True):
                own.append(best_items(ranking_scores(model, scores), left_out, self.k))
        return list(map(self._figures, best))

    def of_popularity(self) -> dict[str, float]:
        """The baseline that offers the items with the most training rows."""
        if not len(self.wanted):
            return {}
        counts = np.bincount(self.catalogue.seen.items, minlength=self.items).astype(np.float32)
        blocks = np.array_split(np.arange(len(self.users)), len(self.users) * self.items // 2**22 + 1)
        return self._figures(
            [best_items(np.tile(counts, (len(b), 1)), excluded(self.exclusions, b), self.k) for b in blocks]
        )

    def _figures(self, blocks: list[Array]) -> dict[str, float]:
        best = np.concatenate(blocks)
        hits = np.isin(self._keys(np.arange(len(best))[:, None], best), self.wanted) & (best >= 0)
        relevant = np.bincount(self.wanted // self.items, minlength=len(best))
        found = ranking_figures(best[relevant > 0], hits[relevant > 0], relevant[relevant > 0], self.items)
        return {f"{name}_at_{self.k}": value for name, value in found.items()}


def ranking_figures(best: Array, hits: Array, relevant: Array, items: int) -> dict[str, float]:
    """For each user: the items offered [users, k], which of them were wanted, and how many were wanted in all."""
    discount = 1 / np.log2(np.arange(best.shape[1]) + 2)
    ideal = discount.cumsum()[np.minimum(relevant, len(discount)) - 1]
    return {
        "ndcg": float(np.mean(hits @ discount / ideal)),
        "recall": float(np.mean(hits.sum(1) / relevant)),
        "coverage": len(np.unique(best[best >= 0])) / items,
    }
