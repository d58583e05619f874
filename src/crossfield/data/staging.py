"""A table parsed once into Parquet chunks, which the later passes scan lazily."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import polars as pl

from crossfield.data import copies, split
from crossfield.data.parallel import read_ahead
from crossfield.data.reading import times
from crossfield.data.reading.cells import IGNORED, LINE, SOURCE
from crossfield.data.reading.table import read_table
from crossfield.data.reading.targets import LABEL, RATING, WEIGHT
from crossfield.data.reading.times import TIME
from crossfield.errors import require
from crossfield.schema import PARTS, Array
from crossfield.settings.data import Data
from crossfield.system.console import progress

PART, COPY = "_part", "_copy"
_SAMPLE_CELLS = 2_000_000
_WELL_MIXED = 1000  # changes of outcome from one row to the next


class Earlier(Protocol):
    """A model that is to be continued."""

    @property
    def time_format(self) -> str | None: ...
    def learned(self, chunks: Iterable[pl.DataFrame], time: Array | None, given: Mapping[str, int]) -> Array: ...


class Staged:
    """Each chunk has a file of its text and targets, and one of its times, its parts and which rows are copies.

    The rows of a part that is not `held_out` join the training rows. Those that `earlier` has learned are in no part.
    Reading ends after `limit` rows, or later if their outcomes are sorted or hardly vary.
    """

    def __init__(
        self,
        data: Data,
        sides: Collection[pl.DataFrame],
        folder: Path,
        held_out: Collection[str] = PARTS[1:],
        limit: float = math.inf,
        earlier: Earlier | None = None,
    ) -> None:
        self.folder = folder
        self.heights: list[int] = []
        self.schema: dict[str, pl.DataType] = {}  # later chunks of JSON Lines may bring new columns
        folder.mkdir()
        joined = {name for side in sides for name in side.columns[1:]}
        self._ignored_or_joined = {*data.ignore, *joined} - {*data.columns.values()}
        given, hashes = self._write_text(data, sides, limit)
        originals = self._find_originals(data, given, hashes)
        del hashes

        self.time_format = data.time_format
        time = user = None
        if data.time:
            known = earlier.time_format if earlier else None
            self.time_format = data.time_format or times.infer_spelling(self._text(data.time), data.time, known)
            time = self._gather(times.read(rows, data.time, self.time_format) for rows in self._text(data.time))
        if data.user and split.method(data) in ("user_time", "last_n"):
            user = self._gather(rows[data.user].hash().reinterpret(signed=True).abs() for rows in self._text(data.user))
        learned = earlier.learned(self._whole_text(), time, given) if earlier else None
        parts = split.assign(data, given, time, user, originals, learned)
        self.learned = int(np.count_nonzero(parts == split.LEARNED))
        is_copy = (
            np.zeros(len(parts), bool) if originals is None else originals != np.arange(len(parts), dtype=np.uint32)
        )
        self.copies = int(np.count_nonzero(is_copy))  # rows that repeat the event of an earlier row
        for part in set(PARTS[1:]) - set(held_out):
            parts[parts == PARTS.index(part)] = 0
        members = {part: parts == number for number, part in enumerate(PARTS) if part in ("train", *held_out)}
        self.sizes = {part: int(np.count_nonzero(member)) for part, member in members.items()}
        self.train_events = self.sizes["train"] - int(np.count_nonzero(is_copy & members["train"]))
        cut = slice(next(iter(given.values())))
        # Which rows of its source a part has: all of a given one, or those that the split picked.
        self.picks = {
            p: 0 if p in given else zlib.crc32(np.packbits(member[cut]).data) for p, member in members.items()
        }
        for part, size in self.sizes.items():
            among = f"{len(parts) - self.learned:,}{' new ones' if self.learned else ''}"
            require(size, f"The split by {split.method(data)} leaves no {part} rows of {among}; see data.split.")
        for chunk, end in enumerate(np.cumsum(self.heights)):
            span = slice(end - self.heights[chunk], end)
            marks = {PART: parts[span], COPY: is_copy[span]} | ({} if time is None else {TIME: time[span]})
            pl.DataFrame(marks).write_parquet(self._file("marks", chunk), compression="lz4")

    def _write_text(self, data: Data, sides: Collection[pl.DataFrame], limit: float) -> tuple[Counter[str], Array]:
        """Writes the chunks, and returns the row count of each given part and the hash of each row."""
        given: Counter[str] = Counter()
        changes, hashes = 0, []
        for part, _, rows in progress(read_table(data, sides), "reading"):
            rows.write_parquet(self._file("text", len(self.heights)), compression="lz4", statistics=False)
            self.schema |= rows.schema
            self.heights.append(rows.height)
            given[part] += rows.height
            hashes.append(copies.row_hashes(rows, [*self._own_columns(), IGNORED]))
            outcome = next((rows[name] for name in (LABEL, RATING) if name in rows.columns), None)
            changes += _WELL_MIXED if outcome is None else int((outcome != outcome.shift()).sum())
            if given.total() >= limit and changes >= _WELL_MIXED:
                break
        return given, np.concatenate(hashes)

    def _own_columns(self) -> list[str]:
        """Those that the main source brings, and that are not ignored."""
        return [name for name in self.schema if not name.startswith("_") and name not in self._ignored_or_joined]

    def _find_originals(self, data: Data, given: Counter[str], whole: Array) -> Array | None:
        """Each row's first copy.

        Ignored columns and row numbers count at first, and then not, since each export may write them anew.
        """
        head = pl.read_parquet(self._file("text", 0), n_rows=1000, glob=False)
        own, outcome = self._own_columns(), [name for name in (data.label, data.rating) if name]
        counters = [name for name in own if name not in data.columns.values() and _counts_rows(head, name)]
        groups = [outcome, *([name] for name in own if name not in (*outcome, *counters))]
        originals, recurring = None, not (data.has_outcome or data.time)
        if incidental := [name for name in (*counters, IGNORED) if name in self.schema]:
            originals = copies.find_originals(whole, [*groups, incidental], self._hashes, recurring)
            whole -= self._gather(self._hashes(incidental), np.uint64)
        if originals is None:
            originals = copies.find_originals(whole, groups, self._hashes, recurring)
        if not recurring:
            copies.require_apart(given, whole, originals)
        return originals

    def _hashes(self, columns: Sequence[str]) -> Iterator[Array]:
        return (copies.row_hashes(rows, columns) for rows in self._whole_text(pl.selectors.by_name(LINE, *columns)))

    def _whole_text(self, columns: pl.Expr | str = "*") -> Iterator[pl.DataFrame]:
        for chunk in range(len(self.heights)):
            text = pl.scan_parquet(self._file("text", chunk), glob=False, schema=self.schema, missing_columns="insert")
            yield text.select(columns).collect()

    def add_columns(self, with_more: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        added: dict[str, pl.DataType] = {}
        for chunk, text in enumerate(progress(self._whole_text(), "deriving")):
            rows, partial = with_more(text), self._file("more", chunk)
            rows.write_parquet(partial, compression="lz4", statistics=False)
            partial.replace(self._file("text", chunk))
            added |= rows.schema
        self.schema |= added

    def _file(self, kind: str, chunk: int) -> Path:
        return self.folder / f"{kind}-{chunk}.parquet"

    def _scan(self, chunks: range) -> pl.LazyFrame:
        text, marks = ([self._file(kind, chunk) for chunk in chunks] for kind in ("text", "marks"))
        rows = pl.scan_parquet(text, glob=False, schema=self.schema, missing_columns="insert")
        return pl.concat([rows, pl.scan_parquet(marks, glob=False)], how="horizontal")

    def _text(self, column: str) -> Iterator[pl.DataFrame]:
        for chunk in range(len(self.heights)):
            yield pl.read_parquet(self._file("text", chunk), columns=[SOURCE, LINE, column], glob=False)

    def _gather(self, pieces: Iterator[pl.Series | Array], dtype: type = np.int64) -> Array:
        whole: Array = np.empty(sum(self.heights), dtype)
        start = 0
        for piece in pieces:
            whole[start : start + len(piece)] = np.asarray(piece)
            start += len(piece)
        return whole

    def part(self, name: str) -> pl.LazyFrame:
        """The rows of a part, with each event once, so that copies do not make a rare value look frequent."""
        return self._scan(range(len(self.heights))).filter(pl.col(PART) == PARTS.index(name), ~pl.col(COPY))

    def mean_weight(self) -> float:
        """Of the training rows."""
        weighted = WEIGHT in self.schema
        return self.part("train").select(pl.mean(WEIGHT)).collect(engine="streaming").item() if weighted else 1.0

    def train_counts(self) -> dict[str, int]:
        """The training part's `rows` and `positives`, copies too."""
        counts = {"rows": pl.len()} | ({"positives": pl.col(LABEL).sum()} if LABEL in self.schema else {})
        rows = self._scan(range(len(self.heights))).filter(pl.col(PART) == 0)
        return rows.select(**counts).collect(engine="streaming").row(0, named=True)

    def chunks(self, label: str, part: str | None = None, columns: Collection[str] = ()) -> Iterator[pl.DataFrame]:
        """All rows or those of a part, copies too, in source order. With `columns`, just those and the hidden ones."""

        def read(chunk: int) -> pl.DataFrame:
            rows = self._scan(range(chunk, chunk + 1))
            rows = rows.select(pl.selectors.by_name(*columns) | pl.selectors.starts_with("_")) if columns else rows
            return (rows.filter(pl.col(PART) == PARTS.index(part)) if part else rows).collect()

        def holds_part(chunk: int) -> bool:
            return not part or PARTS.index(part) in pl.read_parquet(self._file("marks", chunk), glob=False)[PART]

        return read_ahead(map(read, filter(holds_part, progress(range(len(self.heights)), label))))

    def sample(self, balanced: bool = False) -> pl.DataFrame:
        """Training rows from all through the table, with each event once.

        They are drawn uniformly, unless `balanced`: then all rows of the rarer label are kept, up to half the sample.
        """
        train, rows = self.part("train"), self.train_events
        # The hidden columns that only find copies take no room from the sample.
        wanted = min(_SAMPLE_CELLS // len(set(train.collect_schema()) - {COPY, IGNORED}), 200_000)
        if rows <= wanted:
            return train.collect()
        rng = np.random.default_rng(0)
        if balanced and LABEL in self.schema:
            positive = train.select(pl.col(LABEL) == 1).collect(engine="streaming").to_series().to_numpy()
            rare, common = sorted((np.flatnonzero(positive), np.flatnonzero(~positive)), key=len)
            rare = rng.choice(rare, min(len(rare), wanted // 2), replace=False)
            picks = np.sort(np.concatenate([rare, rng.choice(common, wanted - len(rare), replace=False)]))
        else:
            picks = np.sort(rng.choice(rows, wanted, replace=False))
        pieces, start = [], 0
        for chunk in self.chunks("sampling"):
            training = ((chunk[PART] == 0) & ~chunk[COPY]).arg_true()
            low, high = np.searchsorted(picks, [start, start + len(training)])
            picked = chunk[training.gather(picks[low:high] - start)]
            # The round trip lets go of the chunk's text, which a selection would keep alive.
            pieces.append(pl.DataFrame(picked.to_arrow(compat_level=pl.CompatLevel.oldest())))
            start += len(training)
        return pl.concat(pieces, rechunk=True)


def _counts_rows(head: pl.DataFrame, column: str) -> bool:
    """Whether a column goes up by one from each row to the next."""
    if column not in head.columns or head.height < 2:
        return False
    return head[column].cast(pl.Int64, strict=False).diff()[1:].eq_missing(1).all()
