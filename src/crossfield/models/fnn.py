from torch import Tensor

from crossfield.models.base import Network
from crossfield.models.layers import Activation, Head
from crossfield.models.linear import Linear
from crossfield.schema import Layout


class FNN(Network):
    """FM-supported neural network (Zhang et al., ECIR 2016).

    Each field enters an MLP as its FM weight and FM vector, and everything is fine-tuned.
    """

    def __init__(self, layout: Layout, *, dim: int, hidden: list[int], dropout: float, activation: Activation) -> None:
        super().__init__(layout, width=1 + dim)
        self.head = Head(hidden, dropout, activation)
        self.first = Linear(layout.fields * (1 + dim), hidden[0])
        self.multiplies_matrices = self.head.multiplies_matrices

    def score(self, f: Tensor) -> Tensor:
        return self.head.after(self.first, f.flatten(1))
