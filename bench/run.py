"""Runs crossfield and its peers in turn on the same work, and prints medians and ratios. See docs/benchmarks.md."""

import argparse
import json
import os
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

import generate
from harness import HERE, WORK, Figures, call, last_line, made, seconds, shown

PEERS = HERE.parent / ".venv-peers" / "bin" / "python"
# Both sides get the same allocator settings, which keep large temporaries from being mapped anew at each step.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**31)}
NETWORKS = {
    "wide": ["model.hidden=[400,400,400]", "fit.batch_size=4096"],
    "narrow": ["model.hidden=[128,64]", "fit.batch_size=1024"],
}
CLICK_ROWS = 500_000
RATINGS = ["data.user=user", "data.item=item", "data.rating=rating", "model.dim=64"]
WIDE_FLOP = 5.2e6  # for a training row

Lines = dict[str, tuple[float, float]]  # for each line of the table, ours and the other side's


def ours(*arguments: Any, env: dict[str, str] | None = None) -> Figures:
    return last_line(call(sys.executable, HERE / "ours.py", *arguments, env=env))


def peer(name: str, *arguments: Any, env: dict[str, str] | None = None) -> Figures:
    script = HERE / "peers" / f"{name}.py"
    return last_line(call(PEERS, script, *arguments, "--threads", os.cpu_count(), env=env))


def clicks(shape: str) -> Path:
    return made(shape, lambda folder: generate.clicks(folder, shape, CLICK_ROWS))


def ratings() -> Path:
    return made("ratings", lambda folder: generate.ratings(folder, 10_000_000))


def network(shape: str, *overrides: str) -> Figures:
    """Hashing gives our table the peers' full size, where a vocabulary would keep only the values in these rows."""
    sizes = json.loads((clicks(shape) / "sizes.json").read_text())
    fields = [f"+data.fields.{name}={{kind:categorical,hash_buckets:{size}}}" for name, size in sizes.items()]
    hidden, batch_size = NETWORKS[shape.removesuffix("10")]
    settings = ["data.label=click", "fit.epochs=3", batch_size, hidden]
    return ours("train", clicks(shape), *settings, *fields, *overrides, f"out={WORK}/out/{shape}", env=ALLOCATOR)


def networks(_: argparse.Namespace) -> Lines:
    lines = {}
    for shape in NETWORKS:
        theirs = peer("fuxictr_ipnn", clicks(shape), "--shape", shape, env=ALLOCATOR)
        own = network(shape, "model.product=pairs")
        rates = {own["precision"]: own["epoch_rows_per_second"]}
        if "float32" not in rates:
            rates["float32"] = network(shape, "model.product=pairs", "trainer.precision=32")["epoch_rows_per_second"]
        for precision, rate in rates.items():
            work = f"Pairwise IPNN, {shape}, {precision}: rows/s"
            lines[f"{work}, FuxiCTR"] = rate, theirs["rows"] / theirs["epoch_seconds"]
            if shape == "wide":
                lines[f"{work}, matrix-multiply limit"] = rate, ours("matmul", precision)["gflops"] * 1e9 / WIDE_FLOP
        scored = ours("predict", own["out"], clicks(shape) / "train.parquet", env=ALLOCATOR)
        for kind in ("encoded", "raw"):
            lines[f"Prediction, {shape}, {kind} rows: rows/s, FuxiCTR"] = (
                scored[kind],
                theirs["predict_rows_per_second"],
            )
        if shape == "wide":
            larger = network("wide10", "model.product=pairs", "fit.epochs=1")["first_epoch_seconds"]
            lines["Ten times the vocabulary: s for the steps, one times"] = larger, own["first_epoch_seconds"]
    return lines


def kernels(_: argparse.Namespace) -> Lines:
    return {
        f"Kernel OPNN, {shape}: rows/s, DeepCTR-Torch": (
            network(shape, "model.product=kernel")["epoch_rows_per_second"],
            peer("deepctr_opnn", clicks(shape), "--shape", shape, env=ALLOCATOR)["train_rows_per_second"],
        )
        for shape in NETWORKS
    }


def seconds_to_same_rmse(*curves: list[list[float]]) -> tuple[float, float]:
    """To the worse of the two best figures."""
    goal = max(min(rmse for _, rmse in curve) for curve in curves)
    first, second = (next(seconds for seconds, rmse in curve if rmse <= goal) for curve in curves)
    return first, second


def sgd(options: argparse.Namespace) -> Lines:
    if not options.libmf:
        return {}
    theirs = peer("libmf_sgd", ratings(), "--binary", Path(options.libmf).resolve())
    # Tuned to this data, as LIBMF's penalty is. Who rates what is random here, so there is no taste to start from.
    settings = {"lr": 0.035, "bias_lr": 0.005, "lr_decay": 0.9, "l2": 0.02, "prior": 5, "taste": 0}
    tuned = [f"model.solver.{name}={value}" for name, value in settings.items()]
    own = ours("train", ratings(), *RATINGS, "model=mf_sgd", *tuned, "fit.epochs=20", f"out={WORK}/out/sgd")
    return {
        "MF by SGD: million updates/s, LIBMF": (own["epoch_rows_per_second"] / 1e6, theirs["updates_per_second"] / 1e6),
        "MF by SGD: s to the same RMSE, LIBMF": seconds_to_same_rmse(own["curve"], theirs["curve"]),
    }


def als(_: argparse.Namespace) -> Lines:
    theirs = peer("cmfrec_als", ratings(), "--iterations", 3, 5, 8)
    own = ours("train", ratings(), *RATINGS, "model=mf_als", "fit.epochs=6", f"out={WORK}/out/als")
    ours("factors", own["out"])
    best, other = ours("top_k", own["out"]), peer("implicit_topk", "users.npy", "items.npy", "seen.npz")
    return {
        "MF by ALS: s to the same RMSE, cmfrec": seconds_to_same_rmse(own["curve"], theirs["curve"]),
        "Top 10, 70,000 x 10,000: s, implicit": (best["seconds"], other["seconds"]),
        "Top 10, 70,000 x 10,000: peak MiB, implicit": (best["peak_mib"], other["peak_mib"]),
    }


def preparation(_: argparse.Namespace) -> Lines:
    text = made("criteo.txt", lambda path: generate.criteo_text(path, 1_000_000))
    theirs, own = peer("fuxictr_preprocess", text), ours("prepare", text, "data=criteo")
    return {
        f"Criteo text to arrays, 1M rows: {key}, FuxiCTR": (own[key], theirs[key]) for key in ("seconds", "peak_mib")
    }


def start_up(_: argparse.Namespace) -> Lines:
    pair = seconds("crossfield", "train", "out=out/sample"), seconds("python", "-c", "import pytorch_lightning, mlflow")
    return {"`crossfield train` on the sample: s, importing Lightning and MLflow": pair}


def main() -> None:
    suites = {suite.__name__: suite for suite in (networks, kernels, sgd, als, preparation, start_up)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)}; the default is all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--libmf", help="the path of LIBMF's mf-train; without it, the sgd suite is left out")
    options = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    print("| Work: measure, other side | crossfield | Other | Ratio |\n| --- | ---: | ---: | ---: |")
    for name in options.suites or suites:
        rounds = defaultdict(list)
        for _ in range(options.rounds):
            for line, pair in suites[name](options).items():
                rounds[line].append(pair)
        for line, pairs in rounds.items():
            sides = " | ".join(shown(median(side)) for side in zip(*pairs, strict=True))
            print(f"| {line} | {sides} | {median(own / other for own, other in pairs):.2f} |", flush=True)


if __name__ == "__main__":
    main()
