"""Which part each row belongs to: 0 for train, 1 for valid and 2 for test."""

import numpy as np
import polars as pl

from crossfield.data.reading import times
from crossfield.data.reading.cells import numbered
from crossfield.errors import require
from crossfield.schema import Array
from crossfield.settings.data import Data

# To hold whole moments, a part may shrink to this share of its size, or grow by this share of all rows.
_LEAST_SHARE, _MOST_EXTRA = 0.25, 0.29
LEARNED = -1  # in place of a part: a row that the model to be continued has trained on


def method(data: Data) -> str:
    return data.split.by or ("time" if data.time else "random")


def assign(
    data: Data,
    given: dict[str, int],
    time: Array | None,
    user: Array | None,
    originals: Array | None = None,
    learned: Array | None = None,
) -> Array:
    """Each row's part. The parts that are not given are cut from the first source.

    `given` holds the row count of each source, in order. A copy goes where its row in `originals` goes.
    `learned` marks the rows of the first source that are to be in no part.
    """
    rows = next(iter(given.values()))
    cut = {part: part not in given for part in ("valid", "test")}
    parts = np.zeros(rows, np.int8)
    if any(cut.values()):
        events = slice(rows) if originals is None else originals[:rows] == np.arange(rows, dtype=np.uint32)
        time, user = (None if values is None else values[events] for values in (time, user))
        parts[events] = _cut(data, len(parts[events]), cut, time, user)
        if learned is not None and not _suits_new_rows(parts[events], learned[events]):
            new = ~learned[events]
            time, user = (None if values is None else values[new] for values in (time, user))
            parts[np.arange(rows)[events][new]] = _cut(data, int(np.count_nonzero(new)), cut, time, user)
    if learned is not None:
        parts[learned] = LEARNED
    if originals is not None and any(cut.values()):
        parts = parts[originals[:rows]]
    later = [np.full(given[part], number, np.int8) for number, part in ((1, "valid"), (2, "test")) if part in given]
    return np.concatenate([parts, *later])


def _suits_new_rows(parts: Array, learned: Array) -> bool:
    """Whether the whole log's split can stay, which lets a continued model be compared with a retrained one."""
    train, *held_out = np.bincount(parts[~learned], minlength=3)
    return not parts[learned].any() and train >= max(held_out) / 2


def _cut(data: Data, rows: int, cut: dict[str, bool], time: Array | None, user: Array | None) -> Array:
    by, split = method(data), data.split
    valid, test = split.valid * cut["valid"], split.test * cut["test"]
    dated = split.valid_from is not None or split.test_from is not None
    require(not dated or by == "time", "Cut-off dates need data.time and data.split.by=time.")
    if by == "random":
        parts = _tail(rows, valid, test)
        np.random.default_rng(split.seed).shuffle(parts)
        return parts
    if by == "time":
        if time is None:  # a log is written in order
            require(not dated, "Cut-off dates need data.time.")
            return _tail(rows, valid, test)
        if split.test_from:
            in_test = _since(time, split.test_from, data)
        else:
            in_test = _latest(time, _count(rows, test), rows, split.seed)
        if split.valid_from:
            in_either = _since(time, split.valid_from, data)
        else:
            in_either = in_test.copy()
            in_either[~in_test] = _latest(time[~in_test], _count(rows, valid), rows, split.seed)
        return np.where(in_test & cut["test"], np.int8(2), (in_either & cut["valid"]).astype(np.int8))
    require(time is not None and user is not None, f"data.split.by={by} needs data.user and data.time.")
    size, from_end = pl.len().over("user"), pl.col("from_end")
    if by == "last_n":
        enough = size > split.n * sum(cut.values())  # everyone keeps a training row
        in_valid, in_test_part = (enough * split.n * cut[part] for part in ("valid", "test"))
    else:
        in_valid, in_test_part = ((size * share + 1e-9).floor() for share in (valid, test))
    part = pl.when(from_end < in_test_part).then(2).when(from_end < in_test_part + in_valid).then(1).otherwise(0)
    return _per_user(np.asarray(user), np.asarray(time), part)


def _per_user(user: Array, time: Array, part: pl.Expr, at_once: int = 4_000_000) -> Array:
    """Sorts a share of the users at a time, which bounds the memory."""
    parts = np.zeros(len(user), np.int8)
    shares = min(len(user) // at_once + 1, 255)
    share_of_row = np.remainder(user, shares, out=np.empty(len(user), np.uint8), casting="unsafe")
    for share in range(shares):
        rows = np.flatnonzero(share_of_row == share)
        frame = pl.DataFrame({"user": user[rows], "time": time[rows]})
        from_end = (pl.len() - pl.col("time").rank("ordinal")).over("user")  # ordinal ranks keep ties in file order
        parts[rows] = frame.with_columns(from_end=from_end).select(part).to_series().to_numpy()
    return parts


def _count(rows: int, share: float) -> int:
    return int(rows * share + 1e-9)


def _tail(rows: int, valid: float, test: float) -> Array:
    sizes = [_count(rows, valid), _count(rows, test)]
    return np.repeat(np.arange(3, dtype=np.int8), [rows - sum(sizes), *sizes])


def _latest(time: Array, count: int, rows: int, seed: int) -> Array:
    """Marks about the `count` latest times, cutting between moments unless that is far from `count`.

    A moment that has to be cut is cut at random, since a file may list its clicks first.
    """
    if count == 0 or count >= len(time):
        return np.full(len(time), count > 0)
    edge = np.partition(time, len(time) - count)[len(time) - count]
    latest, tied = time > edge, np.flatnonzero(time == edge)
    later = int(np.count_nonzero(latest))
    most = count + min(_MOST_EXTRA * rows, (len(time) - count) * 2 / 3)
    sizes = [size for size in (later + len(tied), later) if _LEAST_SHARE * count <= size < most]
    size = min(sizes, key=lambda size: abs(size - count), default=count)
    latest[np.random.default_rng(seed).choice(tied, size - later, replace=False)] = True
    return latest


def _since(time: Array, date: str, data: Data) -> Array:
    setting = numbered(pl.DataFrame({"cut-off": [date]}), "data.split, date", 1)
    return time >= times.read(setting, "cut-off", times.infer_spelling([setting], "cut-off", data.time_format))[0]
