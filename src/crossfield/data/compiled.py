"""The kernels that data needs. Numba is slow to import, so only what calls one waits for it."""

from functools import cache
from types import ModuleType


@cache
def encoding() -> ModuleType:
    from crossfield.kernels import encoding

    return encoding


@cache
def history() -> ModuleType:
    from crossfield.kernels import history

    return history
