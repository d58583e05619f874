"""From finished runs to a leaderboard on disk and in MLflow."""

import tempfile
from pathlib import Path

import polars as pl

from crossfield.data import sink
from crossfield.errors import require
from crossfield.evaluation import report, tables
from crossfield.evaluation.leaderboard import Leaderboard
from crossfield.experiment import tracking
from crossfield.experiment.record import LEFT_OUT, RunFolder, RunRecord
from crossfield.schema import Json
from crossfield.settings.run import Evaluation
from crossfield.system import files
from crossfield.system.workspace import Workspace


def gather(models: list[Path], options: Evaluation) -> Leaderboard:
    """The leaderboard of the pipeline's stage outputs."""
    reasons = [
        f"Left out: {(folder / LEFT_OUT).read_text('utf-8')}" for folder in models if (folder / LEFT_OUT).exists()
    ]
    runs = [RunFolder(seed) for folder in models for seed in sorted(folder.glob("seed*"))]
    require(runs, "\n".join(["The data allows none of the pipeline's models.", *reasons]))
    board = Leaderboard(runs, options.resamples)
    board.notes += reasons
    return board


def crown(board: Leaderboard, folder: Path, options: Evaluation, experiment: str) -> None:
    """For the runs of one pipeline, which share an encoder: saves the blend, ranks, and registers the winner."""
    from crossfield.serving.model import Model
    from crossfield.serving.ranking import Ranking
    from crossfield.serving.storage import read_model

    first = {entry.name: entry.runs[0] for entry in board.entries if entry.kind == "model"}
    models = {name: read_model(run.folder) for name, run in first.items()}
    if board.blend:
        runs, outputs = board.blend.members()
        parts = [read_model(run.folder) for run in runs]
        widest = max(parts, key=lambda part: len(part.encoder.fields))
        models["blend"] = Model("blend", widest.encoder, [part.members[0] for part in parts], outputs, widest.catalogue)

    if catalogue := next(iter(models.values())).catalogue:
        ranking = Ranking(catalogue, board.truth["test"], board.truth["valid"], options)
        board.popularity = ranking.of_popularity()
        for entry in board.entries:
            entry.test |= ranking.of_model(models[entry.name]) if entry.name in models else {}
        if board.popularity:
            board.notes.append(f"Top-k ranks {catalogue.items.height:,} items for {len(ranking.users):,} test users.")

    with tracking.opened(Workspace.find(), experiment) as store, tempfile.TemporaryDirectory(dir=folder) as scratch:
        run_ids = {run.folder: store.log_finished(run) for e in board.entries if e.kind == "model" for run in e.runs}
        if board.blend:
            models["blend"].save(Path(scratch) / "model")
            blend = _record_blend(board, Path(scratch))
            run_ids[blend.folder] = store.log_finished(blend)
        best_seed = max(board.winner.runs, key=lambda run: run.record.metrics["valid"].get("auc", 0))
        champion = blend if board.winner.kind == "blend" else best_seed
        board.notes.append(f"The winner is registered as {store.register_champion(run_ids[champion.folder])}")
        read_model(champion.folder).save(folder / "champion")


def _record_blend(board: Leaderboard, folder: Path) -> RunFolder:
    assert board.blend is not None
    entry = next(entry for entry in board.entries if entry.kind == "blend")
    runs, outputs = board.blend.members()
    line = outputs.click or outputs.rating
    assert line is not None
    weights = {run.record.run_name: weight for run, weight in zip(runs, line.weights, strict=True)}
    record: Json = {key: getattr(runs[0].record, key) for key in ("data", "tags", "experiment")}
    record |= {"name": "blend", "run_name": f"blend-{runs[0].record.config['data']['name']}", "history": []}
    record |= {"config": {"model": {"name": "blend", "weights": weights}}, "train_seconds": entry.seconds}
    return RunFolder.write(folder, RunRecord(**record), {}, {"valid": entry.valid, "test": entry.test})


def publish(board: Leaderboard, folder: Path, experiment: str) -> str:
    """Writes the leaderboard's files into `folder`, logs them, and returns the text for the terminal."""
    records = tables.as_records(board)
    data_name = next(entry for entry in board.entries if entry.runs).runs[0].record.config["data"]["name"]
    sink.write([pl.DataFrame(records)], folder / "leaderboard.csv")
    headline = [*tables.TITLES, "train_seconds", *board.popularity]
    files.write_json(folder / "metrics.json", {r["model"]: {k: r[k] for k in headline if k in r} for r in records})
    (folder / "report.html").write_text(report.page(board, data_name), "utf-8")
    for name, points in report.curves(board).items():
        files.write_json(folder / f"{name}.json", points.to_dicts())
    text = tables.as_text(board)
    (folder / "leaderboard.txt").write_text(text, "utf-8")

    with (
        tracking.opened(Workspace.find(), experiment) as store,
        store.run(f"leaderboard-{data_name}", {}, {"kind": "leaderboard"}) as run,
    ):
        run.tag({"winner": board.winner.name, "mlflow.note.content": tables.verdict(board.contests[0])})
        run.upload(*(folder / name for name in ("report.html", "leaderboard.csv", "leaderboard.txt")))
    return text
