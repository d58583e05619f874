"""What every model is, and what every network shares."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from crossfield.errors import require
from crossfield.schema import PADDING, Layout


class Model(nn.Module):
    """Maps ids [batch, slots] to scores [batch]. The keyword-only arguments of a subclass are its settings."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout


class Network(Model):
    """A click model over one embedding table. A subclass writes `score`, and knows nothing of its training."""

    def __init__(self, layout: Layout, width: int, std: float = 0.01) -> None:
        super().__init__(layout)
        require(width > 0, "model.dim must be at least 1.")
        # The row optimizer trains the table, outside autograd.
        self.table = nn.Parameter(torch.empty(layout.offsets[-1], width).normal_(std=std), requires_grad=False)
        self.bias = nn.Parameter(torch.zeros(()))

    def score(self, f: Tensor) -> Tensor:
        """Field embeddings [batch, fields, width] to logits [batch], before the global bias."""
        raise NotImplementedError

    def embed(self, ids: Tensor) -> Tensor:
        return pool(functional.embedding(ids.clamp(min=0), self.table), ids, self.layout)

    def forward(self, ids: Tensor) -> Tensor:
        return self.score(self.embed(ids)) + self.bias

    def start_from(self, fm: "Network") -> None:
        """Takes an FM's vectors, and its weights too if the table has room for them."""
        self.table.copy_(fm.table[:, -self.table.shape[1] :])


def pool(rows: Tensor, ids: Tensor, layout: Layout) -> Tensor:
    """[batch, slots, width] to [batch, fields, width]: a multi-valued field is the mean of its values."""
    if not layout.multi:
        return rows
    used = (ids[:, layout.single :] != PADDING).unflatten(1, (layout.multi, -1)).unsqueeze(3).to(rows.dtype)
    bags = rows[:, layout.single :].unflatten(1, (layout.multi, -1))
    return torch.cat([rows[:, : layout.single], (bags * used).sum(2) / used.sum(2)], dim=1)
