from torch import Tensor

from crossfield.models.base import Network
from crossfield.schema import Layout


class LR(Network):
    """Logistic regression: the sum of one weight for each field."""

    l2_growth, multiplies_matrices = 2, False

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout, width=1, std=0)

    def score(self, f: Tensor) -> Tensor:
        return f.sum((1, 2))
