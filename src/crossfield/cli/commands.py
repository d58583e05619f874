"""What each command does. Each imports what it needs, so that `--help` and `predict` start quickly."""

import argparse
import json
import os
import sys
from typing import Any

import crossfield
from crossfield.errors import require
from crossfield.system.console import as_table, importing, say
from crossfield.system.workspace import Workspace


def _load(arguments: argparse.Namespace) -> Any:
    with importing():
        model = crossfield.load(arguments.model, allow=arguments.allow)
    if overrides := getattr(arguments, "overrides", None):
        model.encoder = model.encoder.reading(dict(override.partition("=")[::2] for override in overrides))
    if getattr(arguments, "history", None):
        model = model.with_history(arguments.history)
    return model


def init(arguments: argparse.Namespace) -> None:
    """Make a DVC project, on the sample or on your own data."""
    if arguments.upgrade:
        from crossfield.cli.upgrade import upgrade

        require(not (arguments.data or arguments.overrides), "--upgrade takes no --data and no overrides.")
        upgrade(arguments.dir)
    else:
        from crossfield.cli.init import create

        create(arguments.dir, arguments.data, arguments.overrides)


def split(arguments: argparse.Namespace) -> None:
    """Write the train, valid and test rows with a row_id, for another tool to learn from."""
    from crossfield.config import compose
    from crossfield.data.parts import write_parts
    from crossfield.data.prepare import prepared

    run = compose.run_settings(arguments.overrides)
    write_parts(run.data, prepared(run.data, run.workspace), arguments.out)
    say(f"Wrote {arguments.out}. Add predictions for its rows with: crossfield compare --scores NAME=FILE")


def predict(arguments: argparse.Namespace) -> None:
    """Write rows with their predictions."""
    model = _load(arguments)
    from crossfield.serving.batch import predict_file, require_apart

    require_apart(arguments.out, arguments.rows, arguments.history)
    predict_file(model, arguments.rows, arguments.out)


def evaluate(arguments: argparse.Namespace) -> None:
    """Score a saved model on labelled rows."""
    model = _load(arguments)
    from crossfield.data import sink
    from crossfield.experiment import asking
    from crossfield.serving.batch import require_apart
    from crossfield.system import files

    require_apart(arguments.out, arguments.rows, arguments.history)
    figures = asking.evaluate(model, arguments.rows, arguments.by)
    if arguments.out and arguments.by and arguments.out.suffix.lower() != ".json":
        sink.write([asking.segments_frame(figures)], arguments.out)
    elif arguments.out:
        files.write_json(arguments.out, figures)
    segments = figures.pop("by", {})
    print(json.dumps(figures, indent=1))
    for name, records in segments.items():
        rows = [{name if key == "value" else key: _cell(value) for key, value in own.items()} for own in records]
        print(f"\n{as_table(rows)}")


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)


def recommend(arguments: argparse.Namespace) -> None:
    """Write each user's best items."""
    model = _load(arguments)
    from crossfield.data import sink
    from crossfield.schema import column_name
    from crossfield.serving.batch import read_whole, require_apart
    from crossfield.serving.recommend import recommend

    require_apart(
        arguments.out, arguments.users, arguments.candidates, arguments.seen, arguments.fold_in, arguments.history
    )
    users = read_whole(model, arguments.users) if arguments.users else arguments.user
    if arguments.fold_in:
        events = read_whole(model, arguments.fold_in)
        model, user = model.fold_in(events), model.encoder.roles.user
        if users is None:
            headers = [name for name in events.columns if column_name(name) == user]
            users = events.select(headers).unique(maintain_order=True)
    require(all("=" in pair for pair in arguments.context), "--context takes COLUMN=VALUE.")
    context = dict(pair.split("=", 1) for pair in arguments.context)
    candidates, seen = (source and read_whole(model, source) for source in (arguments.candidates, arguments.seen))
    blocks = recommend(
        model, users, arguments.k, candidates, context, seen, arguments.keep_seen, arguments.by_prediction
    )
    if arguments.out:
        say(f"Wrote {sink.write(blocks, arguments.out):,} rows to {arguments.out}.")
    else:
        sink.write_text(blocks, sys.stdout.buffer, ",")


def compare(arguments: argparse.Namespace) -> None:
    """Make a leaderboard and a report: of runs on the same rows, or of saved models on new ones."""
    with importing():
        from crossfield.evaluation import tables
        from crossfield.experiment.asking import Comparison

    scores = dict(pair.partition("=")[::2] for pair in arguments.scores)
    require(all(scores) and all(scores.values()), "--scores takes NAME=FILE.")
    require(len(scores) == len(arguments.scores), "Two --scores have the same name.")
    options = (
        arguments.rows,
        arguments.baseline,
        arguments.filter,
        arguments.experiment,
        arguments.allow,
        arguments.history,
    )
    print(tables.as_text(Comparison(arguments.runs, scores, *options).leaderboard(arguments.out)))
    print(f"Report: {arguments.out / 'report.html'}")


def promote(arguments: argparse.Namespace) -> None:
    """Put a model in production, by moving the registry's alias `champion` to it."""
    with importing():
        from crossfield.config import compose
        from crossfield.experiment import promotion, tracking

    project = compose.project()
    with tracking.opened(Workspace.find(), project.experiment) as store:
        registry = tracking.Registry(store, project.champion)
        source = arguments.model or registry.uri(arguments.version)
        print(
            promotion.promote(registry, source, arguments.rows, project.evaluation, arguments.allow, arguments.history)
        )


def export(arguments: argparse.Namespace) -> None:
    """Write a model as ONNX, with its vocabularies."""
    model = _load(arguments)
    from crossfield.serving.export import export

    export(model, arguments.out)
    say(f"Wrote {arguments.out / 'model.onnx'}.")


def ui(arguments: argparse.Namespace) -> None:
    """Open MLflow on the runs table."""
    with importing():
        from crossfield.config import compose
        from crossfield.experiment.tracking.ui import serve

    serve(
        Workspace.find(), compose.load([]).experiment, arguments.port, browse=not arguments.no_browser and os.isatty(1)
    )


def log(arguments: argparse.Namespace) -> None:
    """Record a finished run that MLflow missed."""
    with importing():
        from crossfield.experiment import tracking
        from crossfield.experiment.record import RunFolder

    run = RunFolder(arguments.out)
    with tracking.opened(Workspace.find(), run.record.experiment) as store:
        print(store.log_finished(run))
