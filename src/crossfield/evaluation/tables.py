"""The leaderboard as tables."""

import math

from crossfield.evaluation import verdicts
from crossfield.evaluation.entry import Entry
from crossfield.evaluation.intervals import Interval
from crossfield.evaluation.leaderboard import Leaderboard
from crossfield.schema import Json
from crossfield.system.console import as_table
from crossfield.tasks.known import METRICS

Rows = list[dict[str, str]]


def _number(value: float | None, style: str = ".4f") -> str:
    return "" if value is None or math.isnan(value) else format(value, style)


def _filled(rows: Rows) -> Rows:
    """Without the columns that are empty all the way down."""
    used = [key for key in rows[0] if any(row[key] for row in rows)]
    return [{key: row[key] for key in used} for row in rows] if len(used) > 1 else []


def _span(interval: Interval | None, style: str = ".4f") -> str:
    return f"{interval.low:{style}} to {interval.high:{style}}" if interval and math.isfinite(interval.low) else ""


def tables(board: Leaderboard) -> dict[str, Rows]:
    """Titled tables of text. The last is the leaderboard itself."""
    metric, title, entries, contest = board.metric.name, board.metric.title, board.entries, board.contests[0]

    def certainty(entry: Entry) -> dict[str, str]:
        gap = contest.gaps.get(entry.name)
        return {
            "model": entry.name,
            "test": _number(entry.test.get(metric)),
            "95% interval": _span(entry.intervals.get(metric)),
            "seeds": str(len(entry.seeds["test"])) if entry.spread else "",
            "seed sd": _number(entry.spread.get(metric)),
            f"gap to {contest.reference.name}": _number(gap.value if gap else None, "+.4f"),
            "its 95% interval": _span(gap, "+.4f"),
        }

    headers = {name: f"{name} ({mask.sum():,})" for name, mask in board.slices.items()}
    slices = [{"model": e.name} | {h: _number(e.slices.get(name)) for name, h in headers.items()} for e in entries]
    ranked = {e.name: e.test for e in entries if e.kind != "baseline"} | {"popularity": board.popularity}
    ranking = [
        {"model": name} | {verdicts.top_k_title(key): _number(found.get(key)) for key in board.popularity}
        for name, found in ranked.items()
    ]
    main = [
        {"model": e.name, f"valid {title}": _number(e.valid.get(metric))}
        | {each.title: _number(e.test.get(name)) for name, each in METRICS.items()}
        | {"train s": _number(e.seconds, ".1f")}
        for e in entries
    ]
    order = f"validation {title}" if board.chosen_on == "valid" else title
    found = {
        "Top-k over the whole catalogue": _filled(ranking),
        f"Test {title} by what training saw (rows)": _filled(slices),
        f"How sure is the {title}?": _filled([certainty(entry) for entry in entries]),
        f"Leaderboard: {board.truth['test'].height:,} test rows, in order of {order}": _filled(main),
    }
    return {heading: rows for heading, rows in found.items() if rows}


def as_text(board: Leaderboard) -> str:
    blocks = ["\n".join(verdicts.warnings(board))]
    blocks += [f"{heading}\n{as_table(rows)}" for heading, rows in tables(board).items()]
    blocks.append(
        "\n".join([*(verdicts.verdict(board, contest) for contest in board.contests), *verdicts.notes(board)])
    )
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_records(board: Leaderboard) -> list[Json]:
    """One flat record for each entry, at full precision."""
    records = []
    for entry in board.entries:
        record: Json = {"model": entry.name, "seeds": len(entry.seeds["test"]) if entry.kind == "model" else None}
        record |= entry.test | {"train_seconds": entry.seconds} | {f"valid_{k}": v for k, v in entry.valid.items()}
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
    return best | {"valid": models, "winner": board.winner.name}
