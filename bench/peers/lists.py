"""NDCG@10 of lists against a file of held-out rows, in plain Python. Ours and the peers are both judged by this."""

import csv
import math
from collections import defaultdict
from pathlib import Path

K = 10
Rows = list[dict[str, str]]


def read_parts(folder: Path) -> list[Rows]:
    texts = ((folder / f"{part}.csv").read_text("utf-8") for part in ("train", "valid", "test"))
    return [list(csv.DictReader(text.splitlines())) for text in texts]


def wanted_items(train: Rows, earlier: Rows, rows: Rows) -> dict[str, set[str]]:
    """Each training user's positive items in `rows` that training has, and that are not among their earlier ones."""
    users, items = {row["user"] for row in train}, {row["item"] for row in train}
    seen, wanted = {(row["user"], row["item"]) for row in train + earlier}, defaultdict(set)
    for row in rows:
        known = row["user"] in users and row["item"] in items
        if known and row.get("click", "1") == "1" and (row["user"], row["item"]) not in seen:
            wanted[row["user"]].add(row["item"])
    return dict(wanted)


def ndcg(lists: dict[str, list[str]], wanted: dict[str, set[str]]) -> float:
    gains = [1 / math.log2(place + 2) for place in range(K)]
    each = (
        sum(gain for gain, item in zip(gains, lists[user], strict=False) if item in own) / sum(gains[: len(own)])
        for user, own in wanted.items()
    )
    return sum(each) / len(wanted)
