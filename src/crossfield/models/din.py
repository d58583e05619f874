import torch
from torch import Tensor, nn

from crossfield.errors import UnmetNeedError, require
from crossfield.kernels.attention import attend
from crossfield.models.base import Network
from crossfield.models.linear import Linear
from crossfield.schema import PADDING, Layout


class DIN(Network):
    """A neural network with attention over the user's latest items (Zhou et al., KDD 2018).

    Those items share the candidate's embeddings. A small MLP weighs each against the candidate, and their weighted sum
    joins the fields. The weights are not normalised, so they carry the strength of the interest too.
    """

    reads_recent_items = True

    def __init__(self, layout: Layout, *, dim: int, attention: int, hidden: list[int]) -> None:
        if not layout.recent_items or layout.item is None:
            raise UnmetNeedError("din needs a user, an item and a time column, and data.history.items above 0.")
        super().__init__(layout, width=dim)
        require(hidden and min(*hidden, attention) > 0, "model.hidden and model.attention must be above 0.")
        self.item = layout.item
        self.attention = nn.Sequential(nn.Linear(3 * dim, attention), nn.PReLU(), nn.Linear(attention, 1))
        self.mlp = nn.Sequential()
        for inputs, units in zip([(layout.fields + 1) * dim, *hidden], hidden, strict=False):
            self.mlp.extend([Linear(inputs, units), Dice(units)])
        self.mlp.append(nn.Linear(hidden[-1], 1, bias=False))

    def graph(self) -> None:
        return None  # the latest items come from the history, which ONNX cannot carry

    def forward(self, ids: Tensor) -> Tensor:
        fields, recent = ids[:, : -self.layout.recent_items], ids[:, -self.layout.recent_items :]
        f, used = self.embed(fields), recent != PADDING
        liked = self.embed_items(recent.where(used, fields[:, self.item, None]))  # [batch, items, dim]
        interest = attend(liked, used, f[:, self.item], self.attention)
        return self.mlp(torch.cat([f.flatten(1), interest], dim=1)).float().flatten() + self.bias


class Dice(nn.Module):
    """A PReLU whose bend is smooth, and lies at the mean of its input."""

    def __init__(self, units: int) -> None:
        super().__init__()
        self.norm, self.slope = nn.BatchNorm1d(units, eps=1e-8, affine=False), nn.Parameter(torch.zeros(units))

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.addcmul(self.slope, self.norm(x).sigmoid(), 1 - self.slope)
