"""Writes the sample, if data/ is empty and data.dvc tracks it."""

from crossfield import stages

stages.sample()
