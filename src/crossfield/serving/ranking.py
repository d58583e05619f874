"""NDCG, recall and coverage at k over the whole catalogue."""

import numpy as np
import polars as pl

from crossfield.data.catalogue import Catalogue, Seen
from crossfield.evaluation.metrics import ranking_figures
from crossfield.schema import Array
from crossfield.serving.model import Model
from crossfield.serving.recommend import encode_sides
from crossfield.serving.top_k import best_items, top_k
from crossfield.settings.run import Evaluation


class Ranking:
    """The task of finding each known user's positive `held_out` items among those that the user has not seen.

    Rows hold the catalogue's `user` and `item` codes. `earlier` rows count as seen, like training rows.
    """

    def __init__(
        self, catalogue: Catalogue, held_out: pl.DataFrame, earlier: pl.DataFrame | None, options: Evaluation
    ) -> None:
        self.catalogue, self.k = catalogue, options.k
        users, self.items = catalogue.users.height, catalogue.items.height
        self.histories = [catalogue.seen]
        if earlier is not None:
            self.histories.append(Seen.from_pairs(earlier["user"].to_numpy(), earlier["item"].to_numpy(), users))

        liked = held_out.filter(label=1) if "label" in held_out.columns else held_out
        user, item = liked.filter(pl.col("user") >= 0, pl.col("item") >= 0).select("user", "item").to_numpy().T
        everyone = np.unique(user)
        self.users = np.sort(np.random.default_rng(0).permutation(everyone)[: options.ranking_pairs // self.items])
        wanted = self._keys(*Seen.from_pairs(user, item, users).pairs(self.users))
        self.wanted = np.setdiff1d(wanted, self._keys(*self._seen(np.arange(len(self.users)))))

    def _keys(self, rows: Array, items: Array) -> Array:
        return rows.astype(np.int64) * self.items + items

    def _seen(self, block: Array) -> tuple[Array, Array]:
        rows, items = zip(*(history.pairs(self.users[block]) for history in self.histories), strict=True)
        return np.concatenate(rows), np.concatenate(items)

    def of_model(self, model: Model) -> dict[str, float]:
        if not len(self.wanted):
            return {}
        sides = encode_sides(model.encoder, self.catalogue, self.catalogue.users[self.users], self.catalogue.items)
        return self._figures([best for best, _ in top_k(model, *sides, self.k, self._seen)])

    def of_popularity(self) -> dict[str, float]:
        """The baseline that offers the items with the most training rows."""
        if not len(self.wanted):
            return {}
        counts = np.bincount(self.catalogue.seen.items, minlength=self.items).astype(np.float32)
        blocks = np.array_split(np.arange(len(self.users)), len(self.users) * self.items // 2**22 + 1)
        return self._figures([best_items(np.tile(counts, (len(b), 1)), self._seen(b), self.k) for b in blocks])

    def _figures(self, blocks: list[Array]) -> dict[str, float]:
        best = np.concatenate(blocks)
        hits = np.isin(self._keys(np.arange(len(best))[:, None], best), self.wanted) & (best >= 0)
        relevant = np.bincount(self.wanted // self.items, minlength=len(best))
        found = ranking_figures(best[relevant > 0], hits[relevant > 0], relevant[relevant > 0], self.items)
        return {f"{name}_at_{self.k}": value for name, value in found.items()}
