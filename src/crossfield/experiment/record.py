"""What a finished run leaves beside its model: its figures, its record, and its scores on the held-out rows."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import polars as pl
from pydantic import BaseModel

from crossfield.errors import require
from crossfield.schema import Json
from crossfield.system import files

LEFT_OUT = "left_out.txt"  # in place of runs: why a model has none
TRUTH = ("row_id", "label", "rating", "weight", "time", "group", "user", "item", "bias_label", "bias_rating")
RANKING_TRUTH = ("wanted_within", "popularity_rank", "recent_popularity_rank", "own_items_rank")


class RunRecord(BaseModel):
    """`scores/run.json`. Released versions wrote these keys, so a new one needs a default."""

    name: str  # of the model
    run_name: str
    experiment: str
    config: Json
    data: Json  # the data set's summary
    tags: Json
    train_seconds: float
    run_id: str | None = None
    about: str = ""  # what kind of model it is
    recipe: str = ""  # a digest of the data, settings and code, which the seeds of one model share
    seed: int = 0
    refit: bool = False
    best_epoch: int = 0
    history: list[dict[str, float]] = []  # each epoch's figures
    clock: list[tuple[float, float]] = []  # seconds at each epoch's last step, and at its end
    notes: list[str] = []  # what a reader of the results should know
    metrics: Json = {}  # as in metrics.json


@dataclass(eq=False)
class RunFolder:
    folder: Path  # holds model/, scores/ and metrics.json

    @classmethod
    def write(cls, folder: Path, record: RunRecord, parts: dict[str, pl.DataFrame], figures: Json) -> Self:
        """`parts` hold the truth, the raw `score` and the predictions. metrics.json comes last: it says "done"."""
        found = figures | {"train_seconds": record.train_seconds}
        if record.history:
            found |= {"best_epoch": record.best_epoch, "epochs": len(record.history)}
        with files.publishing(folder / "scores", "run.json") as partial:
            files.write_json(partial / "run.json", record.model_dump() | {"metrics": found})
            for part, rows in parts.items():
                rows.write_parquet(partial / f"{part}.parquet", compression="lz4")
        files.write_json(folder / "metrics.json", found)
        return cls(folder)

    @staticmethod
    def require_writable(folder: Path) -> None:
        """Checked before training, so that nobody waits for a refusal."""
        for name, holding in (("model", "model.json"), ("scores", "run.json"), ("refit", "model.json")):
            files.require_replaceable(folder / name, holding)
        ours = not (folder / "metrics.json").exists() or (folder / "scores" / "run.json").exists()
        require(ours, f"{folder / 'metrics.json'} was not written by crossfield; move it, or choose another out.")
        with files.writing(folder / ".writable") as partial:
            partial.touch()
        (folder / ".writable").unlink()

    @cached_property
    def record(self) -> RunRecord:
        damaged = files.corrupt_file(self.folder / "scores")
        require(not damaged, f"{self.folder} is not a finished run: scores/{damaged} is missing or changed.")
        return RunRecord(**files.read_json(self.folder / "scores" / "run.json"))

    @property
    def ranks(self) -> bool:
        return bool(self.record.config.get("lists"))

    def rows(self, part: str) -> pl.LazyFrame:
        return pl.scan_parquet(self.folder / "scores" / f"{part}.parquet", glob=False)

    def is_called(self, name: str) -> bool:
        """By its folder, its name, or the start of its id."""
        return name == self.record.run_name or Path(name) == self.folder or (self.record.run_id or "").startswith(name)


def model_facts(figures: dict[str, dict[str, float]], data_digest: str, commit: str | None) -> Json:
    """What a saved model, and its version in the registry, say about where it came from."""
    flat = {f"{part}_{name}": value for part, own in figures.items() for name, value in own.items()}
    return {"figures": flat, "data_digest": data_digest, "commit": commit}
