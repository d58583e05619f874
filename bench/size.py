"""Time and peak memory of `crossfield train` on generated Criteo logs, from raw text to test metrics."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from crossfield.system import files


def measure(rows: int, overrides: list[str], folder: Path) -> str:
    # In a process of its own, because a child's peak memory starts at its parent's.
    make = f"import generate; generate.criteo_text({str(folder / 'log.txt')!r}, {rows})"
    subprocess.run([sys.executable, "-c", make], cwd=Path(__file__).parent, check=True)
    command = [
        sys.executable,
        "-m",
        "crossfield",
        "train",
        "data=criteo",
        "data.path=log.txt",
        "fit.epochs=1",
        "out=out",
    ]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([*command, *overrides], cwd=folder).pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit("Training failed.")
    values = sum(field["values"] for field in files.read_json(folder / "out/scores/run.json")["data"]["fields"])
    predicted, observed = (
        pl.read_parquet(folder / "out/scores/test.parquet").select("click_probability", "label").mean().row(0)
    )
    return f"| {rows:,} | {values:,} | {seconds:.0f} | {usage.ru_maxrss / 2**20:.2f} | {predicted / observed:.3f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    print("| Rows | Values kept | Seconds | Peak GiB | Mean prediction / test rate |\n|" + " ---: |" * 5)
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(rows, options.overrides, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
