from itertools import pairwise

import torch
from torch import Tensor, nn

from crossfield.errors import require
from crossfield.models.base import Network
from crossfield.models.layers import Dropout, feed_forward
from crossfield.models.linear import Linear, linear
from crossfield.schema import Layout


class FinalMLP(Network):
    """Two gated neural networks with a bilinear fusion (Mao et al., AAAI 2023).

    The user gates one stream's view of the embeddings, and the item the other's. Without that field, a learned vector
    does. Each head adds `w1 . o1 + w2 . o2 + o1^T W o2` over its own share of the two outputs.
    """

    def __init__(self, layout: Layout, *, dim: int, hidden: list[int], gate: int, heads: int, dropout: float) -> None:
        super().__init__(layout, width=dim)
        require(hidden and min(*hidden, gate, heads) > 0, "model.hidden, model.gate and model.heads must be above 0.")
        require(hidden[-1] % heads == 0, "model.heads must divide the last of model.hidden.")
        self.streams = nn.ModuleList(
            _Stream(layout.fields * dim, dim, field, gate, hidden, dropout) for field in (layout.user, layout.item)
        )
        self.linear = nn.Parameter(torch.randn(2, hidden[-1]) / hidden[-1] ** 0.5)
        self.bilinear = nn.Parameter(torch.randn(heads, hidden[-1] // heads, hidden[-1] // heads) / hidden[-1])

    def score(self, f: Tensor) -> Tensor:
        first, second = (stream(f) for stream in self.streams)
        fused = linear(first, torch.block_diag(*self.bilinear).T, self.linear[1])
        return (first * self.linear[0] + second * fused).sum(1)


class _Stream(nn.Module):
    def __init__(self, size: int, dim: int, field: int | None, gate: int, hidden: list[int], dropout: float) -> None:
        super().__init__()
        self.field, self.condition = field, nn.Parameter(torch.zeros(1, dim)) if field is None else None
        self.gate = nn.Sequential(nn.Linear(dim, gate), nn.ReLU(inplace=True), Linear(gate, size))
        self.mlp = nn.Sequential()
        for layer, (inputs, units) in enumerate(pairwise([size, *hidden])):
            self.mlp.extend([Linear(inputs, units, after_relu=layer > 0), nn.ReLU(inplace=True), Dropout(dropout)])

    def forward(self, f: Tensor) -> Tensor:
        condition = f[:, self.field] if self.condition is None else self.condition
        return feed_forward(self.mlp, 2 * feed_forward(self.gate, condition).sigmoid() * f.flatten(1))
