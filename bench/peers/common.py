"""What the peer scripts share. It imports no numerical library, so that thread limits can be set before one loads."""

import argparse
import json
import os
import resource
import sys
from pathlib import Path

EMBEDDING_DIM = 16
FACTORS = 64
# Hidden layers and batch size.
NETWORKS = {"wide": ([400, 400, 400], 4096), "narrow": ([128, 64], 1024)}


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parse the command line and apply `--threads` to the libraries that are imported afterwards."""
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
        os.environ[name] = str(args.threads)
    return args


def peak_mib() -> float:
    """Return this process's peak resident memory."""
    if sys.platform == "linux":
        # Linux starts ru_maxrss at the size of the parent, which here is a driver that holds data of its own.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def report(**figures: object) -> None:
    print(json.dumps(figures), flush=True)
