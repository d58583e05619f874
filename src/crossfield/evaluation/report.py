"""One self-contained HTML page of a leaderboard."""

import html
from pathlib import Path

import plotly.graph_objects as go
import polars as pl
from jinja2 import Environment
from plotly.offline import get_plotlyjs

from crossfield.data.summary import part_rows
from crossfield.evaluation import tables, verdicts
from crossfield.evaluation.leaderboard import Leaderboard

_PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b4fb3", "#8c564b", "#9aa000"]
_FIXED = {"blend": "#111827", "baseline": "#9ca3af", "outside": "#b45309"}


def curves(board: Leaderboard) -> dict[str, pl.DataFrame]:
    """Long tables of `model` and two axes. Each model shows its first seed."""
    axes = {"roc": ("false positive rate", "true positive rate"), "calibration": ("predicted", "observed")}
    found: dict[str, list[pl.DataFrame]] = {name: [] for name in ("learning", *axes)}
    for entry in board.entries:
        if entry.history:
            key = f"valid_{board.metric.name}"
            values = [epoch[key] for epoch in entry.history if key in epoch]
            found["learning"].append(
                pl.DataFrame({"model": entry.name, "epoch": range(1, len(values) + 1), "valid": values})
            )
        for name, points in entry.curves.items():
            found[name].append(pl.DataFrame({"model": entry.name, **points}))
    empty = {name: pl.DataFrame(schema=["model", *axes.get(name, ())]) for name in found}
    return {name: pl.concat(frames) if frames else empty[name] for name, frames in found.items()}


class _Charts:
    def __init__(self, board: Leaderboard) -> None:
        self.board, self.title = board, board.metric.title
        models = [entry.name for entry in board.entries if entry.kind == "model"]
        self.colours = {name: _PALETTE[n % len(_PALETTE)] for n, name in enumerate(models)}
        self.colours |= {entry.name: _FIXED[entry.kind] for entry in board.entries if entry.kind != "model"}

    def all(self) -> dict[str, go.Figure]:
        lines = curves(self.board)
        charts = {
            "Gap to the winner, with 95% paired intervals": self.gaps(),
            "Accuracy against training time": self.cost(),
        }
        charts["Learning curves"] = self.lines(lines["learning"], f"validation {self.title}")
        for heading, name in (("ROC curves", "roc"), ("Calibration, in ten bins of equal size", "calibration")):
            if lines[name].height:
                charts[heading] = self.lines(lines[name], lines[name].columns[2])
                top = 1 if name == "roc" else lines[name].drop("model").max_horizontal().max()
                charts[heading].add_shape(type="line", x0=0, y0=0, x1=top, y1=top, line={"dash": "dot", "width": 1})
        return charts

    def gaps(self) -> go.Figure:
        contest = self.board.contests[0]
        figure = self._figure(f"test {self.title} minus {html.escape(contest.reference.name)}'s", "")
        for name, gap in contest.gaps.items():
            if name != "constant":  # so far off that it would squash the rest
                bars = {"array": [gap.high - gap.value], "thickness": 2, "width": 4}
                marker = {"color": self.colours[name], "size": 10}
                figure.add_scatter(
                    x=[gap.value], y=[html.escape(name)], error_x=bars, marker=marker, mode="markers", name=""
                )
        figure.add_vline(0, line={"color": _FIXED["blend"], "width": 1})
        return figure.update_layout(showlegend=False, yaxis={"autorange": "reversed", "type": "category"})

    def cost(self) -> go.Figure:
        figure = self._figure("training seconds", f"test {self.title}")
        for entry in self.board.entries:
            if entry.seconds and self.board.metric.name in entry.test:
                marker = {"color": self.colours[entry.name], "size": 12}
                point = {"x": [entry.seconds], "y": [entry.test[self.board.metric.name]]}
                figure.add_scatter(**point, name=html.escape(entry.name), marker=marker, mode="markers")
        return figure.update_xaxes(type="log", dtick="D2", tickformat="~g")

    def lines(self, points: pl.DataFrame, y_title: str) -> go.Figure:
        _, x, y = points.columns
        figure = self._figure(x, y_title)
        for (name,), own in points.group_by("model", maintain_order=True):
            line, mode = {"color": self.colours[name], "width": 1.6}, "lines+markers" if own.height < 20 else "lines"
            figure.add_scatter(x=own[x].to_list(), y=own[y].to_list(), name=html.escape(name), line=line, mode=mode)
        return figure

    def _figure(self, x_title: str, y_title: str) -> go.Figure:
        margin, font = {"l": 10, "r": 10, "t": 10, "b": 10}, {"family": "system-ui, sans-serif", "color": "#374151"}
        axis = {"gridcolor": "#eef0f3", "automargin": True, "zeroline": False}
        axes = {"xaxis": axis | {"title": x_title}, "yaxis": axis | {"title": y_title}}
        return go.Figure(layout={"template": "none", "height": 330, "margin": margin, "font": font, **axes})


def page(board: Leaderboard, data_name: str) -> str:
    options = {"full_html": False, "include_plotlyjs": False, "config": {"displayModeBar": False}}
    template = Environment(autoescape=True).from_string(Path(__file__).with_name("report.html").read_text("utf-8"))
    return template.render(
        data_name=data_name,
        summary=board.summary,
        parts=board.summary and part_rows(board.summary),
        winner=board.winner.name,
        verdicts=[verdicts.verdict(board, contest) for contest in board.contests],
        notes=verdicts.notes(board),
        tables=list(reversed(tables.tables(board).items())),
        charts=[(heading, chart.to_html(**options)) for heading, chart in _Charts(board).all().items()],
        by_user="group" in board.truth["test"].columns,
        plotly=get_plotlyjs(),
    )
