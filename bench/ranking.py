"""Training and recommending on a large log of positive events, beside implicit. docs/benchmarks.md has the method."""

import argparse
import json
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from harness import WORK, call, last_line, made, peer, shown
from peers import lists
from peers.common import peak_mib

_TASTES, _JUDGED_USERS = 200, 5000


def write_events(folder: Path, events: int, size: int) -> None:
    """`size` users and as many items. A user mixes three tastes, each with its own long tail of items."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    user = (size * rng.random(int(1.15 * events)) ** 1.3).astype(int)
    taste = rng.integers(_TASTES, size=(size, 3))[user, rng.integers(3, size=len(user))]
    of_taste = (size // _TASTES * rng.random(len(user)) ** 2).astype(int) * _TASTES + taste
    item = np.where(rng.random(len(user)) < 0.7, of_taste, (size * rng.random(len(user)) ** 4).astype(int))
    rows = pl.DataFrame({"user": user, "item": rng.permutation(size)[item]}).unique(maintain_order=True)
    rows = rows.with_columns(time=1_600_000_000 + pl.int_range(pl.len()))
    rows.head(events).write_parquet(folder / "train.parquet")
    later = rows[events:].filter(pl.col("user") % (size // _JUDGED_USERS) == 0)
    later.head(later.height // 2).write_parquet(folder / "valid.parquet")
    later.tail(later.height // 2).write_parquet(folder / "test.parquet")


def recommend_for_all(folder: str, out: str) -> None:
    """In a process of its own, for its peak memory."""
    import crossfield

    model = crossfield.load(folder)
    model.recommend(["0"])
    start = time.perf_counter()
    found = model.recommend(k=lists.K)
    print(json.dumps({"seconds": time.perf_counter() - start, "peak_mib": peak_mib()}))
    found.select(pl.col("user", "item").cast(int)).write_parquet(out)


def ndcg(path: Path, data: Path) -> float:
    found, wanted = (
        dict(pl.read_parquet(p).group_by("user").agg("item").rows()) for p in (path, data / "test.parquet")
    )
    return lists.ndcg(found, {user: set(items) for user, items in wanted.items() if user in found})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--size", type=int, default=100_000, help="how many users, and how many items")
    options = parser.parse_args()
    data = made(f"events-{options.events}-{options.size}", lambda f: write_events(f, options.events, options.size))
    project, out = WORK / "ranking", WORK / "lists.parquet"
    shutil.rmtree(project, ignore_errors=True)
    call("crossfield", "init", project, "--data", data / "valid.parquet")
    parts = {"path": None} | {part: str(data / f"{part}.parquet") for part in ("train", "valid", "test")}
    (project / "params.yaml").write_text(json.dumps({"data": parts, "champion": {"refit": False}}))
    start = time.perf_counter()
    call("dvc", "repro", cwd=project)
    print(f"dvc repro, with no refit: {time.perf_counter() - start:.0f} s")

    theirs = peer("implicit_als", data / "train.parquet", out)
    rows = [("implicit", theirs["fit_seconds"], ndcg(out, data), theirs)]
    trained = pl.read_csv(project / "build/report/leaderboard.csv").select("model", "train_seconds")
    seconds = dict(trained.rows())
    seconds["champion"] = seconds[json.loads((project / "build/champion/model.json").read_text())["name"]]
    for name, folder in (("ials", "models/ials/seed0"), ("champion", "champion")):
        ours = last_line(call(sys.executable, __file__, "--recommend", project / "build" / folder, out))
        rows.append((name, seconds[name], ndcg(out, data), ours))
    print("| Model | Training, s | NDCG@10 | Top 10 for all, s | Its peak, MiB |\n| --- | ---: | ---: | ---: | ---: |")
    for name, training, figure, top in rows:
        print(f"| {name} | {shown(training)} | {figure:.4f} | {shown(top['seconds'])} | {shown(top['peak_mib'])} |")


if __name__ == "__main__":
    recommend_for_all(*sys.argv[2:]) if sys.argv[1:2] == ["--recommend"] else main()
