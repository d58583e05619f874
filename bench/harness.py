"""What the benchmarks share: a folder to work in, and ways to run and time a process there."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
WORK = Path(tempfile.gettempdir()) / "crossfield-bench"  # outside the project, so that its runs stay apart
PEERS = HERE.parent / ".venv-peers" / "bin" / "python"
# Both sides get the same allocator settings, which keep large temporaries from being mapped anew at each step.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**31)}

Figures = dict[str, Any]
Lines = dict[str, tuple[float, float]]  # for each line of the table, ours and the other side's


def call(*command: Any, env: dict[str, str] | None = None, cwd: Path = WORK) -> str:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = os.environ | (env or {}) | {"MLFLOW_TRACKING_URI": "", "PATH": path}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def seconds(*command: Any, env: dict[str, str] | None = None, cwd: Path = WORK) -> float:
    start = time.perf_counter()
    call(*command, env=env, cwd=cwd)
    return time.perf_counter() - start


def made(name: str, make: Callable[[Path], None]) -> Path:
    WORK.mkdir(parents=True, exist_ok=True)
    if not (WORK / name).exists():
        make(WORK / "partial")
        (WORK / "partial").rename(WORK / name)
    return WORK / name


def last_line(output: str) -> Figures:
    return json.loads(output.splitlines()[-1])


def ours(*arguments: Any, env: dict[str, str] | None = None) -> Figures:
    return last_line(call(sys.executable, HERE / "ours.py", *arguments, env=env))


def peer(name: str, *arguments: Any, env: dict[str, str] | None = None) -> Figures:
    script = HERE / "peers" / f"{name}.py"
    return last_line(call(PEERS, script, *arguments, "--threads", os.cpu_count(), env=env))


def shown(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"
