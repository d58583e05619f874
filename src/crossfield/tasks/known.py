"""All tasks and metrics, for what knows them only by name: settings, saved files and columns."""

import re
from typing import TypeVar

import polars as pl

from crossfield.errors import require
from crossfield.schema import Array
from crossfield.tasks.base import Task
from crossfield.tasks.calibration import Calibration
from crossfield.tasks.click import CLICK
from crossfield.tasks.metrics import Metric
from crossfield.tasks.ranking import RANKING
from crossfield.tasks.rating import RATING

T = TypeVar("T")
TASKS: dict[str, Task] = {task.name: task for task in (CLICK, RATING, RANKING)}  # a leaderboard prefers the earlier
METRICS = {metric.name: metric for task in TASKS.values() for metric in task.metrics}
PREDICTIONS = [task.prediction for task in TASKS.values()]


class Outputs(dict[Task, Calibration]):
    """What a model predicts from its members' scores."""

    @property
    def tasks(self) -> list[Task]:
        return [task for task in TASKS.values() if task in self]

    @property
    def names(self) -> list[str]:
        return [task.output for task in self.tasks]

    def __call__(self, scores: Array) -> dict[str, Array]:
        return {task.output: self[task](scores) for task in self.tasks}


def task_of(metric: Metric) -> Task:
    return next(task for task in TASKS.values() if metric in task.metrics)


def deciding_metric(name: str) -> Metric:
    allowed = [metric.name for metric in METRICS.values() if metric.resample]
    require(name in allowed, f"evaluation.metric must be one of {', '.join(allowed)}, not '{name}'.")
    return METRICS[name]


def tasks_in(rows: pl.DataFrame) -> list[Task]:
    """Those whose truth and prediction are both among the columns."""
    return [task for task in TASKS.values() if task.truth in rows and task.prediction in rows]


def figures(rows: pl.DataFrame) -> dict[str, float]:
    """Every figure that these columns define."""
    found: dict[str, float] = {}
    for task in tasks_in(rows):
        found |= task.figures(task.outcomes(rows), rows[task.prediction].to_numpy())
    return found


def at_k(named: dict[str, T], k: int) -> dict[str, T]:
    """With the length of the lists in the names of ranking's figures, as in `ndcg_at_10`."""
    names = "|".join(metric.name for metric in RANKING.metrics)
    return {re.sub(f"({names})", rf"\1_at_{k}", name): value for name, value in named.items()}
