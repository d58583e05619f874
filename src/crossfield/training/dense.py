"""The optimizer of a network's dense layers."""

from collections.abc import Callable

import torch
from torch import nn


class AdamW(torch.optim.Optimizer):
    """Torch's fused AdamW kernel without the checks around it, which take a tenth of a small network's step.

    Only matrices decay.
    """

    def __init__(self, weights: list[nn.Parameter], lr: float, weight_decay: float) -> None:
        groups = [
            {"params": [p for p in weights if p.ndim > 1], "weight_decay": weight_decay},
            {"params": [p for p in weights if p.ndim <= 1], "weight_decay": 0.0},
        ]
        super().__init__(groups, {"lr": lr, "fused": True})  # `fused` has saved counts loaded onto the device
        for p in weights:
            self.state[p] = {"step": p.new_zeros(()), "mean": torch.zeros_like(p), "square": torch.zeros_like(p)}

    def step(self, closure: Callable[[], object] | None = None) -> None:  # type: ignore[override]
        if closure:
            closure()
        for group in self.param_groups:
            if weights := [p for p in group["params"] if p.grad is not None]:
                steps, means, squares = zip(*(self.state[p].values() for p in weights), strict=True)
                torch._foreach_add_(steps, 1)
                with torch.no_grad():
                    torch._fused_adamw_(
                        weights,
                        [p.grad for p in weights],
                        means,
                        squares,
                        [],
                        steps,
                        lr=group["lr"],
                        beta1=0.9,
                        beta2=0.999,
                        weight_decay=group["weight_decay"],
                        eps=1e-8,
                        amsgrad=False,
                        maximize=False,
                    )
