from typing import Literal

from torch import Tensor, nn

from crossfield.errors import require
from crossfield.models.base import Network
from crossfield.models.layers import Head
from crossfield.models.linear import Linear
from crossfield.schema import Layout


class DCNv2(Network):
    """Deep and cross network (Wang et al., WWW 2021). A cross layer is `x_0 * (W x + b) + x`.

    With a `rank`, W is the product of two thin matrices. The MLP stands beside the cross layers, or on top of them.
    """

    def __init__(
        self,
        layout: Layout,
        *,
        dim: int,
        cross_layers: int,
        rank: int | None,
        structure: Literal["parallel", "stacked"],
        hidden: list[int],
        dropout: float,
    ) -> None:
        super().__init__(layout, width=dim)
        require(cross_layers > 0 and (rank is None or rank > 0), "model.cross_layers and model.rank must be above 0.")
        size = layout.fields * dim
        self.crosses = nn.ModuleList(
            nn.Sequential(Linear(size, rank, bias=False), Linear(rank, size)) if rank else Linear(size, size)
            for _ in range(cross_layers)
        )
        self.head = Head(hidden, dropout)
        self.first = Linear(size, hidden[0])
        self.cross_logit = nn.Linear(size, 1, bias=False) if structure == "parallel" else None

    def score(self, f: Tensor) -> Tensor:
        x = x_0 = f.flatten(1)
        for cross in self.crosses:
            x = x + x_0 * cross(x)
        if self.cross_logit is None:
            return self.head.after(self.first, x)
        return self.head.after(self.first, x_0) + self.cross_logit(x).squeeze(1)
