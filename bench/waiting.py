"""Times `dvc repro` in new projects, beside the first release, and prints medians and ratios."""

import argparse
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import generate
import release
import yaml
from harness import WORK, call, made, seconds, shown
from tour import ROLES

ORIGINAL = ("lr", "fm", "fnn", "ipnn", "opnn", "mf_als", "mf_sgd", "mf_time")
EDITED = ("ipnn", "mf_als")  # a network, and a model that trains in an instant

Lines = dict[str, tuple[float, float]]  # for each line of the table, ours and the release's


@dataclass
class Project:
    folder: Path
    env: dict[str, str]

    def repro(self) -> float:
        return seconds("dvc", "repro", env=self.env, cwd=self.folder)

    def change(self, name: str, **settings: object) -> None:
        path = self.folder / name
        header = [line for line in path.read_text().splitlines(keepends=True) if line.startswith("# @package")]
        path.write_text("".join(header) + yaml.safe_dump(self.read(name) | settings, sort_keys=False))

    def read(self, name: str) -> dict:
        return yaml.safe_load((self.folder / name).read_text())


def new_project(side: str, *data: object) -> Project:
    """With no store and no cache of its own. Python's and Numba's compiled code stays, as it does for a user."""
    env = {"PYTHONDONTWRITEBYTECODE": ""} | (release.environment() if side == "release" else {})
    project = Project(WORK / f"waiting-{side}", env)
    shutil.rmtree(project.folder, ignore_errors=True)
    call(sys.executable, "-m", "crossfield", "init", project.folder, *data, env=env)
    return project


def compile_kernels(side: str) -> None:
    project = new_project(side)
    project.change("params.yaml", fit={"epochs": 1})
    project.repro()


def first_run_and_edits(project: Project) -> dict[str, float]:
    found = {"first `dvc repro`": project.repro()}
    for model in EDITED:
        name = f"conf/model/{model}.yaml"
        project.change(name, dim=project.read(name)["dim"] + 8)
        found[f"edit `{model}` and rerun"] = project.repro()
    return found | {"rerun with nothing to do": project.repro()}


def sample() -> Lines:
    theirs, original = first_run_and_edits(new_project("release")), new_project("ours")
    listed = original.read("conf/pipeline.yaml")["models"]
    original.change("conf/pipeline.yaml", models={name: listed[name] for name in ORIGINAL})
    ours = {"the eight original models": first_run_and_edits(original)}
    ours["the default models"] = first_run_and_edits(new_project("ours"))
    return {f"Sample, {models}, {work}": (own[work], theirs[work]) for models, own in ours.items() for work in own}


def large() -> Lines:
    log = made("large.csv", lambda path: generate.log(path, "large"))
    own, other = (new_project(side, "--data", log, *ROLES).repro() for side in ("ours", "release"))
    return {"2M rows, the default models, first `dvc repro`": (own, other)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--large", action="store_true", help="add a log of 2M rows, in one round")
    options = parser.parse_args()
    WORK.mkdir(parents=True, exist_ok=True)
    for side in ("ours", "release"):
        compile_kernels(side)
    print(f"| Work: seconds | crossfield | {release.COMMIT} | Ratio |\n| --- | ---: | ---: | ---: |")
    for suite, count in ((sample, options.rounds), (large, int(options.large))):
        rounds = [suite() for _ in range(count)]
        for line in rounds[0] if rounds else ():
            pairs = [lines[line] for lines in rounds]
            sides = " | ".join(shown(median(side)) for side in zip(*pairs, strict=True))
            print(f"| {line} | {sides} | {median(own / other for own, other in pairs):.2f} |", flush=True)


if __name__ == "__main__":
    main()
