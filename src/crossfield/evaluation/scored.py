"""What a finished run leaves beside its model: its figures, its record, and its scores on the held-out rows."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import polars as pl

from crossfield import files
from crossfield.errors import require
from crossfield.evaluation import metrics
from crossfield.schema import Json

LEFT_OUT = "left_out.txt"  # in place of runs: why the data does not allow a model
TRUTH = ("label", "rating", "group", "user", "item", "bias_label", "bias_rating")


@dataclass
class Scored:
    folder: Path  # holds model/, scores/ and metrics.json

    @classmethod
    def write(cls, folder: Path, record: Json, parts: dict[str, pl.DataFrame], figures: Json | None = None) -> Self:
        """`parts` hold the truth, the raw `score` and the predictions. metrics.json comes last: it says "done"."""
        found = {part: metrics.figures(rows) for part, rows in parts.items()} | (figures or {})
        found |= {key: record[key] for key in ("train_seconds", "best_epoch", "epochs") if key in record}
        with files.publishing(folder / "scores") as partial:
            files.write_json(partial / "run.json", record | {"metrics": found})
            for part, rows in parts.items():
                rows.write_parquet(partial / f"{part}.parquet", compression="lz4")
        files.write_json(folder / "metrics.json", found)
        return cls(folder)

    @staticmethod
    def require_writable(folder: Path) -> None:
        """Checked before training, so that nobody waits for a refusal."""
        for name in ("model", "scores", "refit"):
            files.require_replaceable(folder / name)
        ours = not (folder / "metrics.json").exists() or (folder / "scores" / "run.json").exists()
        require(ours, f"{folder / 'metrics.json'} was not written by crossfield; move it, or choose another out.")
        with files.writing(folder / ".writable") as partial:
            partial.touch()
        (folder / ".writable").unlink()

    @cached_property
    def record(self) -> Json:
        damaged = files.damage(self.folder / "scores")
        require(not damaged, f"{self.folder} is not a finished run: scores/{damaged} is missing or changed.")
        return files.read_json(self.folder / "scores" / "run.json")

    def rows(self, part: str) -> pl.LazyFrame:
        return pl.scan_parquet(self.folder / "scores" / f"{part}.parquet", glob=False)
