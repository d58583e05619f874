"""The `crossfield` command and its arguments."""

import argparse
import sys
from pathlib import Path
from typing import Any

from crossfield.cli.commands import compare, evaluate, export, init, log, predict, promote, recommend, split, ui
from crossfield.errors import require
from crossfield.system.console import command, importing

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
            # Overrides and runs may follow an option, where argparse no longer expects positionals.
            listed = vars(arguments).get("overrides", vars(arguments).get("runs"))
            strays = [word for word in rest if word.startswith("-") or listed is None]
            require(not strays, f"Unknown arguments: {' '.join(strays)}. See crossfield --help.")
            if listed is not None:
                listed += rest
            arguments.run(arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="crossfield", description="Train, compare and use click, rating and ranking models."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(run: Any) -> argparse.ArgumentParser:
        subparser = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        subparser.set_defaults(run=run)
        return subparser

    sub = add(init)
    sub.add_argument("dir", type=Path)
    sub.add_argument("--data", help=f"your own log: {_ROWS}")
    sub.add_argument("--upgrade", action="store_true", help="bring a project of an earlier release up to date")
    sub.add_argument("overrides", nargs="*", help="what not to infer, such as data.label=clicked or data=criteo")

    commands.add_parser("train", help="Train a model. A Hydra app: overrides, --cfg job, -m.")

    sub = add(split)
    sub.add_argument("--out", type=Path, required=True, help="a folder for train, valid and test.parquet")
    sub.add_argument("overrides", nargs="*", help="as for train, such as data.path=log.csv")

    sub = add(predict)
    sub.add_argument("model", help=_MODEL)
    sub.add_argument("rows", help=_ROWS)
    sub.add_argument("--out", type=Path, required=True, help=_OUT)

    sub = add(evaluate)
    sub.add_argument("model", help=_MODEL)
    sub.add_argument("rows", help=_ROWS)
    sub.add_argument("--by", action="append", default=[], metavar="COLUMN", help="figures for each value; or `day`")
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
    sub.add_argument(
        "--keep-seen",
        action=argparse.BooleanOptionalAction,
        help="offer a user's own items too (default: only if users come back to items)",
    )
    sub.add_argument("--by-prediction", action="store_true", help="order by click probability or rating alone")
    sub.add_argument("--fold-in", metavar="FILE", help="events or ratings of new users, to recommend for them")
    sub.add_argument("--out", type=Path, help=f"{_OUT}; the default prints CSV")

    sub = add(compare)
    sub.add_argument(
        "runs", nargs="*", help="MLflow run ids or names, or out folders. The default is all on the latest rows"
    )
    sub.add_argument("--scores", action="append", default=[], metavar="NAME=FILE", help="another tool's predictions")
    sub.add_argument("--baseline", metavar="NAME", help="measure the gaps from this entry")
    sub.add_argument("--rows", metavar="FILE", help="compare saved models on these new labelled rows")
    sub.add_argument("--filter", default="", help="an MLflow search, such as \"params.`data.name` = 'sample'\"")
    sub.add_argument("--experiment", help="the default is the one in conf/config.yaml")
    sub.add_argument("--out", type=Path, default=Path("outputs/comparison"), help="a folder (default: %(default)s)")

    sub = add(promote)
    target = sub.add_mutually_exclusive_group(required=True)
    target.add_argument("model", nargs="?", help=_MODEL)
    target.add_argument("--version", type=int, metavar="N", help="a version in the registry, to roll back")
    sub.add_argument("--rows", metavar="FILE", help="new labelled rows; refuse a model that is worse on them")

    sub = add(export)
    sub.add_argument("model", help=_MODEL)
    sub.add_argument("--out", type=Path, required=True, help="a folder")

    sub = add(ui)
    sub.add_argument("--port", type=int, default=5000)
    sub.add_argument("--no-browser", action="store_true")

    add(log).add_argument("out", type=Path, help="the run's out folder")
    for name in ("predict", "evaluate", "recommend", "compare", "promote"):
        events = "events since training, with their times and outcomes"
        commands.choices[name].add_argument("--history", metavar="LOG", help=events)
    for name in ("predict", "evaluate", "recommend", "compare", "promote", "export"):
        trust = "let a model import this class of your own, outside its project"
        commands.choices[name].add_argument("--allow", action="append", default=[], metavar="CLASS", help=trust)
    return parser
