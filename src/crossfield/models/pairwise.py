"""Products of every pair of fields, [batch, N, M] to [batch, pairs], with gradients cheaper than autograd's."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

_CACHED = 1 << 18  # numbers in a temporary that should stay in the CPU's cache


class InnerProducts(nn.Module):
    """`<f_i, f_j>`."""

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
        with torch.autocast(f.device.type, enabled=False):
            return (f @ f.transpose(1, 2)).flatten(1).gather(1, upper.expand(f.shape[0], -1))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        f, pair_of = ctx.saved_tensors
        square = gradient.gather(1, pair_of.expand(len(f), -1)).view(len(f), f.shape[1], f.shape[1])
        square.diagonal(dim1=1, dim2=2).zero_()
        return square @ f, None, None


def kernel_products(f: Tensor, k: Tensor) -> Tensor:
    """`f_i^T K_ij f_j`, for kernels [pairs, M, M]."""
    with torch.autocast(f.device.type, enabled=False):
        # With the batch last, every operation runs along long rows.
        return _KernelProducts.apply(f.permute(1, 2, 0).contiguous(), k.transpose(1, 2).contiguous()).T


class _KernelProducts(torch.autograd.Function):
    """Takes a few pairs at a time and computes them again for the gradient, so [batch, pairs, M] never exists."""

    @staticmethod
    def forward(ctx: Any, f: Tensor, k: Tensor) -> Tensor:
        ctx.save_for_backward(f, k)
        return torch.cat([_mapped(k[pairs], f[i]).mul_(f[js]).sum(1) for i, js, pairs in _runs(f)])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        f, k = ctx.saved_tensors
        gradient, for_f, for_k = gradient.contiguous().unsqueeze(1), torch.zeros_like(f), torch.empty_like(k)
        for i, js, pairs in _runs(f):
            for_f[js].addcmul_(_mapped(k[pairs], f[i]), gradient[pairs])
            weighted = (f[js] * gradient[pairs]).flatten(0, 1)
            for_f[i].addmm_(k[pairs].flatten(0, 1).T, weighted)
            torch.mm(weighted, f[i].T, out=for_k[pairs].flatten(0, 1))
        return for_f, for_k


def _mapped(k: Tensor, f_i: Tensor) -> Tensor:
    return (k.flatten(0, 1) @ f_i).unflatten(0, k.shape[:2])


def _runs(f: Tensor) -> Iterator[tuple[int, slice, slice]]:
    """A field i, a run of later fields, and where those pairs are."""
    fields, pair = len(f), 0
    most = max(_CACHED // f[0].numel(), 1) if f.is_cpu and not torch.compiler.is_exporting() else fields
    for i in range(fields - 1):
        for j in range(i + 1, fields, most):
            count = min(most, fields - j)
            yield i, slice(j, j + count), slice(pair, pair + count)
            pair += count
