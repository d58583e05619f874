"""Leaderboards of any runs, or of saved models on new rows, and their files."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import polars as pl

from crossfield.data import sink
from crossfield.errors import require
from crossfield.evaluation import charts, report, tables, verdicts
from crossfield.evaluation.entry import Entry
from crossfield.evaluation.leaderboard import Leaderboard
from crossfield.evaluation.outside import outside_entry
from crossfield.experiment import entries, tracking
from crossfield.experiment.record import RunFolder
from crossfield.settings.run import Evaluation
from crossfield.system import files
from crossfield.system.console import say
from crossfield.system.workspace import Workspace
from crossfield.tasks.known import PREDICTIONS, TASKS
from crossfield.tasks.ranking import RANKING

if TYPE_CHECKING:
    from crossfield.serving.model import Model


@contextmanager
def found_runs(workspace: Workspace, experiment: str, wanted: Sequence[str], query: str) -> Iterator[list[RunFolder]]:
    """Runs by folder, name or id. With none wanted, all that match the query and share the latest one's rows."""
    runs = [RunFolder(Path(name)) for name in wanted if Path(name).is_dir()]
    names = [name for name in wanted if not Path(name).is_dir()]
    with tempfile.TemporaryDirectory() as downloads:
        if names or not runs:
            with tracking.opened(workspace, experiment) as store:
                runs += [store.download_scores(run, Path(downloads) / run) for run in store.find(names, query)]
        require(runs, f"The experiment '{experiment}' has no finished training run to compare.")
        yield runs if wanted else entries.like_the_first(runs)


def of_runs(runs: list[RunFolder], options: Evaluation, scores: Mapping[str, Any], baseline: str | None) -> Leaderboard:
    """`scores` holds other tools' predictions by name. `baseline` names an entry, or one of its runs."""
    boards: list[Callable[[str | None], Leaderboard]] = []
    for own in entries.by_kind(runs):
        truth, models = entries.shared_truth(own), entries.entries_of(own)
        outside = [] if boards else [outside_entry(name, source, truth) for name, source in scores.items()]
        boards.append(partial(board_of, models, outside, truth, options))
        if baseline and baseline not in [entry.name for entry in (*models, *outside)]:
            baseline = next(
                (e.name for e, seeds in models.items() if any(r.is_called(baseline) for r in seeds)), baseline
            )
    if len(boards) == 1:
        return boards[0](baseline)
    ranking = boards[1](None)
    of_ranking = baseline in [entry.name for entry in ranking.entries]
    board = boards[0](None if of_ranking else baseline)
    board.ranking = boards[1](baseline) if of_ranking else ranking
    return board


def board_of(
    models: dict[Entry, list[RunFolder]],
    others: list[Entry],
    truth: dict[str, pl.DataFrame],
    options: Evaluation,
    baseline: str | None = None,
) -> Leaderboard:
    first = next(iter(models.values()))[0].record
    options = options.model_copy(update=first.config.get("lists") or {})  # as the runs were scored
    board = Leaderboard([*models, *others], truth, first.data, options, baseline)
    board.roles = first.config["data"]
    board.notes += [f"{entry.name} {note}." for entry, seeds in models.items() for note in seeds[0].record.notes]
    return board


def of_models(
    models: Sequence[tuple[str, "Model"]], rows: Any, options: Evaluation, baseline: str | None, history: Any = None
) -> Leaderboard:
    """Named models on labelled rows, which none of them may have seen."""
    from crossfield.serving.labelled import score_labelled
    from crossfield.serving.list_figures import with_shared_ranks

    truth: dict[str, pl.Series] = {}
    listed, used, ranks = [], Counter[str](), RANKING in models[0][1].outputs
    require(
        all((RANKING in m.outputs) == ranks for _, m in models), "Ranking models can be compared only with each other."
    )
    for name, model in models:
        scored = score_labelled(model if history is None else model.with_history(history), rows)
        scored.require_new()
        if ranks:
            scored.rows = with_shared_ranks(scored, options)
        if model.trained is None:
            say(f"{name} does not record its training rows, so make sure that these are not among them.")
        for column in (*(task.truth for task in TASKS.values()), "weight", "group"):
            if column in scored.rows:
                same = truth.setdefault(column, scored.rows[column]).equals(scored.rows[column])
                require(same or column == "group", f"{models[0][0]} and {name} read the {column} differently.")
        predicted = scored.rows.lazy().select(pl.selectors.by_name(PREDICTIONS, require_all=False))
        used[name] += 1
        unique = name if used[name] == 1 else f"{name} ({used[name]})"
        period = f", trained on {model.trained.period}" if model.trained and model.trained.period else ""
        listed.append(Entry(unique, "model", {"test": [predicted]}, f"a saved {model.name}{period}"))
    board = Leaderboard(listed, {"test": pl.DataFrame(truth)}, None, options, baseline)
    board.roles = models[0][1].encoder.roles.model_dump()
    rankers = [(name, cast("Model", model.ranker)) for name, model in models if model.ranker]
    if len(rankers) == len(models):  # with no history, which may hold these very rows
        board.ranking = of_models(rankers, rows, options, baseline)
    return board


def write_results(board: Leaderboard, folder: Path, data_name: str, commit: str | None = None) -> None:
    sink.write([as_frame(board)], folder / "leaderboard.csv")
    (folder / "leaderboard.txt").write_text(tables.as_text(board), "utf-8")
    files.write_json(folder / "metrics.json", tables.as_metrics(board))
    (folder / "report.html").write_text(report.page(board, data_name, commit), "utf-8")
    for name, points in charts.curves(board).items():
        files.write_json(folder / f"{name}.json", points.to_dicts())


def log_results(store: tracking.Store, board: Leaderboard, folder: Path, data_name: str) -> None:
    with store.run(f"leaderboard-{data_name}", {}, {"kind": "leaderboard"}) as run:
        verdict = " ".join(verdicts.verdict(board, board.contests[0]))
        run.tag({"winner": board.winner.name, "mlflow.note.content": verdict})
        if board.summary:
            run.log_data(data_name, board.summary)
        run.upload(*(folder / name for name in ("report.html", "leaderboard.csv", "leaderboard.txt")))


def as_frame(board: Leaderboard) -> pl.DataFrame:
    return pl.DataFrame(tables.as_records(board), infer_schema_length=None)
