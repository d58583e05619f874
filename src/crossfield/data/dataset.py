"""A prepared data set: memory-mapped arrays for each part, and the encoder that made them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from crossfield.data.catalogue import Catalogue
from crossfield.data.features.encoder import Encoder
from crossfield.data.trained import TrainedRows
from crossfield.errors import CrossfieldError
from crossfield.schema import PARTS, Array, Batch, Json
from crossfield.system.files import read_json

BLOCK_IDS = 1 << 22
STALE = "stale"


class Part:
    """Encoded rows, and arrays by name.

    There is always `row_id`, and where known `label`, `rating`, `weight`, `time`, `user`, `item` and `group`.
    Each look-up maps the file anew. Dropping the result gives its pages back, so memory does not grow with the rows.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def rows(self) -> int:
        return len(self["ids"])

    @cached_property
    def ids_per_row(self) -> int:
        return self["ids"].shape[1] + -(-len(self.batch().values) // self.rows)

    def __len__(self) -> int:
        return self.rows

    def __contains__(self, name: str) -> bool:
        return (self.folder / f"{name}.npy").exists()

    def __getitem__(self, name: str) -> Array:
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r"))

    def get(self, name: str) -> Array | None:
        if name not in self:
            return None
        return self[name]

    def mean(self, name: str) -> float:
        """An array's mean, weighted if the rows are."""
        if "weight" not in self:
            return float(self[name].mean(dtype=float))
        return float(np.einsum("i,i", self[name], self["weight"], dtype=float) / self["weight"].sum(dtype=float))

    def batch(self) -> Batch:
        """All rows, mapped and not read."""
        path = self.folder / "values.bin"
        values = np.asarray(np.memmap(path, np.int32, "r")) if path.stat().st_size else np.empty(0, np.int32)
        return Batch(self["ids"], self["numbers"], self["lengths"], self["starts"], values, self.get("recent"))

    @property
    def stale(self) -> "Part | None":
        """The fields of a held-out part as they are with only the training rows for history, if that differs."""
        return Part(self.folder / STALE) if (self.folder / STALE).exists() else None

    def blocks(self) -> Iterator[Batch]:
        size = max(BLOCK_IDS // self.ids_per_row, 1)
        return (self.batch()[start : start + size] for start in range(0, self.rows, size))


class PartWriter:
    def __init__(self, folder: Path, rows: int) -> None:
        self.folder, self.rows = folder, rows
        folder.mkdir(exist_ok=True)

    def append_batch(self, batch: Batch) -> None:
        with (self.folder / "values.bin").open("ab") as file:
            starts = batch.starts + file.tell() // batch.values.itemsize
            file.write(batch.values.data)
        self.append({"ids": batch.ids, "numbers": batch.numbers, "lengths": batch.lengths, "starts": starts})
        if batch.recent is not None:
            self.append({"recent": batch.recent})

    def append(self, arrays: dict[str, Array]) -> None:
        for name, values in arrays.items():
            with (self.folder / f"{name}.npy").open("ab") as file:
                if file.tell() == 0:
                    header = {
                        "descr": values.dtype.str,
                        "fortran_order": False,
                        "shape": (self.rows, *values.shape[1:]),
                    }
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(values.tobytes())


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.summary: Json = read_json(folder / "summary.json")
        self.digest: str = self.summary["digest"]
        self.train, self.valid, self.test = (Part(folder / part) for part in PARTS)

    @staticmethod
    def digest_of(folder: Path) -> str | None:
        try:
            return read_json(folder / "summary.json")["digest"]
        except (OSError, ValueError):
            return None

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder.load(self.folder / "encoder")

    @cached_property
    def catalogue(self) -> Catalogue | None:
        return Catalogue.load(self.folder / "encoder")

    @cached_property
    def ranking_catalogue(self) -> Catalogue:
        """With the training rows as interactions."""
        assert self.catalogue is not None
        return replace(self.catalogue, interactions=self.catalogue.interactions_of(self.train))

    @cached_property
    def trained(self) -> TrainedRows:
        """What a model of this data set will have seen."""
        if (trained := TrainedRows.load(self.folder)) is None:
            raise CrossfieldError(f"{self.folder} is from an earlier release; prepare the data again.")
        return trained

    @cached_property
    def counts(self) -> Array:
        """How often the training rows use each row of the embedding table."""
        return np.load(self.folder / "counts.npy")
