from torch import Tensor

from crossfield.models.base import Network
from crossfield.schema import Layout


class FM(Network):
    """Factorization machine (Rendle, ICDM 2010): `sum_i w_i + sum_{i<j} <v_i, v_j>`. A table row is [w, v]."""

    l2_growth = 2

    def __init__(self, layout: Layout, *, dim: int) -> None:
        super().__init__(layout, width=1 + dim)

    def score(self, f: Tensor) -> Tensor:
        total, squares = f.sum(1), (f * f).sum(1)  # [batch, 1 + dim]
        return total[:, 0] + 0.5 * (total * total - squares)[:, 1:].sum(1)
