"""`python -m crossfield.warm SCRIPT ARGUMENTS` runs a script as `python` does, with the slow imports done.

The first call under a `dvc` command starts a server, which imports the libraries and ends with that command. It runs
each later script in a fork of itself. `--last` before a script ends the server with that script, and so ahead of DVC.
Without DVC, or off Linux, where such a fork is unsafe, a script just runs.
"""

import atexit
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType

import psutil

from crossfield.system import files, forks

# Libraries only, so that no fork has stale code of the project. None may start work in threads, which a fork loses.
# MLflow comes first, since a run with nothing to train needs no more, and waits only for the import under way.
_LIBRARIES = (
    "hydra",
    "filelock",
    "pydantic.main",
    "alembic.command",
    "sqlalchemy.dialects.sqlite",
    "mlflow.pyfunc",
    "mlflow.store.tracking.sqlalchemy_store",
    "mlflow.store.model_registry.sqlalchemy_store",
    "torch",
    "torch._dynamo",
    "torchmetrics",
    "pytorch_lightning",
)
# What libraries otherwise do at their first use in each process.
_FIRST_USES = (
    "numba.core.registry:cpu_target.target_context.refresh",
    "sqlalchemy.orm:configure_mappers",
    "mlflow.utils.requirements_utils:_init_packages_to_modules_map",
)
_SERVE = "--serve"


def main(arguments: list[str]) -> None:
    last = arguments[:1] == ["--last"]
    arguments = arguments[last:]
    if not arguments:
        sys.exit("usage: python -m crossfield.warm [--last] SCRIPT [ARGUMENTS]")
    if arguments[0] == _SERVE:
        listener, dvc = map(int, arguments[1:])
        forks.serve(socket.socket(fileno=listener), dvc, _import_libraries, _run)
    elif (status := _run_in_fork(arguments, last)) is not None:
        sys.exit(status)
    else:
        _run(arguments)


def _run(arguments: list[str]) -> None:
    sys.argv, script = arguments, Path(arguments[0]).resolve()
    if not script.is_file():
        sys.exit(f"error: no such script: {arguments[0]}")
    sys.path[: 0 if sys.flags.safe_path else 1] = [str(script.parent)]
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(script)
    atexit.register(vars(module).clear)  # which closes the files that the script left open
    exec(compile(script.read_bytes(), script, "exec"), vars(module))


def _run_in_fork(arguments: list[str], last: bool) -> int | None:
    """The script's exit status. None if there is no server yet, or can be none."""
    if sys.platform != "linux" or not (dvc := _dvc()):
        return None
    # Libraries read these as they are imported, so a stage that changes any gets another server.
    environment = {name: value for name, value in os.environ.items() if name != "DVC_STAGE"}
    setting = (sys.executable, sys.path, environment, sorted(os.sched_getaffinity(0)))
    address = f"\0crossfield-{files.digest(dvc.pid, setting)}"
    status = forks.ask(address, arguments, last)
    if status is None and not last:
        with suppress(OSError):  # scripts run without a server, too
            _start_server(address, dvc.pid)
    return status


def _dvc() -> psutil.Process | None:
    """The `dvc` or `python -m dvc` that runs this stage."""
    with suppress(psutil.Error):
        for process in psutil.Process().parents() if "DVC_STAGE" in os.environ else ():
            if "dvc" in (Path(word).name for word in process.cmdline()[:3]):
                return process
    return None


def _start_server(address: str, dvc: int) -> None:
    with socket.socket(socket.AF_UNIX) as listener, open(os.pidfd_open(dvc), "rb") as owner:  # noqa: PTH123
        listener.bind(address)
        listener.listen()
        handed, quiet = (listener.fileno(), owner.fileno()), subprocess.DEVNULL
        command = [sys.executable, "-P", "-m", "crossfield.warm", _SERVE, *map(str, handed)]
        subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, pass_fds=handed)


def _import_libraries(is_enough: Callable[[], bool]) -> None:
    from crossfield.system.code import training_digest
    from crossfield.system.console import importing

    # MLflow imports Polars if it can. Polars starts threads at once, so each fork must import its own.
    sys.modules["polars"] = None  # type: ignore[assignment]
    with importing():
        for name in (*_LIBRARIES, *_FIRST_USES):
            if is_enough():
                break
            with suppress(Exception):  # the script that needs it will say what is wrong
                found = resolve_name(name)
                if name in _FIRST_USES:
                    found()
        else:
            training_digest([], Path())  # keeps the imports of each file that it parses, under that file's digest
    del sys.modules["polars"]


if __name__ == "__main__":
    main(sys.argv[1:])
