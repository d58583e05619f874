"""Runs and their records, sweeps, comparison and promotion."""
