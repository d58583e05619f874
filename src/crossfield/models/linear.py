"""A linear layer that skips what ReLU has zeroed: in wide layers, most of the activations and their gradients."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from crossfield.kernels.dispatch import on_kernels
from crossfield.kernels.mlp import mlp, suits_mlp
from crossfield.kernels.sparse_product import COLUMNS, sparse_product

_LARGE = 1 << 15  # weights; a smaller layer gains nothing
_WORTH_A_KERNEL = 1 << 21  # multiplications
_DENSE = 0.55  # the share of non-zeros at which skipping the rest stops paying
_CPU = torch.cpu.get_capabilities()
# Torch's own products go through MKL, which leaves AVX-512 unused on AMD's CPUs. Only they have SSE4a.
_ONE_DNN = bool(_CPU.get("avx512_f") and _CPU.get("sse4a") and torch.backends.mkldnn.is_available())


class Linear(nn.Linear):
    def __init__(self, inputs: int, units: int, bias: bool = True, after_relu: bool = False) -> None:
        super().__init__(inputs, units, bias)
        self.after_relu = after_relu

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias, self.after_relu)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, after_relu: bool = False) -> Tensor:
    """[..., inputs] to [..., units]. In bf16, torch's dense products are the fastest."""
    large = weight.numel() >= _LARGE and min(weight.shape) >= COLUMNS
    if large and on_kernels(x) and not torch.is_autocast_enabled("cpu"):
        if x.ndim == 2:
            return _Skipping.apply(x, weight, bias, after_relu)
        return linear(x.reshape(-1, x.shape[-1]), weight, bias, after_relu).view(*x.shape[:-1], -1)
    if x.ndim == 2 and suits_mlp(x, [weight]) and len(x) * weight.numel() >= _WORTH_A_KERNEL:
        return mlp([x], [weight], [] if bias is None else [bias])
    return functional.linear(x, weight, bias)


class _Skipping(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, after_relu: bool) -> Tensor:
        """The method does not depend on the values, so that a row's score does not depend on its neighbours."""
        ctx.save_for_backward(x, weight)
        if _ONE_DNN or not after_relu:  # going forward, oneDNN is as fast without skipping
            return _dense_product(x, weight.T, bias)
        y = sparse_product(x, weight.T)
        return y if bias is None else y.add_(bias)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        product = sparse_product if g[:32].count_nonzero() < _DENSE * g[:32].numel() else _dense_product
        return product(g, weight), product(g.T, x), g.sum(0) if ctx.needs_input_grad[2] else None, None


def _dense_product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    if _ONE_DNN:
        return torch.ops.mkldnn._linear_pointwise.default(a, b.T, bias, "none", [], "")
    return functional.linear(a, b.T, bias)
