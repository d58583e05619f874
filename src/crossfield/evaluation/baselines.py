"""What a model must beat to be worth having."""

import numpy as np
import polars as pl

from crossfield.evaluation.entry import Entry
from crossfield.schema import Json
from crossfield.tasks.known import TASKS

CONSTANT, POPULARITY = "constant", "popularity"
_OF_RANKING = {
    POPULARITY: "the items with the most events, for everyone",
    "recent_popularity": "the items with the most events lately, for everyone",
    "own_items": "the items that the user has had most",
}


def baselines(truth: dict[str, pl.DataFrame], training: Json) -> list[Entry]:
    """`truth` holds the held-out parts, and `training` is the summary of the training part."""
    tasks = [task for task in TASKS.values() if task.truth in truth["test"]]
    constant = [pl.repeat(task.constant(training), pl.len()).alias(task.prediction) for task in tasks]
    found = {part: [rows.lazy().select(constant)] for part, rows in truth.items()}
    entries = [Entry(CONSTANT, "baseline", found, "the training mean, for every row")]

    biased: dict[str, dict[str, np.ndarray]] = {part: {} for part in truth}
    for task in tasks:
        if (name := f"bias_{task.truth}") in truth["test"]:
            scores = {part: rows.select(name).to_numpy() for part, rows in truth.items()}
            # The biases are fitted by least squares, so they are on the outcome's scale and are no logits.
            offset = None if task.logistic else 0.0
            calibration = task.calibrate(scores["valid"], task.outcomes(truth["valid"]), training, offset)
            for part in truth:
                biased[part][task.prediction] = calibration(scores[part])
    if biased["test"]:
        found = {part: [pl.LazyFrame(columns)] for part, columns in biased.items()}
        entries.append(Entry("bias_only", "baseline", found, "the mean, plus how far this user and item lie from it"))
    return entries


def ranking_baselines(truth: dict[str, pl.DataFrame]) -> list[Entry]:
    return [
        Entry(
            name, "baseline", {part: [rows.lazy().select(rank=f"{name}_rank")] for part, rows in truth.items()}, about
        )
        for name, about in _OF_RANKING.items()
        if f"{name}_rank" in truth["test"]
    ]
