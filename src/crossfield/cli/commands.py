"""The `crossfield` command. Each subcommand imports what it needs, so that `--help` and `predict` start quickly."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import crossfield
from crossfield.errors import require
from crossfield.system.console import command, importing, say
from crossfield.system.workspace import Workspace

_MODEL = "a model folder, or an MLflow runs:/ or models:/ URI"
_ROWS = "a file, a folder or a glob"
_OUT = "a .csv, .tsv, .parquet or .jsonl file"


def main() -> None:
    with command():
        if sys.argv[1:2] == ["train"]:
            with importing():
                from crossfield.cli import app
            app.main()
        else:
            arguments, rest = _parser().parse_known_args()
            # Overrides may follow an option, where argparse no longer expects positionals.
            strays = [word for word in rest if word.startswith("-") or "overrides" not in arguments]
            require(not strays, f"Unknown arguments: {' '.join(strays)}. See crossfield --help.")
            arguments.overrides = [*getattr(arguments, "overrides", ()), *rest]
            arguments.run(arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="crossfield", description="Train, compare and use click and rating models.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(run: Any) -> argparse.ArgumentParser:
        subparser = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        subparser.set_defaults(run=run)
        return subparser

    sub = add(init)
    sub.add_argument("dir", type=Path)
    sub.add_argument("--data", help=f"your own log: {_ROWS}")
    sub.add_argument("overrides", nargs="*", help="what not to infer, such as data.label=clicked or data=criteo")

    commands.add_parser("train", help="Train a model. A Hydra app: overrides, --cfg job, -m.")

    sub = add(predict)
    sub.add_argument("model", help=_MODEL)
    sub.add_argument("rows", help=_ROWS)
    sub.add_argument("--out", type=Path, required=True, help=_OUT)

    sub = add(evaluate)
    sub.add_argument("model", help=_MODEL)
    sub.add_argument("rows", help=_ROWS)
    sub.add_argument("--out", type=Path, help="also write the figures to this JSON file")
    for sub in (commands.choices["predict"], commands.choices["evaluate"]):
        sub.add_argument("overrides", nargs="*", help="how these rows differ, such as data.format.encoding=cp1252")

    sub = add(recommend)
    sub.add_argument("model", help=_MODEL)
    sub.add_argument("--user", action="append", help="a user id; may be repeated. The default is every user")
    sub.add_argument("--users", metavar="FILE", help="users, with any context columns")
    sub.add_argument("-k", "--k", type=int, default=10, help="items for each user (default: 10)")
    sub.add_argument("--candidates", metavar="FILE", help="the items to choose from")
    sub.add_argument("--context", action="append", default=[], metavar="COLUMN=VALUE", help="may be repeated")
    sub.add_argument("--seen", metavar="FILE", help="more user-item pairs to leave out")
    sub.add_argument("--keep-seen", action="store_true", help="do not leave out a user's training items")
    sub.add_argument("--fold-in", metavar="FILE", help="ratings by new users, to recommend for them (MF only)")
    sub.add_argument("--out", type=Path, help=f"{_OUT}; the default prints CSV")

    sub = add(compare)
    sub.add_argument("runs", nargs="*", help="MLflow run ids or names, or out folders. The default is every run")
    sub.add_argument("--filter", default="", help="an MLflow search, such as \"params.`data.name` = 'sample'\"")
    sub.add_argument("--experiment", help="the default is the one in conf/config.yaml")
    sub.add_argument("--out", type=Path, default=Path("outputs/comparison"), help="a folder (default: %(default)s)")

    sub = add(export)
    sub.add_argument("model", help=_MODEL)
    sub.add_argument("--out", type=Path, required=True, help="a folder")

    sub = add(ui)
    sub.add_argument("--port", type=int, default=5000)
    sub.add_argument("--no-browser", action="store_true")

    add(log).add_argument("out", type=Path, help="the run's out folder")
    return parser


def _load(source: str, overrides: list[str] | None = None) -> Any:
    with importing():
        model = crossfield.load(source)
    if overrides:
        model.encoder = model.encoder.reading(dict(override.partition("=")[::2] for override in overrides))
    return model


def init(arguments: argparse.Namespace) -> None:
    """Make a DVC project, on the sample or on your own data."""
    from crossfield.cli.init import create

    create(arguments.dir, arguments.data, arguments.overrides)


def predict(arguments: argparse.Namespace) -> None:
    """Write rows with their predictions."""
    model = _load(arguments.model, arguments.overrides)
    from crossfield.serving.batch import predict_file, require_apart

    require_apart(arguments.out, arguments.rows)
    predict_file(model, arguments.rows, arguments.out)


def evaluate(arguments: argparse.Namespace) -> None:
    """Score a saved model on labelled rows."""
    model = _load(arguments.model, arguments.overrides)
    from crossfield.config import compose
    from crossfield.serving.batch import evaluate_file, require_apart
    from crossfield.system import files

    require_apart(arguments.out, arguments.rows)
    figures = evaluate_file(model, arguments.rows, compose.evaluation(compose.plain(compose.load([]))))
    if arguments.out:
        files.write_json(arguments.out, figures)
    print(json.dumps(figures, indent=1))


def recommend(arguments: argparse.Namespace) -> None:
    """Write each user's best items."""
    model = _load(arguments.model)
    from crossfield.data import sink
    from crossfield.serving.batch import read_whole, require_apart
    from crossfield.serving.recommend import recommend

    require_apart(arguments.out, arguments.users, arguments.candidates, arguments.seen, arguments.fold_in)
    users = read_whole(model, arguments.users) if arguments.users else arguments.user
    if arguments.fold_in:
        known, model = model.catalogue, model.fold_in(read_whole(model, arguments.fold_in))
        users = model.catalogue.users[known.users.height :] if users is None else users
    require(all("=" in pair for pair in arguments.context), "--context takes COLUMN=VALUE.")
    context = dict(pair.split("=", 1) for pair in arguments.context)
    candidates, seen = (source and read_whole(model, source) for source in (arguments.candidates, arguments.seen))
    blocks = recommend(model, users, arguments.k, candidates, context, seen, arguments.keep_seen)
    if arguments.out:
        say(f"Wrote {sink.write(blocks, arguments.out):,} rows to {arguments.out}.")
    else:
        sink.write_text(blocks, sys.stdout.buffer, ",")


def compare(arguments: argparse.Namespace) -> None:
    """Make a leaderboard and a report from any runs on the same rows."""
    with importing():
        from crossfield.config import compose
        from crossfield.evaluation.leaderboard import Leaderboard
        from crossfield.experiment import comparison, tracking
        from crossfield.experiment.record import RunFolder
        from crossfield.system import files

    defaults = compose.plain(compose.load([]))
    experiment = arguments.experiment or defaults["experiment"]
    runs = [RunFolder(Path(name)) for name in arguments.runs if Path(name).is_dir()]
    names = [name for name in arguments.runs if not Path(name).is_dir()]
    with tempfile.TemporaryDirectory() as downloads, files.publishing(arguments.out, "leaderboard.csv") as folder:
        if names or not runs:
            with tracking.opened(Workspace.find(), experiment) as store:
                runs += [
                    store.download_scores(run, Path(downloads) / run) for run in store.find(names, arguments.filter)
                ]
        require(runs, f"The experiment '{experiment}' has no finished training run to compare.")
        board = Leaderboard(runs, compose.evaluation(defaults).resamples)
        print(comparison.publish(board, folder, experiment))
    print(f"Report: {arguments.out / 'report.html'}")


def export(arguments: argparse.Namespace) -> None:
    """Write a model as ONNX, with its vocabularies."""
    model = _load(arguments.model)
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

    scored = RunFolder(arguments.out)
    with tracking.opened(Workspace.find(), scored.record.experiment) as store:
        print(store.log_finished(scored))
