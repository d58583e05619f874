"""Compares the models, writes the report, and refits the winner."""

from crossfield import stages

stages.evaluate()
