"""Metrics, calibration, intervals and the report. Nothing here imports torch."""
