"""Compares the trained models, writes the report, and registers the winner."""

from pathlib import Path

from crossfield.console import command, importing

with command():
    with importing():
        from crossfield import comparison, config, stages

    settings, folder = stages.read("evaluate"), Path("build/report")
    options = config.evaluation(settings)
    board = comparison.gather([Path("build/models") / name for name in settings["models"]], options)
    comparison.crown(board, Path("build"), options, settings["experiment"])
    comparison.publish(board, folder, settings["experiment"])
