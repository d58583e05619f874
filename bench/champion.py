"""The pipeline's champion from a training file alone, scored on the test file. docs/accuracy.md has the method."""

import argparse
import time
from pathlib import Path

import polars as pl
from harness import call
from peers import lists

import crossfield
from crossfield.tasks.known import figures

# The figure, and the column to take away.
TARGETS = {"click": ("auc", "rating"), "rating": ("rmse", "click"), "ranking": ("ndcg", "rating")}


def measure(source: Path, target: str, overrides: list[str]) -> str:
    metric, other = TARGETS[target]
    parts = {part: pl.read_csv(source / f"{part}.csv", infer_schema=False) for part in ("train", "valid", "test")}
    train, valid, test = (rows.drop(other, strict=False) for rows in parts.values())
    project = Path("-".join([source.name, f"no-{other}", *overrides])).resolve()
    if not project.exists():  # so that the command can be stopped and started again
        train.write_csv(f"{project}.csv")
        rated = "rating" in parts["train"] and "time" in train
        by_user = rated and train["time"].cast(int).max() > test["time"].cast(int).min()
        split = ["data.split.by=user_time"] if by_user else []
        call("crossfield", "init", project, "--data", f"{project}.csv", *split, *overrides, cwd=Path())
    start = time.perf_counter()
    call("dvc", "repro", cwd=project)
    seconds, model = time.perf_counter() - start, crossfield.load(project / "build" / "champion")
    if target == "ranking":
        wanted, model = lists.wanted_items(*lists.read_parts(source)), model.ranker or model
        # With no history, the valid file's items are still left out.
        found = (model.recommend(wanted, lists.K, **given) for given in ({"history": valid}, {"seen": valid}))
        fresh, stale = (lists.ndcg(dict(own.group_by("user").agg("item").rows()), wanted) for own in found)
    else:
        truth = {"label" if target == "click" else target: test[target].cast(float)}
        fresh, stale = (
            figures(model.predict(test.drop(target), history=history).with_columns(**truth))[metric]
            for history in (pl.concat([valid, test]), None)
        )
    members = ", ".join(name.partition("-")[0] for name in model.facts["made_of"])
    return f"| {source.name} | {metric} | {fresh:.4f} | {stale:.4f} | {seconds:.0f} | {members} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="folders that hold train.csv, valid.csv and test.csv")
    parser.add_argument("--target", choices=list(TARGETS), default="click")
    parser.add_argument("--set", action="append", default=[], help="an override for init, such as data.history=false")
    options = parser.parse_args()
    print("| Set | Figure | With history | Stale | Seconds | Made of |\n| --- | --- | ---: | ---: | ---: | --- |")
    for source in options.sets:
        print(measure(source.resolve(), options.target, options.set), flush=True)


if __name__ == "__main__":
    main()
