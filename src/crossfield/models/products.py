"""The product layers of PNN. Each maps field embeddings f [batch, N, M] to the terms whose sum is l_p [batch, D1].

Pairs are in the order (0,1), (0,2), ..., (1,2), ...
"""

import torch
from torch import Tensor, nn

from crossfield.errors import require
from crossfield.kernels.inner_product import inner_products
from crossfield.kernels.kernel_product import kernel_products
from crossfield.models.layers import Term


def build(form: str, fields: int, dim: int, units: int, rank: int) -> nn.Module:
    require(fields > 1, f"model.product={form} multiplies fields, and this data has only one.")
    if form == "factorized":
        return Factorized(fields, units, rank)
    if form == "superposition":
        return Superposition(dim, units)
    pairs = fields * (fields - 1) // 2
    return Pairs(pairs, units) if form == "pairs" else Kernel(pairs, dim, units)


class Mix(nn.Module):
    """[batch, N, M] to [batch, fewer, M], each a learned sum of fields. Their products weight all pairs at low rank."""

    def __init__(self, fields: int, fewer: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(fewer, fields) / fields**0.5)

    def forward(self, f: Tensor) -> Tensor:
        return (f.transpose(1, 2) @ self.weight.T).transpose(1, 2).contiguous().to(f.dtype)


class Factorized(nn.Module):
    """Unit k is `sum_r |sum_i theta[k,r,i] f_i|^2`, which is `sum_ij W[k,i,j] <f_i, f_j>` for `W = theta^T theta`."""

    def __init__(self, fields: int, units: int, rank: int) -> None:
        super().__init__()
        require(rank > 0, "model.rank must be at least 1.")
        self.theta = nn.Parameter(torch.randn(units, rank, fields) / (fields * rank) ** 0.5)

    def forward(self, f: Tensor) -> list[Term]:
        # Going through W moves far less memory than the [batch, D1, M] of the sums would.
        w = self.theta.transpose(1, 2) @ self.theta
        i, j = torch.triu_indices(f.shape[1], f.shape[1], offset=1, device=f.device)
        return [((f * f).sum(2), w.diagonal(dim1=1, dim2=2)), (inner_products(f), 2 * w[:, i, j])]


class Superposition(nn.Module):
    """Unit k is `sum(W[k] * outer(s, s))` for `s = sum_i f_i`."""

    def __init__(self, dim: int, units: int) -> None:
        super().__init__()
        self.w = nn.Linear(dim * dim, units, bias=False)

    def forward(self, f: Tensor) -> list[Term]:
        s = f.sum(1)
        return [((s.unsqueeze(2) @ s.unsqueeze(1)).flatten(1), self.w.weight)]


class Pairs(nn.Module):
    """Unit k is `sum_{i<j} W[k,i,j] <f_i, f_j>`."""

    def __init__(self, pairs: int, units: int) -> None:
        super().__init__()
        self.w = nn.Linear(pairs, units, bias=False)

    def forward(self, f: Tensor) -> list[Term]:
        return [(inner_products(f), self.w.weight)]


class Kernel(nn.Module):
    """Unit k is `sum_{i<j} W[k,i,j] f_i^T K_ij f_j`."""

    def __init__(self, pairs: int, dim: int, units: int) -> None:
        super().__init__()
        self.k = nn.Parameter(torch.eye(dim) + torch.randn(pairs, dim, dim) / dim)
        self.w = nn.Linear(pairs, units, bias=False)

    def forward(self, f: Tensor) -> list[Term]:
        return [(kernel_products(f, self.k), self.w.weight)]
