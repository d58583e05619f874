"""What a saved model knows of its data, and how a data set of new rows adds to that."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from crossfield.data import catalogue
from crossfield.data.catalogue import Catalogue, Seen
from crossfield.data.features.encoder import Encoder
from crossfield.data.features.formulas import derive
from crossfield.data.features.infer import Choices
from crossfield.data.features.vocabulary import fit_fields
from crossfield.data.reading.lookup import Lookup
from crossfield.data.reading.table import require_columns
from crossfield.data.staging import Staged
from crossfield.data.trained import TrainedRows
from crossfield.errors import require
from crossfield.schema import FALLBACK, Array, Layout
from crossfield.settings.data import Data, FieldChoice

_ROLES = ("label", "positive", "rating", "liked", "user", "item", "time")
_ROWS_FOR_A_VALUE = 20  # a guess, where nothing says how many rows a model learned from
_HARMLESS_SHARE = 0.01
_ADVICE = "Use its data settings, or train without fit.start."


@dataclass(eq=False)
class Origin:
    digest: str  # of the model
    encoder: Encoder
    catalogue: Catalogue | None
    trained: TrainedRows | None
    ratings: list[float] | None  # the lowest and the highest
    all_fields: bool  # false if it was saved with just the fields that it reads

    @property
    def time_format(self) -> str | None:
        return self.encoder.time_format

    @cached_property
    def rows(self) -> int:
        """How many it learned from."""
        if self.trained:
            return self.trained.rows
        return len(self.catalogue.seen.items) if self.catalogue else _ROWS_FOR_A_VALUE * max(self.encoder.layout.sizes)

    def counts(self, layout: Layout) -> Array:
        """How often those rows used each id of a layout that has grown from this one."""
        own = self.encoder.layout
        known = self.trained.counts if self.trained and self.trained.counts is not None else self._guessed_counts()
        counts = np.zeros(layout.offsets[-1], np.int64)
        for old, new, size in zip(own.offsets, layout.offsets, own.sizes, strict=False):
            counts[new : new + size] = known[old : old + size]
        return counts

    def _guessed_counts(self) -> Array:
        """Format 1 has none. Who saw what gives the users' and the items'; other fields are taken to be even."""
        layout = self.encoder.layout
        counts = np.repeat([self.rows // max(size - 1, 1) for size in layout.sizes], layout.sizes)
        counts[np.array(layout.offsets[:-1]) + FALLBACK] = 0
        if self.catalogue:
            sides = self.catalogue.users, self.catalogue.items
            uses = np.diff(self.catalogue.seen.starts), np.bincount(self.catalogue.seen.items, None, sides[1].height)
            for n, (side, used) in enumerate(zip(sides, uses, strict=True)):
                codes = self.encoder.codes(side.to_series(), self.encoder.fields[n])
                counts[layout.offsets[n] : layout.offsets[n + 1]] = np.bincount(codes, used, layout.sizes[n])
        return counts

    def require_settings(self, data: Data) -> None:
        for role in _ROLES:
            then, now = (_as_override(getattr(roles, role)) for roles in (self.encoder.roles, data))
            require(then == now, f"fit.start has data.{role}={then}, not {now}. {_ADVICE}")
        if not self.all_fields:
            return
        if history := self.encoder.history:
            require(data.history, f"fit.start reads history, which data.history turns off. {_ADVICE}")
            delay = history.delay / 1e6
            same = not history.follows_time or (data.history and data.history.delay == delay)
            require(same, f"fit.start has data.history.delay={delay:g}. {_ADVICE}")
        calendar = sorted(field.calendar for field in self.encoder.fields if field.calendar)
        require(calendar == sorted(data.calendar), f"fit.start has data.calendar=[{','.join(calendar)}]. {_ADVICE}")
        for formula in self.encoder.formulas:
            same = data.derive.get(formula.name) == formula.definition
            require(same, f"fit.start has data.derive.{formula.name}={formula.definition!r}. {_ADVICE}")
        kinds = {(field.name, field.kind) for field in self.encoder.fields}
        for name, choice in data.fields.items():
            require((name, choice.kind) in kinds, f"fit.start has no {choice.kind} field '{name}'. {_ADVICE}")

    def learned(self, chunks: Iterable[pl.DataFrame], time: Array | None, given: Mapping[str, int]) -> Array:
        """Marks the rows of the first source that the model has trained on. The other sources may have none."""
        identities = []
        for text in chunks:
            require_columns(text, dict.fromkeys(self.encoder.columns, "a field of fit.start"))
            rows = derive(text, self.encoder.formulas)
            identities.append(self.trained.identify(rows, self.encoder) if self.trained else np.zeros(rows.height))
        cuts = np.cumsum(list(given.values()))[:-1]
        found = np.split(np.concatenate(identities), cuts)
        if self.trained is None:
            return np.zeros(len(found[0]), bool)
        times = [None] * len(found) if time is None else np.split(time, cuts)
        for part, ids, own_time in list(zip(given, found, times, strict=True))[1:]:
            share = self.trained.learned_share(ids, own_time)
            require(
                share <= _HARMLESS_SHARE,
                f"fit.start has trained on about {share:.0%} of the rows of data.{part}, which would flatter it. "
                f"Give later rows, or set data.{part}=null to cut them from the new ones.",
            )
        learned = self.trained.learned(found[0], times[0])
        require(not learned.all(), "fit.start has trained on all of these rows already. Add new ones.")
        return learned

    def grown_encoder(
        self, staged: Staged, sample: pl.DataFrame, data: Data, sides: dict[str, pl.DataFrame]
    ) -> Encoder:
        """The same fields and buckets, with the training rows' new values at the end of each vocabulary."""
        old = self.encoder
        listed = [field for field in old.fields if field.kind != "numeric" and not field.hashed]
        choices: Choices = {}
        for field in listed:
            if not field.calendar:
                own = data.fields.get(field.name)
                min_count = (own and own.min_count) or data.min_count
                choices[field.name] = [FieldChoice(kind=field.kind, separator=field.separator, min_count=min_count)]
        _, found = fit_fields(staged.part("train"), staged.train_events, sample, choices, data)
        vocabularies = {name: _extended(values, found[name]) for name, values in old.vocabularies.items()}
        fields = [replace(f, size=len(vocabularies[f.name]) + 1) if f in listed else f for f in old.fields]
        grown = {role: _updated(side, sides[role]) if role in sides else side for role, side in old.sides.items()}
        formulas = [formula.reading(data.decimal, data.time, staged.time_format) for formula in old.formulas]
        spelling = data.format, data.decimal, staged.time_format, old.canonical_hashes
        return Encoder(data.roles, fields, vocabularies, grown, *spelling, old.history, formulas)

    def users_and_items(self, staged: Staged, timed: bool) -> dict[str, pl.DataFrame] | None:
        """The catalogue's, in their places, as the training rows last describe them; then those that are new."""
        if self.catalogue is None:
            return None
        known = {"user": self.catalogue.users, "item": self.catalogue.items}
        for role, old in known.items():
            columns = [name for name in old.columns if name in staged.schema]
            known[role] = _updated(old, catalogue.latest_rows(staged.part("train"), columns, timed))
        return known

    def with_seen(self, seen: Seen) -> Seen:
        return self.catalogue.seen.merged(seen) if self.catalogue else seen

    def with_trained(self, trained: TrainedRows, layout: Layout) -> TrainedRows:
        both = self.trained.merged(trained) if self.trained else replace(trained, rows=self.rows + trained.rows)
        return replace(both, counts=self.counts(layout) + trained.counts)

    def with_ratings(self, limits: list[float]) -> list[float]:
        """One day may lack the ends of the scale."""
        both = [*limits, *(self.ratings or [])]
        return [min(both), max(both)]


def _as_override(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(sorted(value))}]"
    return "null" if value is None else str(value)


def _extended(values: pl.Series, found: pl.Series) -> pl.Series:
    return pl.concat([values, found.filter(Lookup(values)(found) < 0)])


def _updated(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Tables whose first column is the key. A row of `new` takes the place of its key's, or else goes last."""
    key, places = old.columns[0], Lookup(old.to_series().fill_null(""))(new.to_series())
    brought = [name for name in old.columns[1:] if name in new.columns]
    stacked = pl.concat([old, new.select(key, *brought)], how="diagonal_relaxed")
    first = np.append(np.arange(old.height), old.height + np.flatnonzero(places < 0))
    latest = first.copy()
    latest[places[places >= 0]] = old.height + np.flatnonzero(places >= 0)
    return stacked[first].with_columns(stacked[name].gather(latest) for name in brought)
