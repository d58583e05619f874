"""The product layers of PNN. Each maps field embeddings f [batch, N, M] to l_p [batch, D1]."""

from typing import Any

import torch
from torch import Tensor, nn

from crossfield.errors import require


def build(form: str, fields: int, dim: int, units: int, rank: int) -> nn.Module:
    if form == "factorized":
        return Factorized(fields, units, rank)
    if form == "superposition":
        return Superposition(dim, units)
    require(fields > 1, f"model.product={form} multiplies pairs of fields, and this data has only one.")
    return Pairs(fields, units) if form == "pairs" else Kernel(fields, dim, units)


class Factorized(nn.Module):
    """Unit k is `sum_r |sum_i theta[k,r,i] f_i|^2`, which is `sum_ij W[k,i,j] <f_i, f_j>` for `W = theta^T theta`."""

    def __init__(self, fields: int, units: int, rank: int) -> None:
        super().__init__()
        require(rank > 0, "model.rank must be at least 1.")
        self.theta = nn.Parameter(torch.randn(units, rank, fields) / (fields * rank) ** 0.5)

    def forward(self, f: Tensor) -> Tensor:
        delta = f.transpose(1, 2) @ self.theta.flatten(0, 1).T  # [batch, M, D1 * rank]
        return (delta * delta).sum(1).unflatten(1, self.theta.shape[:2]).sum(2)


class Superposition(nn.Module):
    """Unit k is `sum(W[k] * outer(s, s))` for `s = sum_i f_i`."""

    def __init__(self, dim: int, units: int) -> None:
        super().__init__()
        self.w = nn.Linear(dim * dim, units, bias=False)

    def forward(self, f: Tensor) -> Tensor:
        s = f.sum(1)
        return self.w((s.unsqueeze(2) * s.unsqueeze(1)).flatten(1))


class Pairs(nn.Module):
    """Unit k is `sum_{i<j} W[k,i,j] <f_i, f_j>`."""

    upper: Tensor
    pair_of: Tensor

    def __init__(self, fields: int, units: int) -> None:
        super().__init__()
        i, j = torch.triu_indices(fields, fields, offset=1)
        pair_of = torch.zeros(fields, fields, dtype=torch.int64)
        pair_of[i, j] = pair_of[j, i] = torch.arange(len(i))
        self.register_buffer("upper", i * fields + j, persistent=False)
        self.register_buffer("pair_of", pair_of.flatten(), persistent=False)
        self.w = nn.Linear(len(i), units, bias=False)

    def forward(self, f: Tensor) -> Tensor:
        return self.w(_InnerProducts.apply(f, self.upper, self.pair_of))


class _InnerProducts(torch.autograd.Function):
    """The Gram matrix is symmetric, so its gradient takes one product instead of two and no scatter."""

    @staticmethod
    def forward(ctx: Any, f: Tensor, upper: Tensor, pair_of: Tensor) -> Tensor:
        ctx.save_for_backward(f, pair_of)
        return (f @ f.transpose(1, 2)).flatten(1).gather(1, upper.expand(f.shape[0], -1))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        f, pair_of = ctx.saved_tensors
        square = gradient.gather(1, pair_of.expand(len(f), -1)).view(len(f), f.shape[1], f.shape[1])
        square.diagonal(dim1=1, dim2=2).zero_()
        return square.to(f.dtype) @ f, None, None


class Kernel(nn.Module):
    """Unit k is `sum_{i<j} W[k,i,j] f_i^T K_ij f_j`. The pairs are in the order (0,1), (0,2), ..., (1,2), ..."""

    def __init__(self, fields: int, dim: int, units: int) -> None:
        super().__init__()
        pairs = fields * (fields - 1) // 2
        self.k = nn.Parameter(torch.eye(dim) + torch.randn(pairs, dim, dim) / dim)
        self.w = nn.Linear(pairs, units, bias=False)

    def forward(self, f: Tensor) -> Tensor:
        fields = f.shape[1]
        products = []
        for i, k in enumerate(self.k.split(list(range(fields - 1, 0, -1)))):
            mapped = f[:, i] @ k.transpose(0, 1).flatten(1)
            products.append((mapped.unflatten(1, (fields - 1 - i, -1)) * f[:, i + 1 :]).sum(2))
        return self.w(torch.cat(products, dim=1))
