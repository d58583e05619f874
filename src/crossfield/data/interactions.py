"""Each user's events in time order: what ranking models learn from, and what they are asked with."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from crossfield.kernels.interactions import grouped, totals_at_last
from crossfield.schema import Array, spans

_COUNT_POWER = 0.2  # thirty times the plays count twice as much
_FAINT = 0.02  # weaker events cost time and change nothing
_ODD = np.uint64(0x9E3779B97F4A7C15)  # spreads whole numbers over all 64 bits
_RECENT_SHARE = 0.05  # of all events: with every so many later ones, an event counts half in recent popularity
_COLUMNS = ("users", "items", "times", "strengths")


@dataclass(frozen=True)
class Strength:
    """How much an event says that its user wants its item. A positive row of the usual weight says 1."""

    unliked: float = 0.0  # of a row with the label 0
    mean_weight: float = 1.0  # of the training rows

    def __call__(self, rows: int, label: Array | None, weight: Array | None) -> Array:
        """`weight` is in units of the mean."""
        strengths = np.ones(rows, np.float32) if label is None else np.where(label == 1, 1, np.float32(self.unliked))
        if weight is not None:
            strengths *= weight**_COUNT_POWER
        return strengths


@dataclass(frozen=True)
class Interactions:
    """User u has the events from `starts[u]` to `starts[u + 1]`. Users and items are a catalogue's codes."""

    starts: Array
    items: Array
    times: Array  # all 0 in a log that has none
    strengths: Array
    catalogue: int  # how many items there are

    @classmethod
    def of(cls, user: Array, item: Array, time: Array | None, strength: Array, users: int, items: int) -> Self:
        """From rows in any order. Those with an unknown user or item, which is -1, are left out."""
        rows = np.flatnonzero((user >= 0) & (item >= 0) & (strength >= _FAINT))
        if time is not None:
            rows = rows[time[rows].argsort(kind="stable")]
        starts = _starts(np.bincount(user[rows], minlength=users))
        rows = rows[grouped(user[rows].astype(np.int32), starts)]
        times = np.zeros(len(rows), np.int64) if time is None else time[rows]
        return cls(starts, item[rows].astype(np.int32), times, strength[rows].astype(np.float32), items)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, users: Array) -> Self:
        """These users alone. A user of -1 has no events."""
        counts = np.where(users >= 0, self.starts[users + 1] - self.starts[users], 0)
        return self._taken(_starts(counts), spans(self.starts[users], counts))

    @property
    def counts(self) -> Array:
        return np.diff(self.starts)

    @property
    def users(self) -> Array:
        """Each event's user."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.counts)

    @cached_property
    def timed(self) -> bool:
        return bool(self.times.any())

    def where(self, kept: Array) -> Self:
        events = np.flatnonzero(kept)
        return self._taken(np.searchsorted(events, self.starts), events)

    def latest(self, count: int) -> Self:
        return self.where(np.repeat(self.starts[1:], self.counts) - np.arange(len(self.items)) <= count)

    def distinct(self) -> Self:
        """With each of a user's items once, at its last event. Events add up as the plays within one row do."""
        totals = totals_at_last(self.starts, self.items, self.strengths ** (1 / _COUNT_POWER), self.catalogue)
        return replace(self, strengths=totals**_COUNT_POWER).where(totals > 0)

    def _taken(self, starts: Array, events: Array) -> Self:
        return type(self)(starts, self.items[events], self.times[events], self.strengths[events], self.catalogue)

    def extended(self, later: "Interactions", repeats: bool) -> "Interactions":
        """With the new events of `later`, which numbers users and items alike and may have more users.

        Where users come back and there are no times, nothing tells a known event from a new one, so all count as new.
        """
        new = later if repeats and not self.timed else later.where(~self.holds(later))
        active, everyone = np.flatnonzero(new.counts), np.arange(len(new))
        pieces = self[np.where(active < len(self), active, -1)], new[active]
        user, item, time, strength = (np.concatenate([getattr(p, name) for p in pieces]) for name in _COLUMNS)
        merged = self.of(user, item, time, strength, len(active), self.catalogue)
        # Only these users are sorted again. They follow the others, and then take their places.
        both = (np.concatenate([getattr(p, name) for p in (self, merged)]) for name in _COLUMNS[1:])
        everyone[len(self) :], everyone[active] = -1, len(self) + np.arange(len(active))
        starts = np.append(self.starts, len(self.items) + merged.starts[1:])
        return Interactions(starts, next(both), next(both), next(both), self.catalogue)[everyone]

    def holds(self, other: "Interactions") -> Array:
        """Marks the events of `other` that are here too, with the same user, item and time."""
        active = np.flatnonzero(other.counts[: len(self)])
        own = self[active]
        return np.isin(other._hashes(other.users), own._hashes(active[own.users]))

    def _hashes(self, users: Array) -> Array:
        pairs = (users.astype(np.int64) * self.catalogue + self.items).view(np.uint64)
        return pairs * _ODD + self.times.view(np.uint64)

    @cached_property
    def popularity(self) -> Array:
        """Each item's summed strength, as a share of the greatest."""
        return self._shares(self.strengths)

    @cached_property
    def recent_popularity(self) -> Array:
        """The same, with events that fade with their age."""
        if not self.timed:
            return self.popularity
        some = np.sort(self.times[:: len(self.times) // 2000 + 1])
        later = 1 - np.searchsorted(some, self.times, "right") / len(some)
        return self._shares(self.strengths * np.exp2(-later / _RECENT_SHARE))

    def _shares(self, values: Array) -> Array:
        totals = np.bincount(self.items, values, self.catalogue)
        return (totals / max(totals.max(), 1e-30)).astype(np.float32)

    def save(self, path: Path) -> None:
        times = self.times if self.timed else self.times[:0]
        np.savez(path, starts=self.starts, items=self.items, times=times, strengths=self.strengths)

    @classmethod
    def load(cls, path: Path, catalogue: int) -> Self:
        with np.load(path) as saved:
            items, times = saved["items"], saved["times"]
            times = times if len(times) else np.zeros(len(items), np.int64)
            return cls(saved["starts"], items, times, saved["strengths"], catalogue)


def _starts(counts: Array) -> Array:
    return np.append(0, counts.cumsum())
