"""The report's charts, as coordinates for its SVG. `curves` also feeds `dvc plots`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from crossfield.evaluation.entry import Entry
from crossfield.evaluation.leaderboard import Leaderboard

_CURVES = {  # each one's heading, and how to read it
    "roc": ("ROC curve", "Positives found against false alarms, as the threshold falls. Higher is better."),
    "calibration": ("Calibration", "Rows in ten bins by prediction. On the dotted line, predictions come true."),
}
_MOST_LINES = 3

Tick = tuple[float, str]


@dataclass(frozen=True)
class Axis:
    """Places values from 0 to 100."""

    low: float
    high: float
    ticks: list[Tick]

    @classmethod
    def covering(cls, values: Sequence[float], whole: bool = False) -> "Axis":
        """From one round number to another."""
        low, high = min(values), max(values)
        rough = max((high - low) / 5, 1 if whole else 1e-6)
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * n for n in (1, 2, 5, 10) if unit * n >= rough * 0.999)
        first = math.floor(round(low / step, 6))
        marks = [n * step for n in range(first, max(math.ceil(round(high / step, 6)), first + 1) + 1)]
        decimals = max(-math.floor(math.log10(step) + 1e-9), 0)
        return cls(marks[0], marks[-1], [(mark, f"{mark:.{decimals}f}") for mark in marks])

    def at(self, value: float) -> float:
        return round(100 * (min(max(value, self.low), self.high) - self.low) / (self.high - self.low), 1)


@dataclass(frozen=True)
class Chart:
    heading: str
    note: str
    titles: Sequence[str]  # of the two axes
    x: Axis
    y: Axis
    lines: dict[str, list[tuple[float, float]]]
    diagonal: bool = False


def curves(board: Leaderboard) -> dict[str, pl.DataFrame]:
    """Long tables of `model` and two axes. Each model shows its first seed."""
    axes = {"roc": ("false positive rate", "true positive rate"), "calibration": ("predicted", "observed")}
    found: dict[str, list[pl.DataFrame]] = {name: [] for name in ("learning", *axes)}
    for entry in board.entries:
        if entry.epochs:
            key = f"valid_{board.metric.name}"
            values = [epoch[key] for epoch in entry.epochs if key in epoch]
            found["learning"].append(
                pl.DataFrame({"model": entry.name, "epoch": range(1, len(values) + 1), "valid": values})
            )
        for name, points in entry.curves.items():
            found[name].append(pl.DataFrame({"model": entry.name, **points}))
    empty = {name: pl.DataFrame(schema=["model", *axes.get(name, ())]) for name in found}
    return {name: pl.concat(frames) if frames else empty[name] for name, frames in found.items()}


def featured(board: Leaderboard) -> list[Entry]:
    """The winner, its nearest rival, and the named or else the best baseline. More lines would hide each other."""
    measured = [entry for entry in board.entries if board.metric.name in entry.test and entry is not board.winner]
    rivals, baselines = ([e for e in measured if (e.kind == "baseline") == kind] for kind in (False, True))
    return list(dict.fromkeys([board.winner, *rivals[:1], board.contests[0].reference, *baselines[:1]]))[:_MOST_LINES]


def of_curves(board: Leaderboard) -> list[Chart]:
    found, charts = curves(board), []
    for name, (heading, note) in _CURVES.items():
        if lines := _lines(found[name], [entry.name for entry in featured(board)]):
            axis = Axis.covering([value for line in lines.values() for point in line for value in point])
            charts.append(Chart(heading, note, found[name].columns[1:], axis, axis, lines, diagonal=True))
    if lines := _lines(found["learning"], found["learning"]["model"].unique(maintain_order=True)[:_MOST_LINES]):
        x, y = np.concatenate(list(lines.values())).T.tolist()
        note = "The leading models, epoch by epoch. Each keeps its best."
        titles = "epoch", f"valid {board.metric.title}"
        charts.append(Chart("Learning", note, titles, Axis.covering(x, whole=True), Axis.covering(y), lines))
    return charts


def over_time(board: Leaderboard, periods: list[str], figures: dict[str, list[float]]) -> Chart | None:
    lines = {name: [(float(n), y) for n, y in enumerate(own) if not math.isnan(y)] for name, own in figures.items()}
    if not (heights := [y for line in lines.values() for _, y in line]):
        return None
    x = Axis(0, len(periods) - 1, [(0, periods[0]), (len(periods) - 1, periods[-1])])
    return Chart("", "", ("period", board.metric.title), x, Axis.covering(heights), lines)


def _lines(points: pl.DataFrame, names: Sequence[str] | pl.Series) -> dict[str, list[tuple[float, float]]]:
    known = {name: points.filter(model=name).drop("model").fill_nan(None).drop_nulls() for name in names if len(points)}
    return {name: own.rows() for name, own in known.items() if own.height}
