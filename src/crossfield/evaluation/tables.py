"""The leaderboard as tables."""

import math
import textwrap

import polars as pl

from crossfield.evaluation import verdicts
from crossfield.evaluation.entry import Entry
from crossfield.evaluation.intervals import Interval
from crossfield.evaluation.leaderboard import Leaderboard
from crossfield.schema import Json
from crossfield.system.console import as_table
from crossfield.tasks.known import METRICS, at_k
from crossfield.tasks.ranking import RANKING

Rows = list[dict[str, str]]
_WIDTH = 110
_MOST_IN_METRICS = 3  # models; DVC gives each a column


def number(value: float | None, style: str = ".4f") -> str:
    return "" if value is None or math.isnan(value) else format(value, style)


def span(interval: Interval | None, style: str = ".4f") -> str:
    return f"{interval.low:{style}} to {interval.high:{style}}" if interval and math.isfinite(interval.low) else ""


def filled(rows: Rows) -> Rows:
    """Without the columns that are empty all the way down, or the rows that are empty past their name."""
    used = [key for key in rows[0] if any(row[key] for row in rows)] if rows else []
    return [{key: row[key] for key in used} for row in rows if any(row[key] for key in used[1:])]


def _tested(board: Leaderboard) -> str:
    """Rows are called test rows only where there are validation rows too."""
    return "test " if board.chosen_on == "valid" else ""


def heading(board: Leaderboard) -> str:
    test, tested = board.truth["test"], _tested(board)
    order = f"in order of {verdicts.ordering(board, board.contests[0])}"
    if not board.ranks:
        return f"Leaderboard: {test.height:,} {tested}rows, {order}"
    users = test.filter(pl.col(RANKING.truth) > 0)["group"].n_unique()
    return f"Ranking leaderboard: the top {board.options.k} of the whole catalogue for {users:,} {tested}users, {order}"


def standing(board: Leaderboard, entry: Entry) -> dict[str, str]:
    """An entry's deciding figure, and its gap to the reference."""
    metric, contest = board.metric, board.contests[0]
    gap = contest.gaps.get(entry.name)
    return {
        "model": entry.name,
        f"valid {metric.title}": number(entry.valid.get(metric.name)),
        f"{_tested(board)}{metric.title}": number(entry.test.get(metric.name)),
        "stale": number((entry.stale or entry.test).get(metric.name)) if board.reads_history else "",
        "seed sd": number(entry.spread.get(metric.name)),
        f"gap to {contest.reference.name}": number(gap.value if gap else None, "+.4f"),
        "95% interval": span(gap, "+.4f"),
    }


def all_figures(board: Leaderboard) -> Rows:
    return filled(
        [
            {"model": entry.name}
            | {metric.title: number(entry.test.get(name)) for name, metric in METRICS.items()}
            | {f"95% interval of {board.metric.title}": span(entry.intervals.get(board.metric.name))}
            | {"train s": number(entry.seconds, ".1f")}
            for entry in board.entries
        ]
    )


def by_novelty(board: Leaderboard) -> Rows:
    """The deciding figure for the users and items that training saw, and for the others."""
    headers = {name: f"{name} ({mask.sum():,})" for name, mask in board.slices.items()}
    return filled(
        [{"model": e.name} | {h: number(e.slices.get(name)) for name, h in headers.items()} for e in board.entries]
    )


def overview(board: Leaderboard) -> Rows:
    others = [m for task in board.bootstraps for m in (task.metrics[0], task.loss) if m is not board.metric]
    return filled(
        [
            standing(board, entry)
            | {metric.title: number(entry.test.get(metric.name)) for metric in others}
            | {"train s": number(entry.seconds, ".1f")}
            for entry in board.entries
        ]
    )


def as_text(board: Leaderboard) -> str:
    """What fits a terminal. The report and the CSV have the rest."""
    blocks = []
    for own in board.with_ranking:
        blocks += [
            _wrapped(verdicts.warnings(own)),
            f"{heading(own)}\n{as_table(overview(own))}",
            "\n".join(_wrapped(verdicts.verdict(own, contest), "  ") for contest in own.contests),
            _wrapped(verdicts.reasons(own)),
            _wrapped([*filter(None, [own.shipped]), *verdicts.notes(own)]),
        ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _wrapped(sentences: list[str], later_indent: str = "") -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(later_indent + sentence if n else sentence) for n, sentence in enumerate(sentences))


def as_records(board: Leaderboard) -> list[Json]:
    """One flat record for each entry, at full precision. Only one is the `winner`."""
    renamed = {"winner": "ranking_winner"} | {key: f"ranking_{key}" for key in ("gap", "gap_low", "gap_high")}
    ranking = _records(board.ranking) if board.ranking else []
    return _records(board) + [{renamed.get(k, k): v for k, v in own.items()} | {"winner": False} for own in ranking]


def _records(board: Leaderboard) -> list[Json]:
    records = []
    for entry in board.entries:
        record: Json = {"model": entry.name, "seeds": len(entry.seeds["test"]) if entry.kind == "model" else None}
        record |= entry.test | {"train_seconds": entry.seconds} | {f"valid_{k}": v for k, v in entry.valid.items()}
        record |= {f"stale_{name}": value for name, value in entry.stale.items()}
        record |= {f"{name}_sd": value for name, value in entry.spread.items()}
        bounds = entry.intervals | ({"gap": gap} if (gap := board.contests[0].gaps.get(entry.name)) else {})
        record |= {"gap": gap.value} if gap else {}
        record |= {f"{name}_{end}": getattr(i, end) for name, i in bounds.items() for end in ("low", "high")}
        record |= {f"{board.metric.name}_{name.replace(' ', '_')}": value for name, value in entry.slices.items()}
        record |= {"kind": entry.kind, "winner": entry is board.winner}
        records.append(at_k({key: value for key, value in record.items() if _is_known(value)}, board.options.k))
    return records


def _is_known(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else value is not None


def as_metrics(board: Leaderboard) -> Json:
    """For DVC's tables, where experiments are chosen: few figures, and none from the test rows."""
    name = board.metric.name
    models = {entry.name: entry.valid[name] for entry in board.entries if entry.kind == "model" and name in entry.valid}
    best = {f"valid_{name}": board.winner.valid[name]} if name in board.winner.valid else {}
    if board.ranking and board.ranking.winner.valid:
        best[f"valid_{board.ranking.metric.name}"] = board.ranking.winner.valid[board.ranking.metric.name]
    return best | {"valid": dict(list(models.items())[:_MOST_IN_METRICS]), "winner": board.winner.name}
