"""The kernels that data needs. Numba is slow to import, so only what calls one waits for it."""

from functools import cache
from types import ModuleType


@cache
def checksums() -> ModuleType:
    from crossfield.kernels import checksums

    return checksums


@cache
def history() -> ModuleType:
    from crossfield.kernels import history

    return history
