"""Training rows from which a network learns to rank: each positive event, and its user with random items."""

from pathlib import Path

import numpy as np

from crossfield.data.dataset import Dataset, Part, PartWriter
from crossfield.errors import UnmetNeedError
from crossfield.schema import Array
from crossfield.serving.sides import Sides
from crossfield.system import cache, files
from crossfield.system.code import code_digest
from crossfield.system.workspace import Workspace

_ROOMY_ROWS, _MOST_DRAWS = 5_000_000, 4  # a small log keeps several draws, so that epochs see different negatives
_EVENTS_AT_ONCE = 1 << 15


def with_negatives(model: str, dataset: Dataset, negatives: int, workspace: Workspace) -> tuple[Part, Array, float]:
    """The rows, how often they use each id, and the share of their negatives that an epoch should take."""
    catalogue = dataset.ranking_catalogue
    steps = ["set data.history=false"] if dataset.encoder.history else []
    if catalogue.pair_columns:
        steps.append(f"add {', '.join(catalogue.pair_columns)} to data.ignore")
    if steps:
        raise UnmetNeedError(f"{model} learns to rank from random user-item pairs, so {' and '.join(steps)}.")
    draws = int(np.clip(_ROOMY_ROWS // (negatives * len(dataset.train)), 1, _MOST_DRAWS))
    name = files.digest(dataset.digest, negatives, code_digest(__name__))

    def write(folder: Path) -> None:
        with files.publishing(folder) as partial:
            _write(dataset, negatives * draws, partial)

    folder = cache.made(workspace, "data", name, write)
    return Part(folder), np.load(folder / "counts.npy"), 1 / draws


def _write(dataset: Dataset, negatives: int, folder: Path) -> None:
    """All rows are made from the user's and the item's latest values, so nothing else tells the two classes apart."""
    catalogue, train, rng = dataset.ranking_catalogue, dataset.train, np.random.default_rng(0)
    positive = np.arange(len(train))
    for name in ("label", "weight"):
        if name in train:
            positive = positive[train[name][positive] > 0]
    sides = Sides(dataset.encoder, catalogue.users, catalogue.items)
    writer = PartWriter(folder, len(positive) * (1 + negatives))
    counts = np.zeros(dataset.encoder.layout.offsets[-1], np.int64)
    for rows in np.array_split(rng.permutation(positive), len(positive) // _EVENTS_AT_ONCE + 1):
        items = np.column_stack(
            [train["item"][rows], rng.integers(catalogue.items.height, size=(len(rows), negatives))]
        )
        batch = sides.pairs(train["user"][rows].repeat(1 + negatives), items.ravel())
        writer.append_batch(batch)
        writer.append({"label": np.tile(np.arange(1 + negatives) == 0, len(rows)).astype(np.int8)})
        for ids in (batch.ids.ravel(), batch.values):
            np.add.at(counts, ids, 1)
    np.save(folder / "counts.npy", counts)
