"""Rankers with nothing to learn. They are the baselines, and ingredients of the blend."""

import numpy as np
import torch

from crossfield.data.interactions import Interactions
from crossfield.kernels.interactions import faded
from crossfield.models.ranker import Ranker
from crossfield.schema import Array, Layout


class Popularity(Ranker):
    """The same list for everyone: the items with the most events, or with the most lately."""

    def __init__(self, layout: Layout, *, recent: bool) -> None:
        super().__init__(layout)
        self.recent = recent

    def add_scores(self, events: Interactions, log: Interactions, weight: float, out: Array) -> None:
        shares = log.recent_popularity if self.recent else log.popularity
        torch.from_numpy(out).add_(torch.from_numpy(shares), alpha=weight)


class OwnItems(Ranker):
    """The items that the user has come back to most, with each event fading by half over `half_life` later ones."""

    def __init__(self, layout: Layout, *, half_life: float) -> None:
        super().__init__(layout)
        self.half_life = half_life

    def add_scores(self, events: Interactions, log: Interactions, weight: float, out: Array) -> None:
        weights = faded(events.starts, events.times, events.strengths, float(self.half_life))
        np.add.at(out.reshape(-1), events.users.astype(np.int64) * out.shape[1] + events.items, weight * weights)
