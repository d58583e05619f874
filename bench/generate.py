"""Seeded synthetic data for the benchmarks: click tables, ratings and raw Criteo text."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

Ints = NDArray[np.int64]

CHUNK_ROWS = 200_000

# As in Criteo: 13 bucketed counts, then 26 categories of which five hold most of the 1.06M values.
WIDE = (
    *(50, 100, 125, 45, 220, 120, 85, 80, 95, 15, 30, 45, 75),
    *(1_400, 550, 215_000, 145_000, 300, 20, 12_000, 600, 3, 42_000, 5_200, 205_000, 3_200),
    *(27, 11_500, 185_000, 10, 4_700, 2_000, 4, 140_000, 18, 15, 48_000, 90, 37_278),
)
SHAPES = {
    "wide": WIDE,
    "wide10": tuple(10 * size for size in WIDE),
    "narrow": (6_040, 3_706, 2_923, 301, 21, 7, 2),
    "narrow2": (6_040, 3_706, 2, 7, 21, 3_439, 80),
}
# Whole logs: their rows, and the sizes of the user, the item and the other fields.
LOGS = {
    "small": (30_000, (900, 2_500, 7, 24, 3, 150, 12, 5, 400)),
    "large": (2_000_000, (120_000, 30_000, 7, 24, 4_700, 7_700, 26, 8_500, 550, 36, 900_000, 8_200, 5, 4, 2_600, 430)),
}

# Distinct tokens per text column, so that about a million of them pass a minimum count of 10 in 8M rows.
CRITEO_TOKENS = (
    *(1_400, 550, 2_400_000, 1_000_000, 300, 20, 12_000, 600, 3, 60_000, 5_200, 2_000_000, 3_200),
    *(27, 12_000, 1_600_000, 10, 4_700, 2_000, 4, 1_800_000, 18, 15, 80_000, 90, 50_000),
)
CRITEO_COUNTS = 13


def clicks(folder: Path | str, shape: str, rows: int, held_out: int, timed: bool = False, seed: int = 0) -> None:
    """Write `rows` training rows, validation and test rows beyond those, and `sizes.json` ({field: size})."""
    sizes = {f"f{field}": size for field, size in enumerate(SHAPES[shape])}
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    # Without this, popular rows would lie side by side in an embedding table and flatter the cache.
    ids = {name: rng.permutation(size).astype(np.int32) for name, size in sizes.items()}
    signal = _Signal(rng, len(sizes))

    def chunk(count: int) -> pl.DataFrame:
        ranks = [_long_tail(rng, size, count) for size in sizes.values()]
        fields = {name: ids[name][rank] for name, rank in zip(sizes, ranks, strict=True)}
        return pl.DataFrame({"click": signal.labels(rng, ranks), **fields})

    for split, start, total in (("train", 0, rows), ("valid", rows, held_out), ("test", rows + held_out, held_out)):
        frame = pl.concat(chunk(count) for count in _chunks(total))
        times = {"time": 10**9 + start + np.arange(total)} if timed else {}
        frame.with_columns(**times).write_parquet(folder / f"{split}.parquet")
    (folder / "sizes.json").write_text(json.dumps(sizes))


def log(path: Path | str, name: str, seed: int = 0, rows: int | None = None) -> None:
    """Write a CSV in time order that every model can learn from: user, item, other fields, click, rating and time."""
    rows, sizes = rows or LOGS[name][0], LOGS[name][1]
    rng = np.random.default_rng(seed)
    ranks = [_long_tail(rng, size, rows, 1 + size / 500) for size in sizes]
    click = _Signal(rng, len(sizes)).labels(rng, ranks)
    names = ["user", "item", *(f"f{field}" for field in range(2, len(sizes)))]
    fields = {name: _hex_tokens(rng, size).gather(rank) for name, size, rank in zip(names, sizes, ranks, strict=True)}
    rating = np.where(click, rng.integers(4, 6, rows), rng.integers(1, 4, rows))
    pl.DataFrame(fields | {"click": click, "rating": rating, "time": 10**9 + 30 * np.arange(rows)}).write_csv(path)


def ratings(folder: Path | str, rows: int, seed: int = 0) -> None:
    """Write `rows` training ratings in time order, and later ones for validation and test.

    Each side of the matrix grows with the root of `rows`, which keeps the density of 10M in 70,000 x 10,000.
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    scale = (rows / 10_000_000) ** 0.5
    users, items = round(70_000 * scale), round(10_000 * scale)
    held_out = max(1, min(rows // 10, 100_000))
    total = rows + 2 * held_out

    pairs = np.empty(0, np.int64)
    while len(pairs) < total:
        count = (total - len(pairs)) * 5 // 4 + 100
        drawn = _long_tail(rng, users, count, users / 50) * items + _long_tail(rng, items, count, items / 200)
        pairs = np.sort(np.concatenate([pairs, drawn]))
        pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]
    rng.shuffle(pairs)
    user, item = np.divmod(pairs[:total], items)
    user, item = rng.permutation(users).astype(np.int32)[user], rng.permutation(items).astype(np.int32)[item]

    # Factors of falling strength: the first are learnt in a pass or two, the last keep a solver busy.
    strength = 0.35 * np.arange(1, 17) ** -0.6
    tastes, traits = rng.normal(size=(users, 16)) * strength, rng.normal(size=(items, 16))
    user_bias, item_bias, drift = rng.normal(0, 0.35, users), rng.normal(0, 0.4, items), rng.normal(0, 0.3, users)
    rating = np.empty(total, np.float32)
    for start in range(0, total, CHUNK_ROWS):
        part = slice(start, start + CHUNK_ROWS)
        u, i = user[part], item[part]
        age = (start + np.arange(len(u))) / total - 0.5
        score = 3.5 + user_bias[u] + item_bias[i] + drift[u] * age + np.einsum("nk,nk->n", tastes[u], traits[i])
        rating[part] = np.clip(np.round(2 * rng.normal(score, 0.7)) / 2, 0.5, 5)

    frame = pl.DataFrame({"user": user, "item": item, "rating": rating, "time": 10**9 + 30 * np.arange(total)})
    frame.head(rows).write_parquet(folder / "train.parquet")
    frame.slice(rows, held_out).write_parquet(folder / "valid.parquet")
    frame.tail(held_out).write_parquet(folder / "test.parquet")


def skewed_ratings(folder: Path, seed: int = 0) -> None:
    """Write 10M ratings by 70,000 users of 10,000 items, with a longer tail of each than `ratings` has."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    users, items = (rng.permutation(size).astype(np.int32) for size in (70_000, 10_000))
    for split, rows in (("train", 10_000_000), ("valid", 2_000), ("test", 2_000)):
        user, item = (
            ids[(len(ids) * rng.random(rows) ** power).astype(int)] for ids, power in ((users, 1.5), (items, 3))
        )
        score = 3.5 + 0.4 * (np.sin(user) + np.cos(item)) + 0.7 * np.sin(user + item)
        rating = np.clip(np.round(2 * rng.normal(score, 0.7)) / 2, 0.5, 5).astype(np.float32)
        pl.DataFrame({"user": user, "item": item, "rating": rating}).write_parquet(folder / f"{split}.parquet")


def criteo_text(path: Path | str, rows: int, seed: int = 0) -> None:
    """Write rows in the format of Criteo's Kaggle `train.txt`: a label, 13 integers and 26 tokens, tab-separated."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    # A column is a look-up from rank to value. Some lack one frequent value, which leaves those cells empty.
    tables = [pl.Series(np.arange(4 ** (2 + field % 7)) - (field == 1) * 2) for field in range(CRITEO_COUNTS)]
    tables += [_hex_tokens(rng, size) for size in CRITEO_TOKENS]
    tables = [table.scatter(field % 3, None) if field % 2 == 0 else table for field, table in enumerate(tables)]
    signal = _Signal(rng, len(tables))

    with path.open("wb") as file:
        for count in _chunks(rows):
            ranks = [_criteo_ranks(rng, len(table), count) for table in tables]
            fields = {f"f{field}": table.gather(ranks[field]) for field, table in enumerate(tables)}
            frame = pl.DataFrame({"click": signal.labels(rng, ranks), **fields})
            frame.write_csv(file, separator="\t", include_header=False, quote_style="never")


class _Signal:
    """Labels from an effect per value and products of neighbouring fields, about a quarter of them positive."""

    # Ranks share their parameters modulo this, so memory does not grow with the vocabulary.
    SLOTS = 4096

    def __init__(self, rng: np.random.Generator, fields: int) -> None:
        self.effects, self.factors = rng.standard_normal((2, fields, self.SLOTS), np.float32)
        self.threshold: float | None = None

    def labels(self, rng: np.random.Generator, ranks: list[Ints]) -> NDArray[np.int8]:
        score = np.zeros(len(ranks[0]), np.float32)
        previous = np.zeros_like(score)
        for effects, factors, rank in zip(self.effects, self.factors, ranks, strict=True):
            slot = rank & (self.SLOTS - 1)
            factor = factors[slot]
            score += effects[slot] + factor * previous
            previous = factor
        noisy = score * (1.2 / len(ranks) ** 0.5) + rng.logistic(size=len(score))
        if self.threshold is None:
            self.threshold = float(np.quantile(noisy, 0.75))
        return (noisy > self.threshold).astype(np.int8)


def _long_tail(rng: np.random.Generator, size: int, count: int, head: float = 1.0) -> Ints:
    """Draw ranks below `size` with a probability that falls as 1 / (rank + head)."""
    ranks = head * np.expm1(rng.random(count) * np.log1p(size / head))
    return np.minimum(ranks.astype(np.int64), size - 1)


def _criteo_ranks(rng: np.random.Generator, size: int, count: int) -> Ints:
    if size < 100_000:
        return _long_tail(rng, size, count)
    # A pure Zipf law would leave too few values above a minimum count, so most draws come from a flatter one.
    ranks = _long_tail(rng, size, count, size / 75)
    popular = rng.integers(count, size=count // 8)
    ranks[popular] = _long_tail(rng, size, len(popular))
    return ranks


def _hex_tokens(rng: np.random.Generator, size: int) -> pl.Series:
    digits = rng.choice(2**32, size, replace=False).astype(">u4").tobytes().hex().encode()
    return pl.Series(np.frombuffer(digits, "S8")).cast(pl.String)


def _chunks(rows: int) -> Iterator[int]:
    return (min(CHUNK_ROWS, rows - start) for start in range(0, rows, CHUNK_ROWS))
