"""A server that forks for each caller. The fork stands in for the caller: its streams, its signals and its status."""

import atexit
import ctypes
import json
import os
import select
import signal
import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_STREAMS = (0, 1, 2)
_STOPS = (signal.SIGINT, signal.SIGTERM)
_PR_SET_PDEATHSIG = 1
_LAST = b"!"  # the first byte from a caller that the server is to end with

Prepare = Callable[[Callable[[], bool]], None]  # it may stop early once its argument returns True


class _Request(NamedTuple):
    arguments: list[str]
    folder: str
    environment: dict[str, str]


def ask(address: str, arguments: list[str], last: bool) -> int | None:
    """Waits for a fork to do the work, and gives its exit status; or None, if no server took the work on."""
    request = _Request(arguments, str(Path.cwd()), dict(os.environ))
    with socket.socket(socket.AF_UNIX) as server:
        try:
            server.connect(address)
            if not _is_same_user(server):
                return None
            socket.send_fds(server, [_LAST if last else b"."], _STREAMS)
            server.sendall(json.dumps(request).encode() + b"\n")
            if not server.recv(1):
                return None
        except OSError:
            return None
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        for number in _STOPS:
            signal.signal(number, lambda number, _: server.send(bytes([number])))
        with suppress(ConnectionError), server.makefile("rb") as answer:
            if status := answer.read():  # until the server has hung up, or ended
                return status[0]
        return 128 + signal.SIGKILL  # the server was killed, and the fork with it


def serve(listener: socket.socket, owner: int, prepare: Prepare, work: Callable[[list[str]], None]) -> None:
    """Prepares once, and then forks to work on each caller's arguments. It ends with `owner`, a process's pidfd."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
    busy, server = threading.Lock(), os.getpid()

    def end_with_owner() -> None:
        select.select([owner], [], [])
        with busy:  # a fork gets the time to stop cleanly
            os._exit(0)

    threading.Thread(target=end_with_owner, daemon=True).start()
    ending, early = _Ending(), list[socket.socket]()

    def last_is_waiting() -> bool:
        if not early and select.select([listener], [], [], 0)[0]:
            early.append(listener.accept()[0])
        return any(map(_is_last, early))

    prepare(last_is_waiting)
    while True:
        with early.pop() if early else listener.accept()[0] as caller, busy:
            last = _is_last(caller)
            if not (received := _receive(caller)):
                continue
            streams, request = received
            if fork := os.fork():
                for stream in streams:
                    os.close(stream)
                _attend(caller, fork)
                if last:
                    os._exit(0)
                continue
        listener.close()
        _become(server, streams, request)
        with ending:
            work(request.arguments)
        return


class _Ending:
    """Ends a fork once all other exit handlers have run. Taking its libraries apart would cost half a second."""

    def __init__(self) -> None:
        self.status = 0
        atexit.register(self._leave)  # the first to be registered is the last to run

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        code = error.code if isinstance(error, SystemExit) else error
        self.status = code if isinstance(code, int) else int(code is not None)

    def _leave(self) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(self.status)


def _is_same_user(peer: socket.socket) -> bool:
    """An address that is no file has no permissions."""
    _, user, _ = struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return user == os.geteuid()


def _is_last(caller: socket.socket) -> bool:
    with suppress(OSError):
        return _is_same_user(caller) and caller.recv(1, socket.MSG_PEEK) == _LAST
    return False


def _receive(caller: socket.socket) -> tuple[list[int], _Request] | None:
    """None if the caller is a stranger, or did not wait."""
    with suppress(OSError, ValueError), caller.makefile("rb") as lines:
        if _is_same_user(caller):
            streams = socket.recv_fds(caller, 1, len(_STREAMS))[1]
            request = _Request(*json.loads(lines.readline()))
            caller.sendall(b".")
            return streams, request
    return None


def _attend(caller: socket.socket, fork: int) -> None:
    """Passes the caller's signals on, kills the fork if the caller dies, and tells the caller how the fork ended."""
    ended = os.pidfd_open(fork)
    while ended not in select.select([caller.fileno(), ended], [], [])[0]:
        if not (number := caller.recv(1)):
            os.kill(fork, signal.SIGKILL)
            break
        # One that came here too went to the whole group, as Ctrl-C does. A second would cut the fork's clean-up short.
        if not signal.sigtimedwait([number[0]], 0.05):
            os.kill(fork, number[0])
    os.close(ended)
    status = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    with suppress(ConnectionError):
        caller.send(bytes([status if status >= 0 else 128 - status]))


def _become(server: int, streams: list[int], request: _Request) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != server:
        os._exit(1)
    for given, own in zip(streams, _STREAMS, strict=True):
        os.dup2(given, own)
        os.close(given)
    sys.stdout.reconfigure(line_buffering=os.isatty(1))  # type: ignore[union-attr]
    os.chdir(request.folder)
    os.environ.update(request.environment)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
