from torch import Tensor

from crossfield.kernels.fm import fm_scores
from crossfield.models.base import Network
from crossfield.schema import Layout


class FM(Network):
    """Factorization machine (Rendle, ICDM 2010): `sum_i w_i + sum_{i<j} <v_i, v_j>`. A table row is [w, v]."""

    l2_growth = 2

    def __init__(self, layout: Layout, *, dim: int) -> None:
        super().__init__(layout, width=1 + dim)

    def score(self, f: Tensor) -> Tensor:
        return fm_scores(f)
