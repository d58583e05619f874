"""One self-contained HTML page of a leaderboard, for someone who was not there."""

from datetime import date
from pathlib import Path

import polars as pl
from jinja2 import Environment, StrictUndefined

from crossfield.data.summary import part_rows
from crossfield.evaluation import charts, tables, verdicts
from crossfield.evaluation.baselines import CONSTANT
from crossfield.evaluation.entry import Entry
from crossfield.evaluation.leaderboard import Leaderboard
from crossfield.evaluation.segments import periods
from crossfield.evaluation.tables import number
from crossfield.schema import Json
from crossfield.tasks.known import METRICS


def page(board: Leaderboard, data_name: str, commit: str | None = None) -> str:
    templates = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined)
    folder, contest = Path(__file__).parent, board.contests[0]
    sure = not verdicts.too_little(contest)
    return templates.from_string((folder / "report.html").read_text("utf-8")).render(
        style=(folder / "report.css").read_text("utf-8"),
        board=board,
        tables=tables,
        verdicts=verdicts,
        data_name=data_name,
        sure=sure,
        headline=_headline(board) if sure else "Too little to tell the models apart",
        leads=[(rival, board.lead(board.winner, rival, board.metric)) for rival in charts.featured(board)[1:] if sure],
        facts=_data_facts(board) | {"Report": f"{date.today()}" + (f", at commit {commit[:8]}" if commit else "")},
        standings=tables.filled([tables.standing(board, entry) for entry in board.entries]),
        gaps=_gap_axis(board) if sure else None,
        weak=_weak_rows(board),
        time=_over_time(board) if sure else None,
        curves=charts.of_curves(board),
        metrics=[metric for name, metric in METRICS.items() if any(name in entry.test for entry in board.entries)],
        parts=board.summary and tables.filled(part_rows(board.summary)),
    )


def _headline(board: Leaderboard) -> str:
    name = board.winner.name
    if not board.shipped:
        alone = sum(entry.kind != "baseline" for entry in board.entries) == 1
        return f"How {name} does" if alone else f"{name} comes first"
    if doubt := verdicts.doubt(board):
        return f"Do not ship: {doubt}"
    return f"Ship {name}" if board.beats_baselines() else f"{name} comes first, but a baseline does as well"


def _data_facts(board: Leaderboard) -> dict[str, str]:
    roles, found = board.roles, {}
    if roles.get("label"):
        values = roles.get("positive")
        listed = " or ".join(map(str, values if isinstance(values, list | tuple) else [values]))
        found["Positive"] = (
            f"a row whose “{roles['label']}” is {listed if values else '1 or true'}; called a click here"
        )
    elif roles.get("liked") is not None:
        found["Positive"] = f"a rating of {roles['liked']:g} or more; called a click here"
    if roles.get("rating"):
        found["Rating"] = f"the column “{roles['rating']}”"
    if not roles.get("label") and not roles.get("rating"):
        found["Positive"] = "every row"
    if roles.get("weight") and not board.ranks:
        found["Weights"] = f"“{roles['weight']}” weights the rows in every figure"
    if not board.summary:
        return found | {"Rows": f"{board.truth['test'].height:,} that are new to the models"}
    uses = {"train": "Trained on", "valid": "Chosen on", "test": "Tested on"}
    for part, facts in board.summary["parts"].items():
        found[uses[part]] = ", ".join(filter(None, [f"{facts['rows']:,} rows", facts.get("period")]))
    return found


def _gap_axis(board: Leaderboard) -> charts.Axis | None:
    """Leaves out the constant, which is so far off that it would squash the rest."""
    gaps = board.contests[0].gaps
    near = [gap for name, gap in gaps.items() if name != CONSTANT or len(gaps) == 1]
    return charts.Axis.covering([0, *(end for gap in near for end in (gap.low, gap.high))]) if near else None


def _weak_rows(board: Leaderboard) -> tables.Rows:
    return [
        {"where": segment.name, "rows": f"{segment.rows:,}", board.task.metrics[0].title: number(segment.figure, ".3f")}
        | {"elsewhere": number(segment.elsewhere, ".3f")}
        | {"predicted": f"{segment.predicted:#.3g}", "observed": f"{segment.observed:#.3g}"}
        for segment in (board.explanation.weak if board.explanation else [])
    ]


def _over_time(board: Leaderboard) -> Json | None:
    """The leading entries in each period of the held-out rows, by their first seed."""
    if board.ranks or "time" not in board.truth["test"]:
        return None
    task, shown = board.task, [entry for entry in charts.featured(board) if entry.name != CONSTANT]
    parts = [part for part in board.truth if all(part in entry.seeds for entry in shown)]
    truth = pl.concat([board.truth[part] for part in parts])
    groups = pl.DataFrame({"period": periods(truth["time"])}).with_row_index().group_by("period").agg("index")
    rows = {period: index.to_numpy() for period, index in zip(*groups.sort("period"), strict=True)}
    if len(rows) < 2:
        return None

    def predictions(entry: Entry) -> pl.Series:
        return pl.concat([pl.Series(entry.column(part, task.prediction)[0], dtype=pl.Float64) for part in parts])

    outcomes, predicted = task.outcomes(truth), {entry.name: predictions(entry).to_numpy() for entry in shown}
    figures = {
        name: [board.metric.measure(outcomes[r], own[r]) for r in rows.values()] for name, own in predicted.items()
    }
    table = [
        {"period": period, "rows": f"{len(own):,}", board.metric.title: number(figure, ".3f")}
        | {"predicted": f"{outcomes[own].mean(predicted[board.winner.name][own]):#.3g}"}
        | {"observed": f"{outcomes[own].mean(outcomes.truth[own]):#.3g}"}
        for (period, own), figure in zip(rows.items(), figures[board.winner.name], strict=True)
    ]
    which = "validation and test" if len(parts) > 1 else "test"
    return {"chart": charts.over_time(board, list(rows), figures), "table": table, "rows": which}
