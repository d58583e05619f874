"""The suites that time training."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import generate
from harness import ALLOCATOR, WORK, Figures, Lines, made, ours, peer

NETWORKS = {
    "wide": ["model.hidden=[400,400,400]", "fit.batch_size=4096"],
    "narrow": ["model.hidden=[128,64]", "fit.batch_size=1024"],
}
# Sets of clicks: their shape, training rows and validation rows.
CLICKS = {
    **{shape: (shape, 500_000, 20_000) for shape in ("wide", "wide10", "narrow")},
    "narrow2": ("narrow2", 614_400, 2_000),
    "wide-short": ("wide", 81_920, 2_000),
    "narrow-short": ("narrow", 204_800, 2_000),
}
OTHER_NETWORKS = {
    "deepfm": [],
    "dcnv2": ["model.rank=null"],
    "finalmlp": ["data.user=f0", "data.item=f1"],
    "din": ["data.user=f0", "data.item=f1", "data.time=time", "data.history={keys:[f0],features:[count]}"],
}
RATINGS = ["data.user=user", "data.item=item", "data.rating=rating", "model.dim=64"]
WIDE_FLOP = 5.2e6  # for a training row


def clicks(name: str, timed: bool = False) -> Path:
    return made(name + "-timed" * timed, lambda folder: generate.clicks(folder, *CLICKS[name], timed=timed))


def ratings() -> Path:
    return made("ratings", lambda folder: generate.ratings(folder, 10_000_000))


def network(folder: Path, *overrides: str) -> Figures:
    """Hashing gives our table the peers' full size, where a vocabulary would keep only the values in these rows."""
    sizes, roles = json.loads((folder / "sizes.json").read_text()), "data.user=f0" in overrides
    hashed = list(sizes.items())[2 * roles :]
    fields = [f"+data.fields.{name}={{kind:categorical,hash_buckets:{size}}}" for name, size in hashed]
    settings = ["data.label=click", "fit.epochs=3", *NETWORKS[size_of(folder)]]
    return ours("train", folder, *settings, *fields, *overrides, f"out={WORK}/out/{folder.name}", env=ALLOCATOR)


def size_of(folder: Path) -> str:
    return next(size for size in NETWORKS if folder.name.startswith(size))


def fuxictr(folder: Path, options: argparse.Namespace, *more: str) -> Figures:
    place = "--device", options.device, "--workers", options.workers
    return peer("fuxictr_networks", folder, "--shape", size_of(folder), *place, *more, env=ALLOCATOR)


def networks(options: argparse.Namespace) -> Lines:
    lines, on_cpu = {}, options.device == "cpu"
    ipnn = "model.product=pairs", f"trainer.accelerator={options.device}"
    for shape in NETWORKS:
        theirs = fuxictr(clicks(shape), options, *["--predict"] * on_cpu)
        own = network(clicks(shape), *ipnn)
        rates = {own["precision"]: own["epoch_rows_per_second"]}
        if "float32" not in rates:
            rates["float32"] = network(clicks(shape), *ipnn, "trainer.precision=32")["epoch_rows_per_second"]
        for precision, rate in rates.items():
            work = f"Pairwise IPNN, {shape}, {precision}: rows/s"
            lines[f"{work}, FuxiCTR"] = rate, theirs["epoch_rows_per_second"]
            if shape == "wide" and on_cpu:
                lines[f"{work}, matrix-multiply limit"] = rate, ours("matmul", precision)["gflops"] * 1e9 / WIDE_FLOP
        if on_cpu:
            scored = ours("predict", own["out"], clicks(shape) / "train.parquet", env=ALLOCATOR)
            for kind in ("encoded", "raw"):
                work = f"Prediction, {shape}, {kind} rows: rows/s, FuxiCTR"
                lines[work] = scored[kind], theirs["predict_rows_per_second"]
        if shape == "wide" and on_cpu:
            larger = network(clicks("wide10"), *ipnn, "fit.epochs=1")["first_epoch_seconds"]
            lines["An epoch with ten times the values: s, the usual values"] = larger, own["first_epoch_seconds"]
    lines["Pairwise IPNN, second narrow set, 12 epochs: rows/s, FuxiCTR's bare steps"] = (
        network(clicks("narrow2"), *ipnn, "fit.epochs=12")["epoch_rows_per_second"],
        fuxictr(clicks("narrow2"), options, "--bare")["train_rows_per_second"],
    )
    return lines


def other_networks(options: argparse.Namespace) -> Lines:
    """A CPU gets fewer rows, to keep the wait short."""
    lines = {}
    for model, settings in OTHER_NETWORKS.items():
        for shape in NETWORKS:
            folder = clicks(f"{shape}-short" if options.device == "cpu" else shape, timed=model == "din")
            own = network(folder, f"model={model}", f"trainer.accelerator={options.device}", *settings)
            lines[f"`{model}`, {shape}, {own['precision']}: rows/s, FuxiCTR"] = (
                own["epoch_rows_per_second"],
                fuxictr(folder, options, "--model", model)["epoch_rows_per_second"],
            )
    return lines


def busy(_: argparse.Namespace) -> Lines:
    lines = {}
    for shape in NETWORKS:
        folder = clicks(f"{shape}-short")
        idle = network(folder, "fit.epochs=4")
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
            try:
                beside = network(folder, "fit.epochs=4")
            finally:
                neighbour.kill()
        if beside["weights"] != idle["weights"]:
            sys.exit("The model that trained beside a busy process differs.")
        milliseconds = [1e3 * CLICKS[folder.name][1] / side["epoch_rows_per_second"] for side in (beside, idle)]
        lines[f"IPNN, {shape}, beside one busy process: ms an epoch, idle"] = milliseconds[0], milliseconds[1]
    return lines


def kernels(_: argparse.Namespace) -> Lines:
    return {
        f"Kernel OPNN, {shape}: rows/s, DeepCTR-Torch": (
            network(clicks(shape), "model.product=kernel")["epoch_rows_per_second"],
            peer("deepctr_opnn", clicks(shape), "--shape", shape, env=ALLOCATOR)["train_rows_per_second"],
        )
        for shape in NETWORKS
    }


def seconds_to_same_rmse(*curves: list[list[float]]) -> tuple[float, float]:
    """To the worse of the two best figures."""
    goal = max(min(rmse for _, rmse in curve) for curve in curves)
    first, second = (next(seconds for seconds, rmse in curve if rmse <= goal) for curve in curves)
    return first, second


def update_rates(own: Figures, theirs: Figures) -> tuple[float, float]:
    return own["epoch_rows_per_second"] / 1e6, theirs["updates_per_second"] / 1e6


def sgd(options: argparse.Namespace) -> Lines:
    if not options.libmf:
        return {}
    libmf = "--binary", Path(options.libmf).resolve(), "--iterations"
    theirs = peer("libmf_sgd", ratings(), *libmf, 100)
    # Tuned to this data, as LIBMF's penalty is. Who rates what is random here, so there is no taste to start from.
    settings = {"lr": 0.035, "bias_lr": 0.005, "lr_decay": 0.9, "l2": 0.02, "prior": 5, "taste": 0}
    tuned = [f"model.solver.{name}={value}" for name, value in settings.items()]
    own = ours("train", ratings(), *RATINGS, "model=mf_sgd", *tuned, "fit.epochs=100", f"out={WORK}/out/sgd")
    skewed = made("skewed-ratings", generate.skewed_ratings)
    second = ours("train", skewed, *RATINGS, "model=mf_sgd", "fit.epochs=120", f"out={WORK}/out/skewed")
    return {
        "MF by SGD, 100 epochs: million updates/s, LIBMF": update_rates(own, theirs),
        "MF by SGD, second set, 120 epochs: million updates/s, LIBMF": update_rates(
            second, peer("libmf_sgd", skewed, *libmf, 120)
        ),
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
