"""When training uses reduced precision."""

import torch
from torch import nn

from crossfield.errors import SettingError

_WORTH_BF16 = 150_000  # dense weights; below this, converting costs more than the products save


def uses_bf16(precision: str, model: nn.Module, on_cpu: bool) -> bool:
    """`auto` takes bf16 for large dense layers on a CPU that has instructions for it."""
    if precision not in ("auto", "32", "32-true", "bf16-mixed"):
        raise SettingError("trainer.precision must be auto, 32 or bf16-mixed.")
    if precision != "auto":
        return precision == "bf16-mixed"
    has_instructions = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    dense = sum(weights.numel() for weights in model.parameters() if weights.requires_grad)
    return on_cpu and has_instructions and dense >= _WORTH_BF16
