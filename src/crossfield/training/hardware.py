"""What training does differently on different machines."""

import ctypes
import platform

import torch
from torch import nn

_WORTH_BF16 = 150_000  # dense weights; below this, converting costs more than the products save
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def uses_bf16(precision: str, model: nn.Module, on_cpu: bool) -> bool:
    """`auto` takes bf16 for large dense layers on a CPU that has instructions for it."""
    if precision != "auto":
        return precision == "bf16-mixed"
    has_instructions = any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))
    dense = sum(weights.numel() for weights in model.parameters() if weights.requires_grad)
    return on_cpu and has_instructions and dense >= _WORTH_BF16


def keep_freed_memory() -> None:
    """Otherwise glibc hands each step's temporaries back to the system, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
