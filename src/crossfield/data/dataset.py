"""A prepared data set: memory-mapped arrays for each part, and the encoder that made them."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from crossfield.data.catalogue import Catalogue
from crossfield.data.encoder import Encoder
from crossfield.files import read_json
from crossfield.schema import PARTS, Array, Json

BLOCK_IDS = 1 << 22


class Part:
    """Arrays by name, with a row each: `ids`, and `label`, `rating`, `time`, `user`, `item`, `group` where known.

    Each look-up maps the file anew. Dropping the result gives its pages back, so memory does not grow with the rows.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def rows(self) -> int:
        return len(self["ids"])

    @cached_property
    def slots(self) -> int:
        return self["ids"].shape[1]

    def __len__(self) -> int:
        return self.rows

    def __contains__(self, name: str) -> bool:
        return (self.folder / f"{name}.npy").exists()

    def __getitem__(self, name: str) -> Array:
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r"))

    def id_blocks(self) -> Iterator[Array]:
        size = max(BLOCK_IDS // self.slots, 1)
        for start in range(0, self.rows, size):
            yield np.array(self["ids"][start : start + size])


class PartWriter:
    def __init__(self, folder: Path, rows: int) -> None:
        self.folder, self.rows = folder, rows
        folder.mkdir()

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
                file.write(np.ascontiguousarray(values).data)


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
    def counts(self) -> Array:
        """How often the training rows use each row of the embedding table."""
        return np.load(self.folder / "counts.npy")
