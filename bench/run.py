"""Runs crossfield and its peers in turn on the same work, and prints medians and ratios. See docs/benchmarks.md."""

import argparse
from collections import defaultdict
from statistics import median

import generate
from harness import WORK, Lines, made, ours, peer, seconds, shown
from training import als, busy, kernels, networks, other_networks, sgd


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
    suites = {
        suite.__name__: suite for suite in (networks, other_networks, kernels, busy, sgd, als, preparation, start_up)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)}; the default is all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--libmf", help="the path of LIBMF's mf-train; without it, the sgd suite is left out")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for networks and other_networks")
    parser.add_argument("--workers", type=int, default=0, help="of FuxiCTR's loader; on two cores none is fastest")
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
