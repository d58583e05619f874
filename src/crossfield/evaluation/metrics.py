"""Figures for one set of predictions."""

import math

import numpy as np
import polars as pl

from crossfield.schema import Array

LOWER_IS_BETTER = {"log_loss", "ece", "rmse", "mae"}
_SUREST = 1e-15


def sigmoid(logit: Array) -> Array:
    return np.exp(-np.logaddexp(0, -logit.astype(np.float64)))


def auc(label: Array, score: Array) -> float:
    """The chance that a positive outranks a negative, with ties counting half; NaN without both."""
    positives, negatives = np.sort(score[label == 1]), np.sort(score[label == 0])
    if not len(positives) or not len(negatives):
        return math.nan
    below = sum(int(np.searchsorted(negatives, positives, side).sum()) for side in ("left", "right"))
    return below / (2 * len(positives) * len(negatives))


def user_auc(label: Array, score: Array, user: Array) -> float:
    """The mean of each user's AUC, weighted by rows, over the users who have both classes."""
    rows = pl.DataFrame({"label": label.astype(np.int64), "score": score, "user": user})
    ranked = rows.with_columns(rank=pl.col("score").rank().over("user"))
    users = ranked.group_by("user", maintain_order=True).agg(
        n=pl.len().cast(pl.Int64), positives=pl.sum("label"), ranks=(pl.col("rank") * pl.col("label")).sum()
    )
    n, positives, ranks = users.filter(pl.col("positives").is_between(0, pl.col("n"), "none")).drop("user").to_numpy().T
    aucs = (ranks - positives * (positives + 1) / 2) / (positives * (n - positives))
    return float(np.average(aucs, weights=n)) if len(n) else math.nan


def log_losses(label: Array, probability: Array) -> Array:
    return -np.log(np.clip(np.where(label == 1, probability, 1 - probability), _SUREST, 1))


def log_loss(label: Array, probability: Array) -> float:
    return float(log_losses(label, probability).mean())


def relative_information_gain(label: Array, probability: Array) -> float:
    """The share of the label's entropy that the predictions remove."""
    entropy = log_loss(label, np.full(len(label), label.mean()))
    return 1 - log_loss(label, probability) / entropy if entropy else math.nan


def calibration_curve(label: Array, probability: Array, bins: int = 10) -> tuple[Array, Array, Array]:
    """Mean prediction, positive rate and row count in bins of about equal size. Equal predictions share a bin."""
    bin_of = np.searchsorted(np.quantile(probability, np.linspace(0, 1, bins + 1))[1:-1], probability)
    counts = np.bincount(bin_of)
    used = counts > 0
    return (
        np.bincount(bin_of, probability)[used] / counts[used],
        np.bincount(bin_of, label)[used] / counts[used],
        counts[used],
    )


def calibration_error(label: Array, probability: Array) -> float:
    predicted, observed, counts = calibration_curve(label, probability)
    return float(np.average(np.abs(predicted - observed), weights=counts))


def roc_curve(label: Array, score: Array, points: int = 200) -> tuple[Array, Array]:
    """False and true positive rates, at thresholds spread evenly over the rows."""
    thresholds = np.append(np.quantile(score, np.linspace(1, 0, points), method="lower"), -np.inf)
    false, true = (np.sort(score[label == value]) for value in (0, 1))
    return 1 - np.searchsorted(false, thresholds, "right") / len(false), 1 - np.searchsorted(
        true, thresholds, "right"
    ) / len(true)


def rmse(rating: Array, predicted: Array) -> float:
    return float(np.sqrt(np.mean(np.square(rating - predicted, dtype=float))))


def mae(rating: Array, predicted: Array) -> float:
    return float(np.mean(np.abs(rating - predicted), dtype=float))


def figures(rows: pl.DataFrame) -> dict[str, float]:
    """Every figure that these columns define: `label` with `click_probability`, `rating` with `predicted_rating`."""
    found = {}
    if {"label", "click_probability"} <= set(rows.columns):
        label, probability = rows["label"].to_numpy(), rows["click_probability"].to_numpy()
        found["auc"] = auc(label, probability)
        if "group" in rows.columns:
            found["user_auc"] = user_auc(label, probability, rows["group"].to_numpy())
        found["log_loss"] = log_loss(label, probability)
        found["rig"] = relative_information_gain(label, probability)
        found["ece"] = calibration_error(label, probability)
    if {"rating", "predicted_rating"} <= set(rows.columns):
        rating, predicted = rows["rating"].to_numpy(), rows["predicted_rating"].to_numpy()
        found |= {"rmse": rmse(rating, predicted), "mae": mae(rating, predicted)}
    return {name: value for name, value in found.items() if not math.isnan(value)}


def ranking_figures(best: Array, hits: Array, relevant: Array, items: int) -> dict[str, float]:
    """For each user: the items offered [users, k], which of them were wanted, and how many were wanted in all."""
    discount = 1 / np.log2(np.arange(best.shape[1]) + 2)
    ideal = discount.cumsum()[np.minimum(relevant, len(discount)) - 1]
    return {
        "ndcg": float(np.mean(hits @ discount / ideal)),
        "recall": float(np.mean(hits.sum(1) / relevant)),
        "coverage": len(np.unique(best[best >= 0])) / items,
    }
