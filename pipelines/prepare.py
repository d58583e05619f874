"""Splits and encodes the data."""

from pathlib import Path

from crossfield import config, stages
from crossfield.console import command
from crossfield.data.prepare import prepare

with command():
    prepare(config.to_data(stages.read("prepare")["data"]), Path("build/data"))
