"""The tables of docs/accuracy.md, from a folder that holds NAME/{train,valid,test}.csv for each data set."""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import crossfield
from crossfield.config import compose
from crossfield.experiment.comparison import of_runs
from crossfield.experiment.record import RunFolder
from crossfield.tasks.known import METRICS, task_of

RATED = ["data.rating=rating", "data.time=time"]
SETS = {"sample": RATED, "ml-100k": RATED, "frappe": []}
NETWORKS = {
    "lr": "model=lr",
    "fm": "model=fm",
    "fnn": "model=fnn",
    "fnn_random": "model=fnn model.init=random",
    "no_products": "model=ipnn model.product=none",
    "ipnn": "model=ipnn",
    "ipnn_factorized": "model=ipnn model.product=factorized",
    "wide_float32": "model=ipnn model.hidden=[400,400,400] trainer.precision=32",
    "wide_bf16": "model=ipnn model.hidden=[400,400,400] trainer.precision=bf16-mixed",
    "opnn": "model=opnn",
    "opnn_superposition": "model=opnn model.product=superposition",
}
FACTORIZATIONS = {name: f"model={name}" for name in ("mf_als", "mf_sgd", "mf_time")}
ADDED = ["deepfm", "dcnv2", "finalmlp", "gbdt", "fm_bayes"]
CLAIMS = [
    ("ipnn", "no_products", "auc"),
    ("opnn", "no_products", "auc"),
    ("fnn", "fnn_random", "auc"),
    ("fnn", "fm", "auc"),
    ("ipnn", "fnn", "auc"),
    ("ipnn_factorized", "ipnn", "auc"),
    ("opnn_superposition", "opnn", "auc"),
    ("mf_time", "mf_sgd", "rmse"),
    ("wide_bf16", "wide_float32", "auc"),
]


def data(folder: Path, name: str) -> list[str]:
    parts = [f"data.{part}={folder / name / part}.csv" for part in ("train", "valid", "test")]
    return [
        "data=table",
        f"data.name={name}",
        *parts,
        "data.label=click",
        "data.user=user",
        "data.item=item",
        "data.history=false",
        *SETS[name],
    ]


def train(out: str, *overrides: str) -> RunFolder:
    """A finished run is kept, so the command can be stopped and started again."""
    if not Path(out, "metrics.json").exists():
        crossfield.train(*overrides, f"out={out}")
    return RunFolder(Path(out))


def runs(pool: ProcessPoolExecutor, folder: Path, name: str, models: dict[str, str], seeds: int) -> list[RunFolder]:
    jobs = [
        pool.submit(
            train,
            f"{name}/{model}-{seed}",
            *data(folder, name),
            *words.split(),
            f"model.name='{model}'",
            f"seed={seed}",
        )
        for model, words in models.items()
        for seed in range(seeds)
    ]
    return [job.result() for job in jobs]


def show(name: str, runs: list[RunFolder]) -> None:
    board = of_runs(runs, compose.project().evaluation, {}, None)
    entries = {entry.name: entry for entry in board.entries}
    for entry in board.entries:
        for metric in {"auc", "rmse"} & set(entry.test):
            spread = entry.spread.get(metric, np.nan)
            figures = f"valid {entry.valid[metric]:.4f}, test {entry.test[metric]:.4f}, sd {spread:.4f}"
            print(f"{name} {entry.name} {metric}: {figures}")
    for first, second, metric in CLAIMS:
        if first in entries and second in entries:
            bootstrap = board.bootstraps[task_of(METRICS[metric])]
            gap = bootstrap.interval(entries[first].replicates[metric], entries[second].replicates[metric])
            print(
                f"{name} {first} - {second} {metric}: {gap.value:+.4f} ({gap.low:+.4f} to {gap.high:+.4f})", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--folds", type=Path, help="MovieLens 100K as published, for its five folds")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # one run on each core
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name in SETS:
            rating_models = FACTORIZATIONS if SETS[name] else {}
            show(name, runs(pool, options.folder, name, NETWORKS | rating_models, options.seeds))
        for name in SETS:
            timed = ["din"] if SETS[name] else []
            plain = {model: f"model={model}" for model in ADDED}
            with_history = {
                f"{model}+history": f"model={model} data.history=true" for model in ("lr", "ipnn", *ADDED, *timed)
            }
            show(f"{name}, one seed:", runs(pool, options.folder, name, plain | with_history, 1))
        if options.folds:
            common = ["data=movielens_100k", "data.split.by=random", "data.history=false", "model=mf_sgd"]
            given = {
                n: [f"data.train={options.folds}/u{n}.base", f"data.test={options.folds}/u{n}.test"]
                for n in range(1, 6)
            }
            folds = [pool.submit(train, f"folds/{n}", *common, *parts) for n, parts in given.items()]
            print("five folds, mf_sgd rmse:", np.mean([fold.result().record.metrics["test"]["rmse"] for fold in folds]))


if __name__ == "__main__":
    main()
