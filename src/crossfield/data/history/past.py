"""Features of the events that came strictly before a row."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from crossfield.data import compiled
from crossfield.data.hashing import combined, uniform
from crossfield.data.history.feature import AFTER_ALL, Answers, Column, Events, Feature, Key, Queries, find
from crossfield.data.parallel import for_each
from crossfield.schema import Array

_PRIOR, _RECENT_PRIOR = 5.0, 1.0  # a mean is shrunk as if it had this many more events, all as expected
_MOST_STALE = 0.25  # of a user's events, or of the time so far


class Timeline:
    """One key's events, grouped by its value."""

    def __init__(self, column: Column, moment: Array) -> None:
        self.kernels, self.values = compiled.history(), column.values
        self.starts, self.order = self.kernels.group_by_code(column.codes, len(column.values))
        self.moment = moment[self.order]
        self.kinds = self.means = np.empty(0)  # as `kernels.features` takes them

    def running_mean(self, values: Array, half_life: float | None = None) -> Array:
        """Of values in grouped order. A half-life is in moments of the group's own."""
        means = np.empty(len(values), np.float32)
        keep, prior = (0.5 ** (1 / half_life), _RECENT_PRIOR) if half_life else (1.0, _PRIOR)
        self.kernels.running_means(self.starts, self.moment, values, keep, prior, means)
        return means

    def before(self, codes: Array, cutoff: Array) -> tuple[Array, Array]:
        """How many events of each code precede its cut-off moment, and where they end."""
        return self.kernels.before(self.starts, self.moment, codes, cutoff)

    def earlier_means(self, values: Array, half_life: float | None = None) -> Array:
        """For its own events, the mean over those of earlier moments."""
        means = self.running_mean(values.take(self.order), half_life)
        return self.kernels.at_earlier_moment(self.starts, self.moment, means, self.order)


@dataclass(eq=False)
class Past(Feature):
    """An event's *excess* is its outcome less the mean of all outcomes so far. A key's `rate` is its mean excess.

    An event's *surprise* is its excess less the earlier rates of its user and its item, leaving out the key's own.
    """

    keys: list[Key]
    features: list[list[str]]  # for each key: count, rate, surprise, recent_HALF_LIFE or gap
    user: int | None  # positions among the keys
    item: int | None
    delay: int
    recent_items: int
    stale: float  # the share of training rows that are replayed with old history
    events: Events
    follows_time = True

    @cached_property
    def _index(self) -> "_Index":
        return _Index(self)

    def look_up(self, queries: Queries) -> Answers:
        return self._look_up(queries, self._cutoff(queries.time))

    def _cutoff(self, time: Array) -> Array:
        """The first moment that a row may not see."""
        return self._index.times.searchsorted(time - self.delay).astype(np.int32)

    def _look_up(self, queries: Queries, cutoff: Array) -> Answers:
        index, rows = self._index, len(cutoff)
        numbers, time = np.empty((index.firsts[-1], rows), np.float32), queries.time.copy()  # one type for the kernel

        def fill(key: int) -> None:
            line, out = index.lines[key], numbers[index.firsts[key] : index.firsts[key + 1]]
            counts, ends = line.before(find(line.values, queries.hashes[key]), cutoff)
            line.kernels.features(line.kinds, counts, ends, line.means, line.moment, index.times, time, out)

        for_each(fill, range(len(self.keys)), rows)
        recent = np.empty((rows, 0), np.int32)
        if index.liked and self.user is not None:
            counts, ends = index.liked.before(find(index.liked.values, queries.hashes[self.user]), cutoff)
            recent = index.liked.kernels.latest(index.liked_items, ends, counts, self.recent_items)
        return Answers(numbers, recent)

    def replay(self, queries: Queries, draws: Array) -> Answers:
        """Some rows miss their latest events, and half of those their time, as they will where no history is given."""
        index, cutoff = self._index, self._cutoff(queries.time)
        lot, missed = uniform(2 * draws), _MOST_STALE * uniform(2 * draws + 1)
        older = (cutoff * (1 - missed)).astype(np.int32)
        if self.user is not None:
            line = index.lines[self.user]
            counts, ends = line.before(find(line.values, queries.hashes[self.user]), cutoff)
            first_missed = (ends - np.ceil(missed * counts).astype(np.int32)).clip(max=len(line.moment) - 1)
            older = np.where(counts > 0, line.moment[first_missed], older)
        timeless = replace(queries, time=np.where(lot < self.stale / 2, AFTER_ALL, queries.time))
        return self._look_up(timeless, np.where(lot < self.stale, np.minimum(older, cutoff), cutoff))

    def with_events(self, events: Events) -> Self:
        """An event with the time and the keys of a known one replaces it, so a whole log may be given."""
        known, given = _identities(self.events), np.sort(_identities(events))
        order = known.argsort(kind="stable")
        ordered, replaced = known[order], np.empty(len(known), bool)
        repeat = np.arange(len(known)) - np.searchsorted(ordered, ordered)
        replaced[order] = repeat < np.searchsorted(given, ordered, "right") - np.searchsorted(given, ordered)
        if self.user is None:  # different events of one moment then look alike, so only a whole moment is a repeat
            replaced &= ~np.isin(self.events.time, self.events.time[~replaced])
        return replace(self, events=Events.concatenate([self.events[~replaced], events]))

    def save(self, folder: Path) -> None:
        events = self.events
        columns = {"time": events.time, "outcome": events.outcome, "liked_item": events.liked_item}
        columns |= {f"key{n}": column.codes for n, column in enumerate(events.columns)}
        pl.DataFrame(columns).write_parquet(folder / "history.parquet", compression="lz4")
        np.savez(folder / "history_keys.npz", *(column.values for column in events.columns))

    @staticmethod
    def load_events(folder: Path) -> Events:
        rows = pl.read_parquet(folder / "history.parquet", glob=False)
        with np.load(folder / "history_keys.npz") as saved:
            columns = [Column(saved[f"arr_{n}"], rows[f"key{n}"].to_numpy()) for n in range(len(saved))]
        return Events(columns, *(rows[name].to_numpy() for name in ("time", "outcome", "liked_item")))


class _Index:
    """Each key's state after each event, so that a look-up is a binary search."""

    def __init__(self, past: Past) -> None:
        events = past.events
        self.firsts = [0, *accumulate(map(len, past.features))]  # of each key, among the numbers
        self.times, moment = np.unique(events.time, return_inverse=True)
        # Within a moment, the order is by item, so that it does not depend on the order of the files.
        order = ((moment << 32) + events.liked_item).argsort().astype(np.int32)
        moment, outcome = moment.astype(np.int32)[order], events.outcome[order]
        mean_so_far = np.bincount(moment, outcome).cumsum() / np.bincount(moment).cumsum()
        excess = (outcome - mean_so_far[moment]).astype(np.float32)

        def in_order(key: int) -> Column:
            return Column(events.columns[key].values, events.columns[key].codes[order])

        def fill(key: int) -> None:
            line, surprise = self.lines[key], excess - sum(rate for other, rate in rates.items() if other != key)
            others, names = {"count": line.kernels.COUNT, "gap": line.kernels.GAP}, past.features[key]
            means = [name for name in names if name not in others]
            line.kinds = np.array([others.get(name) or means.index(name) for name in names], np.int64)
            surprise = surprise.take(line.order)
            line.means = np.empty((len(excess), len(means)), np.float32)
            for column, name in enumerate(means):
                half_life = float(name.partition("_")[2] or 0)
                values = excess.take(line.order) if name == "rate" else surprise
                line.means[:, column] = line.running_mean(values, half_life)
            del line.order

        keys, main = range(len(past.keys)), [key for key in (past.user, past.item) if key is not None]
        del outcome, mean_so_far
        # One key at a time, since each takes several arrays as long as the events while it is built.
        self.lines = {key: Timeline(in_order(key), moment) for key in main}
        rates = {key: self.lines[key].earlier_means(excess) for key in main}
        for key in keys:
            self.lines[key] = self.lines.get(key) or Timeline(in_order(key), moment)
            fill(key)

        self.liked: Timeline | None = None
        if past.recent_items and past.user is not None:
            liked = np.flatnonzero(events.liked_item[order] >= 0)
            self.liked = Timeline(in_order(past.user)[liked], moment[liked])
            self.liked_items = events.liked_item[order[liked[self.liked.order]]]


def _identities(events: Events) -> Array:
    return combined([events.time, *(column.hashes for column in events.columns)])
