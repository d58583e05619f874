"""Compares the trained models, writes the report, and registers the winner."""

from pathlib import Path

from crossfield.system.console import command, importing

with command():
    with importing():
        from crossfield.config import compose
        from crossfield.config import pipeline as stages
        from crossfield.experiment import comparison

    settings, folder = stages.read("evaluate"), Path("build/report")
    options = compose.evaluation(settings)
    board = comparison.gather([Path("build/models") / name for name in settings["models"]], options)
    comparison.crown(board, Path("build"), options, settings["experiment"])
    comparison.publish(board, folder, settings["experiment"])
