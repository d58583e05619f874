"""Polars and Arrow release the GIL, so plain threads let the steps on a chunk overlap."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

T = TypeVar("T")
R = TypeVar("R")
_WORTH_THREADS = 4096  # rows


def read_ahead(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Reads the next frame while the caller works on this one."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, frames, None)
        while (rows := coming.result()) is not None:
            coming = reader.submit(next, frames, None)
            yield rows


def for_each(work: Callable[[T], R], tasks: Iterable[T], rows: int) -> list[R]:
    if rows < _WORTH_THREADS:
        return list(map(work, tasks))
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        return list(pool.map(work, tasks))
