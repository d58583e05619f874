"""An earlier release, which is the other side where there is no peer. It runs on today's dependencies."""

import shutil
from pathlib import Path

from harness import HERE, call, made

COMMIT = "84aa1ed"


def folder() -> Path:
    """The release's files, from this repository's history."""

    def unpack(target: Path) -> None:
        archive = target.with_suffix(".tar")
        call("git", "archive", "--output", archive, COMMIT, cwd=HERE.parent)
        shutil.unpack_archive(archive, target, filter="data")
        archive.unlink()

    return made(f"release-{COMMIT}", unpack)


def environment() -> dict[str, str]:
    """Makes a process, and those that it starts, import the release in place of today's code."""
    return {"PYTHONPATH": str(folder() / "src")}
