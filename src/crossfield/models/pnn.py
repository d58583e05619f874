from typing import Literal

from torch import Tensor, nn

from crossfield.models import products
from crossfield.models.base import Network
from crossfield.models.layers import Head
from crossfield.models.linear import Linear
from crossfield.schema import Layout

Product = Literal["factorized", "pairs", "superposition", "kernel", "none"]


class PNN(Network):
    """Product-based neural network (Qu et al., ICDM 2016): `l1 = relu(l_z + l_p + b1)`, then an MLP.

    An inner product makes it IPNN, an outer product OPNN, and one of each PNN*.
    """

    def __init__(
        self,
        layout: Layout,
        *,
        dim: int,
        hidden: list[int],
        dropout: float,
        product: Product | list[Product],
        rank: int = 1,
    ) -> None:
        super().__init__(layout, width=dim)
        self.head = Head(hidden, dropout)
        self.l_z = Linear(layout.fields * dim, hidden[0])
        forms = [product] if isinstance(product, str) else product
        self.l_p = nn.ModuleList(
            products.build(form, layout.fields, dim, hidden[0], rank) for form in forms if form != "none"
        )

    def score(self, f: Tensor) -> Tensor:
        first = self.l_z(f.flatten(1))
        for l_p in self.l_p:
            first += l_p(f)
        return self.head(first)
