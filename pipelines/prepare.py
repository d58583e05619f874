"""Splits and encodes the data."""

from pathlib import Path

from crossfield.config import compose
from crossfield.config import pipeline as stages
from crossfield.data.prepare import prepare
from crossfield.system.console import command

with command():
    prepare(compose.to_data(stages.read("prepare")["data"]), Path("build/data"))
