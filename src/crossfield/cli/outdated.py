"""Tells a project of an earlier release that it needs `init --upgrade`. Every stage imports this, so it stays light."""

import os
import sys
from pathlib import Path
from types import TracebackType

from crossfield.errors import require
from crossfield.system.workspace import TEMPLATE, Workspace

VERSION = "conf/template_version"


def version_of(project: Path) -> int:
    """Which template a project follows. The first had no such file."""
    file = project / VERSION
    text = file.read_text("utf-8").strip() if file.exists() else "1"
    require(text.isdecimal() and int(text) > 0, f"{file} should hold the number that `crossfield init` wrote there.")
    return int(text)


def _advice() -> str | None:
    workspace = Workspace.find()
    if not workspace.is_project or version_of(workspace.root) >= version_of(TEMPLATE):
        return None
    command = f"crossfield init {os.path.relpath(workspace.root)} --upgrade"
    return f"An earlier release of crossfield made this project. Run `{command}`, which keeps your settings."


def require_upgraded() -> None:
    advice = _advice()
    require(not advice, str(advice))


def explain_failed_imports() -> None:
    """Old stage scripts import modules that are gone, before any of our code could catch the error."""
    usual = sys.excepthook

    def explain(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        ours = isinstance(error, ImportError) and str(error.name).partition(".")[0] == "crossfield"
        if ours and (advice := _advice()):
            print(f"error: {advice}", file=sys.stderr)
        else:
            usual(kind, error, trace)

    sys.excepthook = explain
