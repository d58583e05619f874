"""What a command shows while it works, and how it ends."""

import gc
import io
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from crossfield.errors import CrossfieldError

T = TypeVar("T")
_DISK_FAULT = "No space left on device|File too large|Disk quota exceeded|disk is full|disk I/O error"
_SECRET_NAME = r"\w*(?:password|passwd|pwd|secret|token|signature|credential|api_?key|access_?key)\w*"


def say(message: str) -> None:
    tqdm.write(redact(message), file=sys.stderr)


def progress(items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """A bar for loops that turn out to be long: live on a terminal, and a line now and then in a log."""
    pause = 1 if sys.stderr.isatty() else 20
    return tqdm(items, desc=label, total=total, delay=pause, mininterval=pause / 2, leave=False, maxinterval=pause)


def redact(text: str) -> str:
    """The text without the passwords and tokens of any URL in it, or of the environment."""
    text = re.sub(r"(?<=://)[^\s/]+@", "***@", text)
    text = re.sub(rf"(?i)([?&;](?:{_SECRET_NAME}|sig)=)[^\s&\"']+", r"\1***", text)
    for name, value in os.environ.items():
        if len(value) >= 8 and re.search(r"(?i)(password|secret|token|_key)$", name):
            text = text.replace(value, "***")
    return text


def disk_fault(error: Exception) -> str | None:
    """Polars, torch and SQLite each wrap a full disk in an error of their own."""
    found = re.search(_DISK_FAULT, f"{error} {error.__context__}")
    return found[0] if found else None


def as_table(rows: list[dict[str, str]], left: int = 1) -> str:
    """Cells of text under their keys. The first `left` columns are aligned left, and the others right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table, text = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True), io.StringIO()
    for position, key in enumerate(rows[0]):
        table.add_column(Text(key), justify="left" if position < left else "right")
    for row in rows:
        table.add_row(*map(Text, row.values()))
    Console(file=text, width=200, color_system=None, force_jupyter=False).print(table)
    return re.sub(r" +$", "", text.getvalue().rstrip(), flags=re.MULTILINE)


@contextmanager
def importing() -> Iterator[None]:
    """Heavy imports take about half as long with the garbage collector off."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_on:
            gc.enable()


@contextmanager
def command() -> Iterator[None]:
    """The frame of every command and stage: one clear error, and a non-zero exit however it is stopped."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    logging.getLogger("alembic").setLevel(logging.WARNING)
    if not sys.warnoptions:
        warnings.filterwarnings("ignore", category=FutureWarning)
    try:
        yield
    except (CrossfieldError, OSError) as error:
        sys.exit(f"error: {redact(str(error))}")
    except Exception as error:
        if not (fault := disk_fault(error)):
            raise
        sys.exit(f"error: cannot write: {fault}.")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        gc.freeze()  # spares the interpreter a last sweep over everything that was imported
