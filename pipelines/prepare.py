"""Splits and encodes the data."""

from crossfield import stages

stages.prepare()
