"""Keeps `.crossfield/` to a size. An entry is a file or folder in one of its caches, such as `data/DIGEST`."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from crossfield.system import files, owner
from crossfield.system.workspace import Workspace

_NOT_ENTRIES = ("locks", "kernels", "multirun")  # small, and used by libraries that take none of our locks
_held: dict[Path, BaseFileLock] = {}  # on this process's lists of entries in use; even a kill releases them


def use(workspace: Workspace, entry: Path) -> Path:
    """Marks an entry as just used, and keeps it for as long as this process lives. Call it before reading or making."""
    with _cache_lock(workspace):
        listing = workspace.cache("locks") / f"{files.digest(owner.this_process())}.uses"
        if listing not in _held:
            _held[listing] = FileLock(f"{listing}.lock", thread_local=False)
            _held[listing].acquire()
        with listing.open("a", encoding="utf-8") as file:
            file.write(f"{_key(entry)}\n")
        with suppress(FileNotFoundError):
            os.utime(entry)
    return entry


def made(workspace: Workspace, kind: str, name: str, make: Callable[[Path], object]) -> Path:
    """An entry's folder, which `make` publishes unless it is there whole. Other processes wait for that."""
    folder = use(workspace, workspace.cache(kind) / name)
    with FileLock(folder.with_suffix(".lock")):
        if files.corrupt_file(folder):
            files.discard(folder)
            make(folder)
    return folder


def prune(workspace: Workspace, most_gib: float) -> list[Path]:
    """Removes the least recently used entries until the rest fit, or are all in use. Gives those that it removed."""
    removed = []
    with _cache_lock(workspace):
        entries = sorted(_entries(workspace))
        excess = sum(size for _, size, _ in entries) - most_gib * 2**30
        in_use = _in_use(workspace)
        for _, size, entry in entries:
            if excess <= 0:
                break
            if _key(entry) not in in_use:
                with suppress(Timeout), _entry_locks(workspace, entry):
                    if entry.is_dir() and not entry.is_symlink():
                        files.discard(entry)
                    else:
                        entry.unlink(missing_ok=True)
                    removed.append(entry)
                    excess -= size
    return removed


def _cache_lock(workspace: Workspace) -> BaseFileLock:
    return FileLock(workspace.cache("locks") / "cache")


def _name(entry: Path) -> str:
    """The entry's name, also while it is being written or replaced."""
    return entry.name.removeprefix(".partial.").removeprefix(".old.")


def _key(entry: Path) -> str:
    return f"{entry.parent.name}/{_name(entry)}"


def _entries(workspace: Workspace) -> Iterator[tuple[float, int, Path]]:
    """Each entry's last use, bytes and path."""
    for entry in workspace.cache("locks").parent.glob("*/*"):
        if entry.parent.name not in _NOT_ENTRIES and entry.suffix != ".lock":
            with suppress(FileNotFoundError):  # its owner has just renamed or removed it
                inside = [] if entry.is_symlink() else entry.rglob("*")
                yield entry.lstat().st_mtime, sum(path.lstat().st_size for path in (entry, *inside)), entry


def _in_use(workspace: Workspace) -> set[str]:
    """What live processes have listed. The lists of the others are dropped."""
    keys: set[str] = set()
    for listing in workspace.cache("locks").glob("*.uses"):
        try:
            with FileLock(f"{listing}.lock", blocking=False):
                listing.unlink()
            Path(f"{listing}.lock").unlink(missing_ok=True)
        except Timeout:
            keys.update(listing.read_text("utf-8").splitlines())
    return keys


@contextmanager
def _entry_locks(workspace: Workspace, entry: Path) -> Iterator[None]:
    """Holds the locks under which an entry is made, or raises Timeout if someone else has one."""
    with ExitStack() as locks:
        for path in (entry.with_name(_name(entry)).with_suffix(".lock"), workspace.cache("locks") / _name(entry)):
            locks.enter_context(FileLock(path, blocking=False))
        yield
