"""Torch's thread count governs all of training, so a launcher that limits it limits everything."""

import ctypes
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from importlib import metadata
from typing import TypeVar

import numba
import torch

T = TypeVar("T")
R = TypeVar("R")
# With neither TBB nor OpenMP, as on macOS, Numba aborts if two threads start parallel kernels at once.
parallel_kernels = threading.Lock()
_WORTH_THREADS = 1 << 18  # floats

# Numba prefers TBB, but looks for it only where pip does not put it. Under TBB a kernel never waits for a thread that
# is asleep or displaced, as it must under OpenMP.
with suppress(metadata.PackageNotFoundError, OSError):
    for _file in metadata.files("tbb") or ():
        if _file.name == "libtbb.so.12":
            ctypes.CDLL(str(_file.locate()))


class _Counts(threading.local):
    """Numba keeps a count for each calling thread."""

    numba: int | None = None
    set_aside: int | None = None  # torch's, while its own operations are held to one thread


_counts = _Counts()


def thread_count() -> int:
    return _counts.set_aside or torch.get_num_threads()


def match_torch_threads() -> None:
    if _counts.numba != (threads := thread_count()):
        own = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        torch.set_num_threads(own)  # a Numba pool that starts on OpenMP resets the count that the two share
        _counts.numba = threads


@contextmanager
def tensors_on_one_thread() -> Iterator[None]:
    """For tensor operations that are over before a sleeping thread would have woken. Kernels keep their threads."""
    threads, outer = torch.get_num_threads(), _counts.set_aside
    _counts.set_aside = outer or threads
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        _counts.set_aside = outer


def worth_threads(floats: int) -> bool:
    """For a kernel that makes one light pass over so many. The threads are then ready for it."""
    match_torch_threads()
    return floats >= _WORTH_THREADS


def in_threads(work: Callable[[T], R], tasks: Iterable[T]) -> list[R]:
    """For kernels that release the GIL."""
    threads, tasks = thread_count(), list(tasks)
    return list(_pool(threads).map(work, tasks) if min(threads, len(tasks)) > 1 else map(work, tasks))


def in_turns(work: Callable[[T], R], tasks: Iterable[T], touches: Callable[[T], Iterable[Hashable]]) -> list[R]:
    """As if one after another: a task waits for just those before it that touch the same thing."""
    latest: dict[Hashable, threading.Event] = {}
    turns = []
    for task in tasks:
        done, things = threading.Event(), list(touches(task))
        turns.append((task, [latest[thing] for thing in things if thing in latest], done))
        latest |= dict.fromkeys(things, done)

    def take(turn: tuple[T, list[threading.Event], threading.Event]) -> R:
        task, earlier, done = turn
        try:
            for event in earlier:
                event.wait()
            return work(task)
        finally:
            done.set()

    return in_threads(take, turns)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)
