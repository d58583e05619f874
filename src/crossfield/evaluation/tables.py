"""The leaderboard in words and tables."""

import io
import math
import re

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from crossfield.evaluation.leaderboard import Contest, Entry, Leaderboard
from crossfield.evaluation.metrics import LOWER_IS_BETTER
from crossfield.schema import Json

Rows = list[dict[str, str]]
TITLES = {"auc": "AUC", "user_auc": "user AUC", "log_loss": "log loss", "rig": "RIG", "ece": "ECE"}
TITLES |= {"rmse": "RMSE", "mae": "MAE"}


def _number(value: float | None, style: str = ".4f") -> str:
    return "" if value is None or math.isnan(value) else format(value, style)


def _filled(rows: Rows) -> Rows:
    """Without the columns that are empty all the way down."""
    used = [key for key in rows[0] if any(row[key] for row in rows)]
    return [{key: row[key] for key in used} for row in rows] if len(used) > 1 else []


def tables(board: Leaderboard) -> dict[str, Rows]:
    """Titled tables of text. The last is the leaderboard itself."""
    title, entries, contest = TITLES[board.metric], board.entries, board.contests[0]

    def certainty(entry: Entry) -> dict[str, str]:
        own, gap = entry.intervals.get(board.metric), contest.gaps.get(entry.name)
        return {
            "model": entry.name,
            "valid": _number(entry.valid.get(board.metric)),
            "test": _number(entry.test.get(board.metric)),
            "seeds": str(len(entry.runs)) if entry.kind == "model" else "",
            "seed sd": _number(entry.spread.get(board.metric)),
            "95% interval": f"{own.low:.4f} to {own.high:.4f}" if own else "",
            "gap to winner": f"{gap.value:+.4f} ± {gap.high - gap.value:.4f}" if gap else "",
        }

    headers = {name: f"{name} ({mask.sum():,})" for name, mask in board.slices.items()}
    slices = [{"model": e.name} | {h: _number(e.slices.get(name)) for name, h in headers.items()} for e in entries]
    ranked = {e.name: e.test for e in entries if e.kind != "baseline"} | {"popularity": board.popularity}
    ranking = [
        {"model": name}
        | {key.replace("_at_", "@").replace("ndcg", "NDCG"): _number(found.get(key)) for key in board.popularity}
        for name, found in ranked.items()
    ]
    main = [
        {"model": e.name}
        | {TITLES[key]: _number(e.test.get(key)) for key in TITLES}
        | {"train s": _number(e.seconds, ".1f")}
        for e in entries
    ]
    found = {
        "Top-k over the whole catalogue": _filled(ranking),
        f"Test {title} by what training saw (rows)": _filled(slices),
        f"How sure is the {title}?": _filled([certainty(entry) for entry in entries]),
        f"Leaderboard: {board.truth['test'].height:,} test rows, in order of validation {title}": _filled(main),
    }
    return {heading: rows for heading, rows in found.items() if rows}


def verdict(contest: Contest) -> str:
    sign = -1 if contest.metric in LOWER_IS_BETTER else 1
    level = [name for name, gap in contest.gaps.items() if not gap.excludes_zero]
    ahead = [name for name, gap in contest.gaps.items() if gap.excludes_zero and sign * gap.value > 0]
    words = f"{contest.title}, by validation {TITLES[contest.metric]}: {contest.winner.name}."
    if level:
        words += f" Cannot be told from it on the test rows: {', '.join(level)}."
    if ahead:
        words += f" Ahead of it on the test rows: {', '.join(ahead)}."
    if len(level) + len(ahead) < len(contest.gaps):
        words += f" {'All others are' if level or ahead else 'All its rivals are'} behind it at 95%."
    return words


def notes(board: Leaderboard) -> list[str]:
    single = any(entry.kind == "model" and len(entry.runs) == 1 for entry in board.entries)
    return (
        board.notes
        + ["With one seed, intervals leave out the noise between seeds; list more in conf/pipeline.yaml."] * single
    )


def as_text(board: Leaderboard) -> str:
    console = Console(file=io.StringIO(), width=200, color_system=None)
    for heading, rows in tables(board).items():
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
        for key in rows[0]:
            table.add_column(Text(key if key == "model" else f" {key}"), justify="left" if key == "model" else "right")
        for row in rows:
            table.add_row(*(Text(cell if key == "model" else f" {cell}") for key, cell in row.items()))
        console.print(Text(f"\n{heading}"), table)
    text = re.sub(r" +\n", "\n", console.file.getvalue())  # type: ignore[attr-defined]
    return "\n".join([text, *map(verdict, board.contests), *notes(board), ""])


def as_records(board: Leaderboard) -> list[Json]:
    """One flat record for each entry, at full precision."""
    records = []
    for entry in board.entries:
        record: Json = {"model": entry.name, "seeds": len(entry.runs) if entry.kind == "model" else None}
        record |= entry.test | {"train_seconds": entry.seconds} | {f"valid_{k}": v for k, v in entry.valid.items()}
        record |= {f"{name}_sd": value for name, value in entry.spread.items()}
        bounds = entry.intervals | ({"gap": gap} if (gap := board.contests[0].gaps.get(entry.name)) else {})
        record |= {"gap": gap.value} if gap else {}
        record |= {f"{name}_{end}": getattr(i, end) for name, i in bounds.items() for end in ("low", "high")}
        record |= {f"{board.metric}_{name.replace(' ', '_')}": value for name, value in entry.slices.items()}
        records.append({key: value for key, value in record.items() if value is not None and value == value})
    return records + [{"model": "popularity", **board.popularity}] * bool(board.popularity)
