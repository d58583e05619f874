from torch import Tensor

from crossfield.models.fm import FM
from crossfield.models.layers import Head
from crossfield.models.linear import Linear
from crossfield.schema import Layout


class DeepFM(FM):
    """A factorization machine plus a neural network (Guo et al., IJCAI 2017). Both read the same vectors."""

    def __init__(self, layout: Layout, *, dim: int, hidden: list[int], dropout: float) -> None:
        super().__init__(layout, dim=dim)
        self.head = Head(hidden, dropout)
        self.first = Linear(layout.fields * dim, hidden[0])
        self.multiplies_matrices = self.head.multiplies_matrices

    def score(self, f: Tensor) -> Tensor:
        return super().score(f) + self.head.after(self.first, f[:, :, 1:].flatten(1))
