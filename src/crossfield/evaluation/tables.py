"""The leaderboard as tables."""

import math
import textwrap

from crossfield.evaluation import verdicts
from crossfield.evaluation.entry import Entry
from crossfield.evaluation.intervals import Interval
from crossfield.evaluation.leaderboard import Leaderboard
from crossfield.schema import Json
from crossfield.system.console import as_table
from crossfield.tasks.known import METRICS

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


def heading(board: Leaderboard) -> str:
    rows = f"{board.truth['test'].height:,} {'test ' * (board.chosen_on == 'valid')}rows"
    return f"Leaderboard: {rows}, in order of {verdicts.ordering(board, board.contests[0])}"


def standing(board: Leaderboard, entry: Entry) -> dict[str, str]:
    """An entry's deciding figure, and its gap to the reference."""
    metric, contest = board.metric, board.contests[0]
    gap = contest.gaps.get(entry.name)
    return {
        "model": entry.name,
        f"valid {metric.title}": number(entry.valid.get(metric.name)),
        f"{'test ' * (board.chosen_on == 'valid')}{metric.title}": number(entry.test.get(metric.name)),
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


def top_k(board: Leaderboard) -> Rows:
    """In its own order, since the winner was not chosen by this."""
    ranked = {entry.name: entry.test for entry in board.entries} | {"popularity": board.popularity}
    first = next(iter(board.popularity), "")
    return filled(
        [
            {"model": name} | {verdicts.top_k_title(key): number(ranked[name].get(key)) for key in board.popularity}
            for name in sorted(ranked, key=lambda name: -ranked[name].get(first, 0))
        ]
    )


def as_text(board: Leaderboard) -> str:
    """What fits a terminal. The report and the CSV have the rest."""
    others = [m for task in board.bootstraps for m in (task.metrics[0], task.loss) if m is not board.metric]
    rows = [
        standing(board, entry)
        | {metric.title: number(entry.test.get(metric.name)) for metric in others}
        | {"train s": number(entry.seconds, ".1f")}
        for entry in board.entries
    ]
    blocks = [
        _wrapped(verdicts.warnings(board)),
        f"{heading(board)}\n{as_table(filled(rows))}",
        "\n".join(_wrapped(verdicts.verdict(board, contest), "  ") for contest in board.contests),
        _wrapped(verdicts.reasons(board)),
        _wrapped([*filter(None, [board.shipped]), *verdicts.notes(board)]),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _wrapped(sentences: list[str], later_indent: str = "") -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(later_indent * bool(n) + sentence) for n, sentence in enumerate(sentences))


def as_records(board: Leaderboard) -> list[Json]:
    """One flat record for each entry, at full precision."""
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
        records.append({key: value for key, value in record.items() if _is_known(value)})
    return records + [{"model": "popularity", **board.popularity, "kind": "baseline"}] * bool(board.popularity)


def _is_known(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else value is not None


def as_metrics(board: Leaderboard) -> Json:
    """For DVC's tables, where experiments are chosen: few figures, and none from the test rows."""
    name = board.metric.name
    models = {entry.name: entry.valid[name] for entry in board.entries if entry.kind == "model" and name in entry.valid}
    best = {f"valid_{name}": board.winner.valid[name]} if name in board.winner.valid else {}
    return best | {"valid": dict(list(models.items())[:_MOST_IN_METRICS]), "winner": board.winner.name}
