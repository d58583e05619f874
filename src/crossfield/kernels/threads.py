"""Torch's thread count governs all of training, so a launcher that limits it limits everything."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import numba
import torch

T = TypeVar("T")
R = TypeVar("R")
# Without OpenMP, as on macOS, Numba aborts if two threads start parallel kernels at once.
parallel_kernels = threading.Lock()
_matched = threading.local()  # Numba keeps a count for each calling thread
_WORTH_THREADS = 1 << 18


def match_torch_threads() -> None:
    threads = torch.get_num_threads()
    if getattr(_matched, "threads", None) != threads:
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
        torch.set_num_threads(threads)  # starting Numba's pool resets the OpenMP count that the two share
        _matched.threads = threads


@contextmanager
def on_one_thread() -> Iterator[None]:
    """For work that is over before a sleeping thread would have woken."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def run_parallel(kernel: Callable[..., None], floats: int, *arguments: object) -> None:
    """Calls a kernel that makes one light pass over so many floats. For few, waking a thread takes longer than that."""
    match_torch_threads()
    if floats >= _WORTH_THREADS:
        return kernel(*arguments)
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        kernel(*arguments)
    finally:
        numba.set_num_threads(threads)


def in_threads(work: Callable[[T], R], tasks: Iterable[T]) -> list[R]:
    """For kernels that release the GIL."""
    threads, tasks = torch.get_num_threads(), list(tasks)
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
