import math

import numpy as np
import torch
from torch import Tensor

from crossfield.data.interactions import Interactions
from crossfield.errors import require
from crossfield.kernels.interactions import add_rows, faded
from crossfield.kernels.threads import in_threads
from crossfield.models.ranker import Ranker
from crossfield.schema import Array, Layout

_USERS_AT_ONCE = 32


class ItemWeights(Ranker):
    """Weights from item to item: `score(j) = sum_i x_i B_ij`, over the user's items i.

    x has a length of at most 1. With a `half_life`, an item's entry halves with every so many later ones.
    B is sparse, as CSR.
    """

    rows: Tensor
    columns: Tensor
    values: Tensor

    def __init__(self, layout: Layout, *, half_life: float | None) -> None:
        super().__init__(layout)
        require(half_life is None or half_life > 0, "model.half_life must be above 0, or null.")
        self.half_life = half_life
        for name in ("rows", "columns", "values"):
            self.register_buffer(name, torch.empty(0))

    def add_scores(self, events: Interactions, log: Interactions, weight: float, out: Array) -> None:
        own, matrix = events.distinct(), (self.rows.numpy(), self.columns.numpy(), self.values.numpy())
        x = np.float32(weight) * faded(own.starts, own.times, own.strengths, float(self.half_life or math.inf))

        def add(first: int) -> None:
            add_rows(own.starts[first:], own.items, x, matrix, out[first : first + _USERS_AT_ONCE])

        in_threads(add, range(0, len(own), _USERS_AT_ONCE))
