"""What the layers that have CPU kernels share."""

import torch
from torch import Tensor

from crossfield.schema import Array

_MOST_DIM = 100  # the longest tuple that Numba passes into a parallel loop


def on_kernels(x: Tensor) -> bool:
    """A GPU, and a graph that is being exported, take tensor operations instead."""
    return x.is_cpu and not torch.compiler.is_exporting()


def fields_on_kernels(f: Tensor) -> bool:
    return on_kernels(f) and f.dtype == torch.float32 and f.shape[2] <= _MOST_DIM


def array(x: Tensor) -> Array:
    return x.float().contiguous().numpy(force=True)


def width(f: Tensor) -> tuple[int, ...]:
    """A tuple's length is part of its type, so this makes M a constant of the kernel."""
    return (0,) * f.shape[2]


def shares(rows: int) -> int:
    """How many parts of a batch have their gradients summed apart. It does not depend on the threads."""
    return min(-(-rows // 256), 16)
