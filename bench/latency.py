"""Times small requests to the sample's models, beside the first release, and prints medians and ratios."""

import argparse
import json
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import release
from harness import WORK, call, last_line

MODELS = {"IPNN": "build/models/ipnn/seed0/model", "champion": "build/champion"}
CANDIDATES, REQUESTS = 200, 200


def milliseconds(requests: list[Callable[[], object]]) -> float:
    """Each request is made once, so that nothing can be remembered. The first few warm up."""
    times = []
    for request in requests:
        start = time.perf_counter()
        request()
        times.append(time.perf_counter() - start)
    return 1000 * median(times[10:])


def measure(project: Path, takes_records: bool) -> dict[str, float]:
    """Runs under either release. One that takes no records is given a frame of one row."""
    import numpy as np
    import polars as pl

    import crossfield

    log, rng = pl.read_csv(project / "data/sample/ratings.csv").select("user", "item"), np.random.default_rng(0)
    records, items = log[rng.permutation(log.height)[:REQUESTS]].to_dicts(), log["item"].unique().sort().to_numpy()
    offers = [(record["user"], rng.choice(items, CANDIDATES, replace=False).tolist()) for record in records]
    found = {}
    for name, folder in MODELS.items():
        model = crossfield.load(project / folder)
        frames = [partial(model.predict, pl.DataFrame([record])) for record in records]
        works = {
            "one record": [partial(model.predict, [record]) for record in records] if takes_records else frames,
            "one row in a frame": frames,
            f"`predict` on {CANDIDATES} rows": [
                partial(model.predict, pl.DataFrame({"user": user, "item": ids})) for user, ids in offers
            ],
            f"`recommend` among {CANDIDATES}": [
                partial(model.recommend, [user], candidates=ids) for user, ids in offers
            ],
        }
        found |= {f"{name}, {work}": milliseconds(requests) for work, requests in works.items()}
    return found


def finished_project(side: str, env: dict[str, str]) -> Path:
    folder = WORK / f"latency-{side}"
    shutil.rmtree(folder, ignore_errors=True)
    call(sys.executable, "-m", "crossfield", "init", folder, env=env)
    call("dvc", "repro", env=env, cwd=folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="*", type=Path, help="today's and the release's, each after `dvc repro`")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        print(json.dumps(measure(options.projects[0], takes_records=options.side == "ours")))
        return
    if len(options.projects) not in (0, 2):
        parser.error("give two projects, or none")
    WORK.mkdir(parents=True, exist_ok=True)
    sides = {"ours": {}, "release": release.environment()}
    projects = options.projects or [finished_project(*side) for side in sides.items()]
    rounds = [
        [
            last_line(call(sys.executable, Path(__file__).resolve(), project.resolve(), "--side", side, env=env))
            for project, (side, env) in zip(projects, sides.items(), strict=True)
        ]
        for _ in range(options.rounds)
    ]
    print(f"| Work: milliseconds | crossfield | {release.COMMIT} | Ratio |\n| --- | ---: | ---: | ---: |")
    for line in rounds[0][0]:
        pairs = [(own[line], other[line]) for own, other in rounds]
        times = " | ".join(f"{median(side):.2f}" for side in zip(*pairs, strict=True))
        print(f"| {line} | {times} | {median(own / other for own, other in pairs):.2f} |")


if __name__ == "__main__":
    main()
