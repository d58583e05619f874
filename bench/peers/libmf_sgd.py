"""Time LIBMF's `mf-train` on a folder from `generate.ratings`."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from common import FACTORS, parse, report


def train(command: list[str]) -> list[tuple[float, float]]:
    """Return (seconds since the files were loaded, validation RMSE) after each iteration."""
    curve = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        # mf-train prints no times. It loads on one thread, so a second thread marks the end of loading.
        while process.poll() is None and psutil.Process(process.pid).num_threads() == 1:
            time.sleep(0.002)
        start = time.perf_counter()
        for line in process.stdout:
            cells = line.split()
            if len(cells) == 4 and cells[0].isdigit():
                curve.append((time.perf_counter() - start, float(cells[2])))
            else:
                print(line, end="")
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--binary", required=True, help="path of mf-train")
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--l2", type=float, default=0.035, help="suits 10M rows, and 0.05 suits 1M")
    parser.add_argument("--rate", type=float, default=0.1)
    args = parse(parser)
    if args.iterations < 2:
        parser.error("--iterations must be at least 2")

    import polars as pl

    with tempfile.TemporaryDirectory() as scratch:
        rows = {}
        for split in ("train", "valid"):
            frame = pl.read_parquet(args.folder / f"{split}.parquet", columns=["user", "item", "rating"])
            frame.write_csv(f"{scratch}/{split}", separator=" ", include_header=False)
            rows[split] = len(frame)
        options = f"-k {FACTORS} -s {args.threads} -t {args.iterations} -l2 {args.l2} -r {args.rate}".split()
        curve = train([args.binary, *options, "-p", f"{scratch}/valid", f"{scratch}/train", os.devnull])

    # The first iteration is left out of the rate: it includes building the grid, and updates only eight factors.
    rate = rows["train"] * (len(curve) - 1) / (curve[-1][0] - curve[0][0])
    report(rows=rows["train"], updates_per_second=rate, curve=curve)


if __name__ == "__main__":
    main()
