"""Layers that the networks share."""

from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from crossfield.errors import require
from crossfield.models.linear import Linear

Activation = Literal["relu", "tanh"]


class Dropout(nn.Module):
    """Cuts each 64-bit random number into four: on a CPU, drawing them is most of dropout's cost."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        require(0 <= rate < 1, "model.dropout must be at least 0 and below 1.")
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        draws = torch.empty(x.numel() // 4 + 1, dtype=torch.int64, device=x.device).random_(-(2**63), None)
        draws = draws.view(torch.int16)[: x.numel()].view(x.shape).float()
        return x * draws.ge_(self.rate * 2**16 - 2**15).div_(1 - self.rate).to(x.dtype)


class Head(nn.Sequential):
    """From the first hidden layer's input [batch, hidden[0]], through all the layers, to a logit [batch]."""

    def __init__(self, hidden: list[int], dropout: float, activation: Activation = "relu") -> None:
        require(hidden and min(hidden) > 0, "model.hidden must be a list of widths, such as [128,64].")
        super().__init__()
        for layer, (width, following) in enumerate(pairwise([*hidden, 1])):
            is_first, is_last = layer == 0, layer == len(hidden) - 1
            # The first activation gets the caller's tensor, and the network holds the last bias.
            self.append(nn.ReLU(inplace=not is_first) if activation == "relu" else nn.Tanh())
            self.append(Dropout(dropout))
            self.append(Linear(width, following, bias=not is_last, after_relu=activation == "relu"))
            nn.init.kaiming_normal_(self[-1].weight, nonlinearity=activation)  # type: ignore[arg-type]
        self.append(nn.Flatten(0))
