"""A table parsed once into Parquet chunks, which the later passes scan lazily."""

import math
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from crossfield.data import split
from crossfield.data.parallel import read_ahead
from crossfield.data.reading import times
from crossfield.data.reading.cells import LINE, SOURCE
from crossfield.data.reading.table import read_table
from crossfield.errors import require
from crossfield.schema import PARTS, Array
from crossfield.settings.data import Data
from crossfield.system.console import progress

TIME, PART = "_time", "_part"
_SAMPLE_CELLS = 2_000_000


class Staged:
    """Each chunk has a file of its text and targets, and one of its times and parts."""

    def __init__(
        self, data: Data, sides: Collection[pl.DataFrame], folder: Path, refit: bool = False, limit: float = math.inf
    ) -> None:
        self.folder = folder
        self.heights: list[int] = []
        self.schema: dict[str, pl.DataType] = {}  # later chunks of JSON Lines may bring new columns
        folder.mkdir()
        given: Counter[str] = Counter()
        for part, rows in progress(read_table(data, sides), "reading"):
            rows.write_parquet(self._file("text", len(self.heights)), compression="lz4", statistics=False)
            self.schema |= rows.schema
            self.heights.append(rows.height)
            given[part] += rows.height
            if given.total() >= limit:
                break

        self.time_format = data.time_format
        time = user = None
        if data.time:
            self.time_format = data.time_format or times.infer_spelling(self._text(data.time), data.time)
            time = self._gather(times.read(rows, data.time, self.time_format) for rows in self._text(data.time))
        if data.user and split.method(data) in ("user_time", "last_n"):
            user = self._gather(rows[data.user].hash().reinterpret(signed=True).abs() for rows in self._text(data.user))
        parts = split.assign(data, given, time, user)
        if refit:
            parts[parts == 1] = 0
        members = {part: parts == number for number, part in enumerate(PARTS) if not (refit and part == "valid")}
        self.sizes = {part: int(np.count_nonzero(member)) for part, member in members.items()}
        cut = slice(next(iter(given.values())))
        # Which rows of its source a part has: all of a given one, or those that the split picked.
        self.picks = {
            p: 0 if p in given else zlib.crc32(np.packbits(member[cut]).data) for p, member in members.items()
        }
        for part, size in self.sizes.items():
            require(size, f"The split by {split.method(data)} leaves no {part} rows of {len(parts):,}; see data.split.")
        for chunk, end in enumerate(np.cumsum(self.heights)):
            span = slice(end - self.heights[chunk], end)
            marks = {PART: parts[span]} | ({} if time is None else {TIME: time[span]})
            pl.DataFrame(marks).write_parquet(self._file("marks", chunk), compression="lz4")

    def _file(self, kind: str, chunk: int) -> Path:
        return self.folder / f"{kind}-{chunk}.parquet"

    def _scan(self, chunks: range) -> pl.LazyFrame:
        text, marks = ([self._file(kind, chunk) for chunk in chunks] for kind in ("text", "marks"))
        rows = pl.scan_parquet(text, glob=False, schema=self.schema, missing_columns="insert")
        return pl.concat([rows, pl.scan_parquet(marks, glob=False)], how="horizontal")

    def _text(self, column: str) -> Iterator[pl.DataFrame]:
        for chunk in range(len(self.heights)):
            yield pl.read_parquet(self._file("text", chunk), columns=[SOURCE, LINE, column], glob=False)

    def _gather(self, pieces: Iterator[pl.Series]) -> Array:
        whole, start = np.empty(sum(self.heights), np.int64), 0
        for piece in pieces:
            whole[start : start + len(piece)] = piece.to_numpy()
            start += len(piece)
        return whole

    def part(self, name: str) -> pl.LazyFrame:
        return self._scan(range(len(self.heights))).filter(pl.col(PART) == PARTS.index(name))

    def chunks(self, label: str) -> Iterator[pl.DataFrame]:
        numbers = progress(range(len(self.heights)), label)
        return read_ahead(self._scan(range(chunk, chunk + 1)).collect() for chunk in numbers)

    def sample(self) -> pl.DataFrame:
        """Training rows from all through the table; which ones depends on nothing but their number."""
        train, rows = self.part("train"), self.sizes["train"]
        wanted = min(_SAMPLE_CELLS // len(train.collect_schema()), 200_000)
        if rows <= wanted:
            return train.collect()
        picks = np.sort(np.random.default_rng(0).choice(rows, wanted, replace=False))
        pieces, start = [], 0
        for chunk in self.chunks("sampling"):
            training = (chunk[PART] == 0).arg_true()
            low, high = np.searchsorted(picks, [start, start + len(training)])
            picked = chunk[training.gather(picks[low:high] - start)]
            # The round trip lets go of the chunk's text, which a selection would keep alive.
            pieces.append(pl.DataFrame(picked.to_arrow(compat_level=pl.CompatLevel.oldest())))
            start += len(training)
        return pl.concat(pieces, rechunk=True)
