"""Layers that the networks share."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from crossfield.errors import require
from crossfield.kernels.dense_product import IS_FAST
from crossfield.kernels.mlp import has_kernels, mlp, suits_mlp
from crossfield.kernels.mlp_scores import mlp_scores
from crossfield.models.linear import Linear, linear

Activation = Literal["relu", "tanh"]
Term = tuple[Tensor, Tensor]  # inputs [batch, n] and their weights [units, n]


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
        self.multiplies_matrices = not (IS_FAST and activation == "relu")  # or else a kernel scores it

    def after(self, first: nn.Linear, x: Tensor, more: Sequence[Term] = ()) -> Tensor:
        """`self(first(x))`, with any more terms added to the first layer."""
        return feed_forward([first, *self], x, more)


def feed_forward(layers: Iterable[nn.Module], x: Tensor, more: Sequence[Term] = ()) -> Tensor:
    """Runs linear layers that have an activation after each, as one kernel where that is faster."""
    first, *rest = layers
    assert isinstance(first, nn.Linear)
    later = {place: layer for place, layer in enumerate(rest, 1) if isinstance(layer, nn.Linear)}
    weights = [first.weight, *(weight for _, weight in more), *(layer.weight for layer in later.values())]
    scoring = not torch.is_grad_enabled()
    if (has_kernels(x) if scoring else suits_mlp(x, weights)) and all(map(_is_plain, rest)):
        biases = [bias for layer in (first, *later.values()) if (bias := layer.bias) is not None]
        x = (mlp_scores if scoring else mlp)([x, *(inputs for inputs, _ in more)], weights, biases)
        rest = rest[max(later, default=0) :]
    else:
        x = first(x)
        for term in more:
            x += linear(*term)
    for layer in rest:
        x = layer(x)
    return x


def _is_plain(layer: nn.Module) -> bool:
    if isinstance(layer, Dropout):
        return layer.rate == 0 or not layer.training
    return isinstance(layer, (nn.Linear, nn.ReLU, nn.Flatten))
