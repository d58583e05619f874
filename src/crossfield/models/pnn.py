from typing import Literal

import torch
from torch import Tensor, nn

from crossfield.models import products
from crossfield.models.base import Network
from crossfield.models.layers import Head
from crossfield.models.linear import Linear
from crossfield.schema import Layout

Product = Literal["factorized", "pairs", "superposition", "kernel", "none"]


class PNN(Network):
    """Product-based neural network (Qu et al., ICDM 2016): `l1 = relu(l_z + l_p + b1)`, then an MLP.

    An inner product makes it IPNN, an outer product OPNN, and one of each PNN*. Pairs grow with the square of the
    fields, so more than `product_fields` of them are first mixed into that many, and history enters `l_z` alone.
    """

    multiplied: Tensor | None

    def __init__(
        self,
        layout: Layout,
        *,
        dim: int,
        hidden: list[int],
        dropout: float,
        product: Product | list[Product],
        rank: int = 1,
        product_fields: int | None = None,
    ) -> None:
        super().__init__(layout, width=dim)
        self.head = Head(hidden, dropout)
        self.l_z = Linear(layout.fields * dim, hidden[0])
        self.forms = [form for form in ([product] if isinstance(product, str) else product) if form != "none"]
        own = [n for n in range(layout.fields) if n not in layout.history]
        count = len(own) if len(own) > 1 else layout.fields
        self.register_buffer("multiplied", torch.tensor(own) if count < layout.fields else None, persistent=False)
        fields = min(count, product_fields or count)
        self.l_p = nn.ModuleList(products.build(form, fields, dim, hidden[0], rank) for form in self.forms)
        self.mix = products.Mix(count, fields) if self.l_p and fields < count else None
        by_kernels = self.mix is None and set(self.forms) <= {"pairs", "kernel"}
        self.multiplies_matrices = self.head.multiplies_matrices or not by_kernels

    @property
    def about(self) -> str:
        kinds = sorted({"inner" if form in ("factorized", "pairs") else "outer" for form in self.forms})
        return f"Neural network with {' and '.join(kinds) or 'no'} products of the fields"

    def score(self, f: Tensor) -> Tensor:
        z = f.flatten(1)
        if self.multiplied is not None:
            f = f.index_select(1, self.multiplied)
        if self.mix is not None:
            f = self.mix(f)
        return self.head.after(self.l_z, z, [term for l_p in self.l_p for term in l_p(f)])
