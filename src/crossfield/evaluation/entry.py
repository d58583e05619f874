"""One line of a leaderboard."""

from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from crossfield.evaluation.intervals import Interval
from crossfield.schema import Array
from crossfield.tasks.base import Task

Figures = dict[str, float]
STALE_VALID, STALE = "stale_valid", "stale_test"  # those rows, scored with only the training rows for history


@dataclass(eq=False)
class Entry:
    name: str
    kind: Literal["model", "blend", "outside", "baseline"]
    seeds: dict[str, list[pl.LazyFrame]]  # for each part that it has, each seed's predictions; a model's have `score`
    about: str = ""  # what it is, in a few words
    seconds: float | None = None  # of training: one seed of a model, or all the members of a blend
    epochs: list[Figures] = field(default_factory=list)  # of the first seed
    eligible: bool = True  # whether it may win, or join the blend

    # The leaderboard fills in the rest. Figures are means over seeds.
    valid: Figures = field(default_factory=dict)
    test: Figures = field(default_factory=dict)
    stale: Figures = field(default_factory=dict)  # on test, with no events since training; empty if it reads none
    spread: Figures = field(default_factory=dict)  # standard deviations over seeds
    slices: Figures = field(default_factory=dict)
    intervals: dict[str, Interval] = field(default_factory=dict)
    replicates: dict[str, Array] = field(default_factory=dict)
    curves: dict[str, dict[str, Array]] = field(default_factory=dict)

    def predicts(self, task: Task) -> bool:
        return task.prediction in self.seeds["test"][0].collect_schema()

    def column(self, part: str, name: str) -> list[Array]:
        """Each seed's values. An entry that reads no history has the same ones when that is stale."""
        seeds = self.seeds.get(part) or self.seeds[part.removeprefix("stale_")]
        return [seed.select(name).collect().to_series().to_numpy() for seed in seeds]
