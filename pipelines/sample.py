"""Writes the sample into an empty data/. data.dvc depends on the stamp, which makes DVC run this first."""

from pathlib import Path

from crossfield.data.sample import restore
from crossfield.system.console import command

with command():
    Path("build").mkdir(exist_ok=True)
    restore(Path(), scratch=Path("build"))
    Path("build/sample.stamp").write_text("data/ is in place\n", "utf-8")
