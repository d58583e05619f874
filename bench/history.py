"""Time and peak memory of preparing a generated log, with history and without."""

import argparse
import sys

from harness import HERE, call, last_line, made
from tour import ROLES

CROSSES = "data.history.keys=[user,item,[user,item],[user,f2],[item,f3]]"  # as many as are ever chosen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    # In a process of its own, which gives its memory back.
    write = "import generate, sys; generate.log(sys.argv[1], 'large', rows=int(sys.argv[2]))"
    log = made(f"log{rows}.csv", lambda path: call(sys.executable, "-c", write, path, rows, cwd=HERE))
    print("| History | Seconds | Peak GiB |\n| --- | ---: | ---: |")
    for name, setting in {"none": "data.history=false", "default": "data.history=true", "five keys": CROSSES}.items():
        found = last_line(call(sys.executable, HERE / "ours.py", "prepare", log, "data=table", *ROLES, setting))
        print(f"| {name} | {found['seconds']:.0f} | {found['peak_mib'] / 1024:.2f} |", flush=True)


if __name__ == "__main__":
    main()
