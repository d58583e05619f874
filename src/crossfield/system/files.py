"""Outputs that appear whole or not at all, and digests that say whether they are still the same."""

import glob
import hashlib
import json
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from crossfield.errors import require

CHECKSUMS = "checksums.json"


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    status = path.stat()
    return _file_digest(path.resolve(), status.st_size, status.st_ctime_ns)


@cache
def _file_digest(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


def write_json(path: Path, value: Any) -> None:
    with writing(path) as partial:
        partial.write_text(json.dumps(value, indent=1) + "\n", "utf-8")


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A name to write under, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def publishing(folder: Path, holding: str | None = None) -> Iterator[Path]:
    """An empty folder to fill, which replaces `folder`, with checksums, if the block succeeds.

    Where a user chose the folder, `holding` names the file that marks this kind of output. No other is replaced.
    """
    if holding:
        require_replaceable(folder, holding)
    partial, old = (folder.with_name(f".{state}.{folder.name}") for state in ("partial", "old"))
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        write_json(partial / CHECKSUMS, {name: _checksum(partial / name) for name in _listing(partial)})
        if folder.exists():
            shutil.rmtree(old, ignore_errors=True)
            folder.rename(old)
        partial.rename(folder)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def is_in(folder: Path, source: str) -> bool:
    """Whether a path or a glob finds anything from this folder."""
    return (folder / source).exists() or any(glob.iglob(source, root_dir=folder, recursive=True))  # noqa: PTH207


def require_replaceable(folder: Path, holding: str) -> None:
    """Only an earlier output of the same kind may be replaced, with every file as crossfield wrote it."""
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file, where crossfield needs a folder.")
    require(not Path.cwd().is_relative_to(folder.resolve()), f"{folder} holds the working folder; name a new one.")
    present, checksums = _listing(folder), _checksums(folder)
    foreign = [name for name in present if name != CHECKSUMS and checksums.get(name) != _checksum(folder / name)]
    require(not foreign, f"{folder} holds files that crossfield did not write ({', '.join(foreign[:3])}); move them.")
    require(not present or holding in present, f"{folder} holds something else, with no {holding}; choose another.")


def corrupt_file(folder: Path) -> str | None:
    """The first file of a published folder that is missing or changed."""
    checksums = _checksums(folder)
    for name, checksum in checksums.items():
        if not (folder / name).is_file() or _checksum(folder / name) != checksum:
            return name
    return None if checksums else CHECKSUMS


def _listing(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _checksums(folder: Path) -> dict[str, int]:
    try:
        return dict(read_json(folder / CHECKSUMS))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return value


def discard(cached: Path) -> None:
    """Removes a folder of crossfield's own cache."""
    shutil.rmtree(cached, ignore_errors=True)
