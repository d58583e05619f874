import torch
from torch import Tensor

from crossfield.kernels.fm import fm_scores
from crossfield.models.base import Network
from crossfield.models.scorer import PairScorer
from crossfield.schema import Array, Batch, Layout


class FM(Network):
    """Factorization machine (Rendle, ICDM 2010): `sum_i w_i + sum_{i<j} <v_i, v_j>`. A table row is [w, v]."""

    l2_growth, multiplies_matrices = 2, False

    def __init__(self, layout: Layout, *, dim: int) -> None:
        super().__init__(layout, width=1 + dim)

    def score(self, f: Tensor) -> Tensor:
        return fm_scores(f)

    def against(self, items: Batch, from_item: Array) -> PairScorer:
        """A pair scores what each side does alone, plus the product of their summed vectors."""
        if type(self) is not FM:  # a subclass may score in another way
            return super().against(items, from_item)

        def side(rows: Batch, own: Array) -> tuple[Tensor, Tensor]:
            f = self.embed(torch.tensor(rows.padded()))[:, torch.from_numpy(own)]
            return self.score(f), f.sum(1)[:, 1:]

        item_scores, item_vectors = side(items, from_item)

        def score(users: Batch) -> Array:
            alone, vectors = side(users, ~from_item)
            return (vectors @ item_vectors.T + item_scores + (alone + self.bias.item())[:, None]).numpy()

        return score
