"""Tells copies of one event, as in a log that was exported twice, from rows that repeat by chance."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from crossfield.errors import require
from crossfield.schema import Array

Hashes = Callable[[Sequence[str]], Iterator[Array]]  # `row_hashes` of these columns, a chunk at a time

_BEYOND_CHANCE = 10  # times the repeats that chance explains
_ROWS_COMPARED = 1_000_000
_EVIDENCE = 50  # rows
_MOST_EXPORTS = 12
_HARMLESS_SHARE = 0.01  # of a held-out part


def row_hashes(rows: pl.DataFrame, columns: Iterable[str]) -> Array:
    """Each row's hash: the sum of its cells', so that a column can be taken out again. A missing cell adds nothing."""
    total = np.zeros(rows.height, np.uint64)
    for name in columns:
        if name in rows.columns:
            cells = rows[name]
            hashes = cells.hash(zlib.crc32(name.encode())).to_numpy()
            total += hashes * cells.is_not_null().to_numpy() if cells.has_nulls() else hashes
    return total


def find_originals(
    whole: Array, columns: Sequence[Sequence[str]], hashes: Hashes, recurring: bool = False
) -> Array | None:
    """For each row, the position of the first row of its event. None if no row is a copy.

    `whole` holds each row's hash over all `columns`, which come in groups that vary together. Where events are
    `recurring`, as plays with no time are, only a log that is there whole more than once has copies.
    """
    sizes = _run_lengths(np.sort(whole))
    if len(sizes) == len(whole):
        return None
    exports = _exports(sizes)
    # No log is exported so often: where the usual row recurs that much, there are just few kinds of row.
    few_kinds = recurring or 2 * np.count_nonzero(sizes > _MOST_EXPORTS) > len(sizes)
    del sizes
    if not few_kinds and not any(_chance_explains(whole, hashes(group)) for group in columns):
        return _originals(whole, len(whole))
    return _originals(whole, exports) if exports > 1 else None


def _run_lengths(ordered: Array) -> Array:
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]])).astype(np.uint32)
    return np.diff(edges)


def _exports(sizes: Array) -> int:
    """How often the whole log is there: a number that divides the count of nearly every distinct row."""
    if len(sizes) < _EVIDENCE:
        return 1
    some = sizes[:: len(sizes) // _ROWS_COMPARED + 1]
    return next(times for times in range(_MOST_EXPORTS, 0, -1) if np.mean(some % times == 0) >= 0.9)


def _chance_explains(whole: Array, column: Iterator[Array]) -> bool:
    """Whether rows that agree in all else also differ in this column about as often as any two rows do.

    Chance makes near repeats along with exact ones. Copying makes exact ones alone.
    """
    step = np.uint64(len(whole) // _ROWS_COMPARED + 1)
    pieces, cells, start = [], [], 0
    for own in column:
        rest = whole[start : start + len(own)] - own
        kept = rest % step == 0  # rows that agree in all else are kept or left together
        pieces.append(pl.DataFrame({"rest": rest[kept], "own": own[kept]}))
        cells.append(own[:: int(step)].copy())
        start += len(own)
    counts = _run_lengths(np.sort(np.concatenate(cells))).astype(float)
    agreement = counts @ (counts - 1) / max(counts.sum() * (counts.sum() - 1), 1)
    groups = pl.concat(pieces).filter(pl.col("rest").is_duplicated()).group_by("rest", "own").len()
    same, alike = groups.select("len", alike=pl.col("len").sum().over("rest")).to_numpy().astype(float).T
    # Each row weighs the same, or one much repeated row would decide for all.
    exact, near = same @ ((same - 1) / alike), same @ ((alike - same) / alike)
    return bool(near > 0 and _BEYOND_CHANCE * near * agreement >= exact * (1 - agreement))


def _originals(whole: Array, copies: int) -> Array:
    """Takes equal rows in source order, up to `copies` of them to an event."""
    order = np.argsort(whole, kind="stable").astype(np.uint32)
    sizes = _run_lengths(whole[order])
    position = np.arange(len(whole), dtype=np.uint32)
    within = position - np.repeat(sizes.cumsum(dtype=np.uint32) - sizes, sizes)
    within %= copies
    position -= within
    originals = np.empty(len(whole), np.uint32)
    originals[order] = order[position]
    return originals


def require_apart(given: dict[str, int], whole: Array, originals: Array | None) -> None:
    """Stops if a given held-out part repeats enough rows of the parts before it to flatter a model."""
    start = 0
    for part, rows in given.items():
        if start:
            copied = 0 if originals is None else int(np.count_nonzero(originals[start : start + rows] < start))
            copied = copied or _unlikely_repeats(whole[:start], whole[start : start + rows])
            earlier = " or ".join(f"data.{name}" for name in list(given)[: list(given).index(part)])
            require(
                copied <= _HARMLESS_SHARE * rows,
                f"{copied:,} of the {rows:,} rows of data.{part} are copies of rows of {earlier}, which would flatter "
                "every model. Remove them, or give all the rows as data.path, whose split keeps copies together.",
            )
        start += rows


def _unlikely_repeats(earlier: Array, later: Array) -> int:
    """How many later rows repeat an earlier one, if new rows are far rarer than among the earlier ones; else 0."""
    ordered = np.sort(earlier)
    expected_new = np.count_nonzero(_run_lengths(ordered) == 1) / len(earlier) * len(later)
    repeats = int(np.count_nonzero(ordered[np.searchsorted(ordered, later).clip(max=len(earlier) - 1)] == later))
    return repeats if expected_new >= max(_EVIDENCE, len(later) / 5) and len(later) - repeats < expected_new / 2 else 0
