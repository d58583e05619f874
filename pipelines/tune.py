"""Sweeps the models in `pipeline.tune`."""

from crossfield import stages

stages.tune()
