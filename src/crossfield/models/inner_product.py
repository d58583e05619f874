"""`<f_i, f_j>` for every pair of fields: [batch, N, M] to [batch, pairs]."""

from typing import Any

import torch
from torch import Tensor, nn


class InnerProducts(nn.Module):
    upper: Tensor
    pair_of: Tensor

    def __init__(self, fields: int) -> None:
        super().__init__()
        i, j = torch.triu_indices(fields, fields, offset=1)
        pair_of = torch.zeros(fields, fields, dtype=torch.int64)
        pair_of[i, j] = pair_of[j, i] = torch.arange(len(i))
        self.register_buffer("upper", i * fields + j, persistent=False)
        self.register_buffer("pair_of", pair_of.flatten(), persistent=False)

    def forward(self, f: Tensor) -> Tensor:
        return _InnerProducts.apply(f, self.upper, self.pair_of)


class _InnerProducts(torch.autograd.Function):
    """The Gram matrix is symmetric, so its gradient takes one product instead of two, and no scatter."""

    @staticmethod
    def forward(ctx: Any, f: Tensor, upper: Tensor, pair_of: Tensor) -> Tensor:
        ctx.save_for_backward(f, pair_of)
        with torch.autocast("cpu", enabled=False):  # these tiny products gain nothing from bf16
            return (f @ f.transpose(1, 2)).flatten(1).gather(1, upper.expand(f.shape[0], -1))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        f, pair_of = ctx.saved_tensors
        square = gradient.to(f.dtype).gather(1, pair_of.expand(len(f), -1)).view(len(f), f.shape[1], f.shape[1])
        square.diagonal(dim1=1, dim2=2).zero_()
        return square @ f, None, None
