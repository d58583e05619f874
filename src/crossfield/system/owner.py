"""Tells whether the process that began some work is still there, since `kill -9` lets it say nothing."""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil


def _host() -> str:
    # Containers can share a host name while each has process numbers of its own.
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}/{namespace.stat().st_ino if namespace.exists() else ''}"


def _started(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()  # unmoved by changes to the clock


def this_process() -> str:
    return f"{_host()} {os.getpid()} {_started(psutil.Process()):.0f}"


def is_alive(owner: str) -> bool | None:
    """None for a process on another machine."""
    host, pid, started = owner.rsplit(" ", 2)
    if host != _host():
        return None
    try:
        process = psutil.Process(int(pid))
        return process.status() != psutil.STATUS_ZOMBIE and abs(_started(process) - float(started)) < 2
    except psutil.NoSuchProcess:
        return False


@contextmanager
def heartbeat(beat: Callable[[], None], seconds: float) -> Iterator[None]:
    """Calls `beat` at this interval while the block runs, which is how other machines tell that it is alive."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            beat()

    threading.Thread(target=repeat, daemon=True).start()
    try:
        yield
    finally:
        over.set()
