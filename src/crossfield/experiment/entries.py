"""Finished runs as the entries of a leaderboard."""

from collections import Counter

import numpy as np
import polars as pl

from crossfield.errors import require
from crossfield.evaluation.entry import STALE, STALE_VALID, Entry
from crossfield.experiment.record import RANKING_TRUTH, TRUTH, RunFolder
from crossfield.schema import flatten
from crossfield.tasks.known import TASKS

HELD_OUT = ("valid", "test")
_BEYOND_CHANCE = 30  # changes of outcome from row to row, after which equal outcomes mean equal rows


def entries_of(runs: list[RunFolder]) -> dict[Entry, list[RunFolder]]:
    """Runs that differ only in their seed are one entry. Namesakes are told apart by the settings that differ."""
    recipes: dict[str, dict[int, RunFolder]] = {}
    for run in runs:
        recipes.setdefault(run.record.recipe, {}).setdefault(run.record.seed, run)
    groups = [[seeds[seed] for seed in sorted(seeds)] for seeds in recipes.values()]
    entries, used = {}, Counter[str]()
    for group in groups:
        first = group[0].record
        own = flatten(first.config)
        others = [flatten(g[0].record.config) for g in groups if g[0].record.name == first.name]
        keys = [
            key for key in own if key not in ("seed", "out") and any(o.get(key, own[key]) != own[key] for o in others)
        ]
        name = " ".join([first.name, *(f"{key.rpartition('.')[2]}={own[key]}" for key in keys[:3])])
        used[name] += 1
        entry = Entry(
            name if used[name] == 1 else f"{name} ({used[name]})",
            "model",
            {
                part: [run.rows(part) for run in group]
                for part in (*HELD_OUT, STALE_VALID, STALE)
                if part in first.metrics
            },
            about=first.about,
            seconds=float(np.mean([run.record.train_seconds for run in group])),
            epochs=first.history,
        )
        entries[entry] = group
    return entries


def by_kind(runs: list[RunFolder]) -> list[list[RunFolder]]:
    """Those that predict clicks or ratings, and then those that rank, as far as there are any."""
    return [own for ranks in (False, True) if (own := [run for run in runs if run.ranks == ranks])]


def shared_truth(runs: list[RunFolder]) -> dict[str, pl.DataFrame]:
    """The held-out rows, with every column that any of the runs knows."""
    truth = {part: _truth(runs[0], part) for part in HELD_OUT}
    for run in runs[1:]:
        require(
            _same_lists(runs[0], run),
            f"{runs[0].record.run_name} and {run.record.run_name} differ in evaluation.k, evaluation.ranking_users or "
            "data.repeats, so their lists cannot be compared.",
        )
        for part, rows in truth.items():
            own = _truth(run, part)
            require(
                _same_rows(rows, own, run.record.data["rows"][part] == runs[0].record.data["rows"][part]),
                f"{runs[0].record.run_name} and {run.record.run_name} were scored on different {part} rows, labels or "
                "weights, so they cannot be compared. To compare their saved models on new rows, add --rows FILE.",
            )
            truth[part] = rows.hstack(own.drop(rows.columns, strict=False))
    return truth


def like_the_first(runs: list[RunFolder]) -> list[RunFolder]:
    """Those on the first one's rows. Of the ones that rank, those whose lists are like the first of them."""
    kept = [run for run in runs if _same_parts(runs[0], run)]
    first_ranking = next((run for run in kept if run.ranks), kept[0])
    return [run for run in kept if _same_lists(first_ranking, run)]


def _same_parts(first: RunFolder, other: RunFolder) -> bool:
    digests = first.record.data["rows"], other.record.data["rows"]
    return all(_same_rows(_truth(first, p), _truth(other, p), digests[0][p] == digests[1][p]) for p in HELD_OUT)


def _same_lists(first: RunFolder, other: RunFolder) -> bool:
    def terms(run: RunFolder) -> tuple[int, int, bool]:
        lists = run.record.config["lists"]
        return lists["k"], lists["ranking_users"], run.record.data["habits"]["repeats"]

    return not (first.ranks and other.ranks) or terms(first) == terms(other)


def _truth(run: RunFolder, part: str) -> pl.DataFrame:
    return run.rows(part).select(pl.selectors.by_name(*TRUTH, *RANKING_TRUTH, require_all=False)).collect()


def _same_rows(first: pl.DataFrame, other: pl.DataFrame, same_source: bool) -> bool:
    """A log with a column added is another source, but its rows are the same."""
    outcomes = [task.truth for task in TASKS.values() if task.truth in first and task.truth in other]
    if first.height != other.height or not all(first[name].equals(other[name]) for name in outcomes):
        return False
    if "weight" in first and "weight" in other and not np.allclose(first["weight"], other["weight"]):
        return False
    return same_source or any((first[name].diff() != 0).sum() >= _BEYOND_CHANCE for name in outcomes)
