"""Resolves conf/ and params.yaml into one file for each stage."""

from crossfield import stages

stages.configure()
