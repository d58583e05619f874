"""The users and items of the training rows, and who has seen what: all that ranking needs beside a model."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from crossfield.data.features.encoder import Encoder
from crossfield.data.interactions import Interactions, Strength
from crossfield.data.reading.lookup import Lookup, kept_lookup
from crossfield.data.reading.times import TIME
from crossfield.schema import Array, spans
from crossfield.system.files import read_json, write_json


@dataclass(frozen=True)
class Seen:
    """User u has seen the items `items[starts[u] : starts[u + 1]]`."""

    starts: Array
    items: Array

    @classmethod
    def from_pairs(cls, user: Array, item: Array, users: int) -> Self:
        known = (user >= 0) & (item >= 0)
        pairs = user[known].astype(np.int64)
        pairs <<= 32
        pairs |= item[known]
        pairs.sort()
        return cls(np.searchsorted(pairs, np.arange(users + 1) << 32), pairs.astype(np.int32))

    def pairs(self, users: Array) -> tuple[Array, Array]:
        """The items that these users have seen, each with its user's position in `users`. A user of -1 has none."""
        first = self.starts[users]
        counts = np.where(users >= 0, self.starts[users + 1] - first, 0)
        return np.repeat(np.arange(len(users), dtype=np.int32), counts), self.items[spans(first, counts)]

    def merged(self, other: "Seen") -> "Seen":
        """`other` numbers the users and items alike, and may have more of them."""
        pairs = (seen.pairs(np.arange(len(seen.starts) - 1)) for seen in (self, other))
        user, item = map(np.concatenate, zip(*pairs, strict=True))
        return Seen.from_pairs(user, item, len(other.starts) - 1)


@dataclass(eq=False)
class Catalogue:
    users: pl.DataFrame  # the user, then every column that is not an item's, as on the user's latest row
    items: pl.DataFrame  # the item, then the columns that describe it
    seen: Seen
    pair_columns: Sequence[str] = ()  # those of `users` that depend on the item too, so that no latest row will do
    repeats: bool = False  # whether users come back to items, so that seen ones are offered too
    strength: Strength = field(default_factory=Strength)
    interactions: Interactions | None = None  # only a ranking model keeps them

    @cached_property
    def find_users(self) -> Lookup:
        return kept_lookup(self.users)

    @cached_property
    def find_items(self) -> Lookup:
        return kept_lookup(self.items)

    def with_rows(self, rows: pl.DataFrame) -> "Catalogue":
        """A copy with these `user` and `item` ids, and any `time`, `label` and `weight`. New users go last."""
        user = rows["user"].fill_null("").alias(self.users.columns[0])
        added = user.filter(self.find_users(user) < 0).unique(maintain_order=True).to_frame()
        grown = replace(self, users=pl.concat([self.users, added], how="diagonal"))
        rows = rows.with_columns(pl.selectors.by_name("weight", require_all=False) / self.strength.mean_weight)
        rows = rows.with_columns(user=grown.find_users(user), item=self.find_items(rows["item"]))
        grown.seen = self.seen.merged(
            Seen.from_pairs(rows["user"].to_numpy(), rows["item"].to_numpy(), grown.users.height)
        )
        if self.interactions is not None:
            grown.interactions = self.interactions.extended(grown.interactions_of(rows), self.repeats)
        return grown

    def interactions_of(self, rows: Any, users: int | None = None) -> Interactions:
        """From a frame or a prepared part that has codes, and weights in units of the mean."""
        user, item, time, label, weight = (
            np.asarray(rows[name]) if name in rows else None for name in ("user", "item", "time", "label", "weight")
        )
        assert user is not None and item is not None
        strength = self.strength(len(user), label, weight)
        return Interactions.of(
            user, item, time, strength, self.users.height if users is None else users, self.items.height
        )

    def save(self, folder: Path) -> None:
        self.users.write_parquet(folder / "users.parquet")
        self.items.write_parquet(folder / "items.parquet")
        np.savez(folder / "seen.npz", starts=self.seen.starts, items=self.seen.items)
        facts = {"pair_columns": list(self.pair_columns), "repeats": self.repeats, "strength": asdict(self.strength)}
        write_json(folder / "catalogue.json", facts)
        if self.interactions is not None:
            self.interactions.save(folder / "interactions.npz")

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (folder / "seen.npz").exists():
            return None
        users, items = (pl.read_parquet(folder / f"{name}.parquet", glob=False) for name in ("users", "items"))
        facts = read_json(folder / "catalogue.json") if (folder / "catalogue.json").exists() else {}
        facts["strength"] = Strength(**facts.get("strength", {}))
        if (folder / "interactions.npz").exists():
            facts["interactions"] = Interactions.load(folder / "interactions.npz", items.height)
        with np.load(folder / "seen.npz") as seen:
            return cls(users, items, Seen(seen["starts"], seen["items"]), **facts)


def item_columns(sample: pl.DataFrame, encoder: Encoder) -> list[str]:
    """The columns that describe the item: those of its side table, and those that hardly change within an item."""
    user, item = str(encoder.roles.user), str(encoder.roles.item)

    def steadiness(name: str, key: str) -> float:
        same = pl.col(name).eq_missing(pl.col(name).shift()).filter(pl.col(key) == pl.col(key).shift())
        return sample.select(key, name).sort(key, maintain_order=True).select(same.mean()).item() or 0.0

    own = [name for name in encoder.required_columns if name not in (user, item, encoder.roles.time)]
    steady = [name for name in own if steadiness(name, item) >= max(0.9, steadiness(name, user))]
    return [item, *steady, *(encoder.sides["item"].columns[1:] if "item" in encoder.sides else ())]


def latest_rows(train: pl.LazyFrame, columns: list[str], timed: bool) -> pl.DataFrame:
    """One row for each value of the first column, in order of first use."""
    key, *others = columns
    numbered = train.with_row_index("_row")
    first_use = numbered.group_by(key).agg(pl.col("_row").min(), *([pl.col(TIME).max()] if timed else []))
    uses = first_use.collect(engine="streaming").sort("_row")
    if not others:
        return uses.select(key)
    if timed:
        train = train.join(uses.lazy(), on=[key, TIME], how="semi", nulls_equal=True, maintain_order="left")
    latest = train.group_by(key).agg(pl.col(others).last()).collect(engine="streaming")
    return uses.select(key).join(latest, on=key, nulls_equal=True, maintain_order="left")
