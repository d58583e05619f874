"""Will this row be a click?"""

import math

import numpy as np

from crossfield.schema import Array, Json
from crossfield.tasks.base import Task
from crossfield.tasks.calibration import Calibration, regress
from crossfield.tasks.metrics import Metric, Outcomes, Resamples, ratio

_SUREST = 1e-15
_SIGNIFICANT = 3.0  # nats of summed log loss, which two fitted numbers gain by chance one time in twenty
_FLAT = 0.05  # a spread of logits that keeps the rows' order and claims next to nothing


def auc(outcomes: Outcomes, score: Array) -> float:
    """The chance that a click outranks a non-click, with ties counting half."""
    clicked = outcomes.truth == 1
    if outcomes.weight is None:  # sorting values is several times quicker than sorting rows
        positives, negatives = np.sort(score[clicked]), np.sort(score[~clicked])
        below = sum(int(np.searchsorted(negatives, positives, side).sum()) for side in ("left", "right"))
        return float(ratio(below, 2.0 * len(positives) * len(negatives)))
    return float(_auc_by_group(outcomes, score, np.zeros(len(score), np.int64))[0])


def _auc_by_group(outcomes: Outcomes, score: Array, group: Array) -> Array:
    """For groups numbered from 0. NaN for one that lacks a class."""
    order = np.lexsort((score, group))
    group, score, weights, clicked = group[order], score[order], outcomes.weights[order], outcomes.truth[order] == 1
    starts = np.flatnonzero(np.append(True, (group[1:] != group[:-1]) | (score[1:] != score[:-1])))
    positive, negative = (np.add.reduceat(weights * side, starts) for side in (clicked, ~clicked))
    group = group[starts]
    positives, negatives = np.bincount(group, positive), np.bincount(group, negative)
    below = negative.cumsum() - negative / 2 - (negatives.cumsum() - negatives)[group]
    pairs = positives * negatives
    return ratio(np.bincount(group, positive * below) * (pairs > 0), pairs)


def _resampled_auc(outcomes: Outcomes, score: Array, resamples: Resamples) -> Array:
    from crossfield.kernels.auc import wins

    positive, negative = outcomes.weights * outcomes.truth, outcomes.weights * (1 - outcomes.truth)
    order, counts = score.argsort(), resamples.counts
    won = wins(positive[order], negative[order], score[order].astype(float), resamples.group[order], counts.shape[1])
    return ratio(((counts @ won) * counts).sum(1), resamples.total(positive) * resamples.total(negative))


def _users_auc(outcomes: Outcomes, score: Array) -> tuple[Array, Array]:
    """Each row's user's AUC, and the row's weight, which is 0 if that user lacks a class."""
    if outcomes.user is None:
        return np.zeros(len(score)), np.zeros(len(score))
    user = np.unique(outcomes.user, return_inverse=True)[1]
    own = _auc_by_group(outcomes, score, user)[user]
    return np.nan_to_num(own), outcomes.weights * ~np.isnan(own)


def user_auc(outcomes: Outcomes, score: Array) -> float:
    own, weights = _users_auc(outcomes, score)
    return float(ratio(own @ weights, weights.sum()))


def _log_losses(outcomes: Outcomes, probability: Array | float) -> Array:
    return -np.log(np.clip(np.where(outcomes.truth == 1, probability, 1 - probability), _SUREST, 1))


def log_loss(outcomes: Outcomes, probability: Array | float) -> float:
    return outcomes.mean(_log_losses(outcomes, probability))


def relative_information_gain(outcomes: Outcomes, probability: Array) -> float:
    entropy = log_loss(outcomes, outcomes.mean(outcomes.truth))
    return 1 - log_loss(outcomes, probability) / entropy if entropy else math.nan


def calibration_curve(outcomes: Outcomes, probability: Array, bins: int = 10) -> tuple[Array, Array, Array]:
    """Mean prediction, click rate and weight in bins of about equally many rows. Equal predictions share a bin."""
    bin_of = np.searchsorted(np.quantile(probability, np.linspace(0, 1, bins + 1))[1:-1], probability)
    sizes, predicted, observed = (np.bincount(bin_of, outcomes.weights * x) for x in (1, probability, outcomes.truth))
    used = sizes > 0
    return predicted[used] / sizes[used], observed[used] / sizes[used], sizes[used]


def calibration_error(outcomes: Outcomes, probability: Array) -> float:
    predicted, observed, sizes = calibration_curve(outcomes, probability)
    return float(ratio(np.abs(predicted - observed) @ sizes, sizes.sum()))


def roc_curve(outcomes: Outcomes, score: Array, points: int = 200) -> tuple[Array, Array]:
    """False and true positive rates, at thresholds spread evenly over the rows."""
    level = np.searchsorted(np.quantile(score, np.linspace(0, 1, points), method="lower"), score)
    false, true = (np.bincount(level, outcomes.weights * (outcomes.truth == side), points + 1) for side in (0, 1))
    return ratio(false[::-1].cumsum(), false.sum()), ratio(true[::-1].cumsum(), true.sum())


AUC = Metric(
    "auc", "AUC", "the chance that a click is ranked above a non-click; 0.5 is guessing", True, auc, _resampled_auc
)
USER_AUC = Metric(
    "user_auc",
    "user AUC",
    "the AUC within each user's own rows, averaged over rows",
    True,
    user_auc,
    lambda outcomes, score, resamples: resamples.mean(*_users_auc(outcomes, score)),
)
LOG_LOSS = Metric(
    "log_loss",
    "log loss",
    "how far the predicted probabilities are from what happened",
    False,
    log_loss,
    lambda outcomes, probability, resamples: resamples.mean(_log_losses(outcomes, probability), outcomes.weights),
)
RIG = Metric("rig", "RIG", "the share of a constant's log loss that the model removes", True, relative_information_gain)
ECE = Metric("ece", "ECE", "the mean distance between predicted and observed click rates", False, calibration_error)


class Click(Task):
    name, truth, prediction = "click", "label", "click_probability"
    setting = "a label: data.label, or data.liked for ratings"
    metrics, loss = (AUC, USER_AUC, LOG_LOSS, RIG, ECE), LOG_LOSS
    logistic = True

    def calibrate(self, scores: Array, outcomes: Outcomes, training: Json, offset: float | None = None) -> Calibration:
        """A model's own logits stand, unless a fit clearly beats them or the constant beats them at all."""
        rate, fitted = self.constant(training), regress(scores, outcomes, logistic=True)
        constant_loss = log_loss(outcomes, rate)
        good_enough = log_loss(outcomes, fitted(scores)) + _SIGNIFICANT / len(scores)
        if offset is not None:
            own = Calibration([1.0], offset, logistic=True)
            if log_loss(outcomes, own(scores)) <= min(good_enough, constant_loss):
                return own
        if constant_loss > good_enough:
            return fitted
        # These rows cannot show that the scores know anything, so the predictions stay near the training rate.
        logits = fitted.linear(scores) - fitted.intercept
        share = _FLAT / max(float(logits.std()), _FLAT)
        intercept = math.log(rate / (1 - rate)) - share * float(logits.mean())
        return Calibration([share * weight for weight in fitted.weights], intercept, logistic=True)

    def constant(self, training: Json) -> float:
        return training["positive_rate"]

    def evidence(self, outcomes: Outcomes) -> dict[str, Array]:
        return {"clicks": outcomes.weights * outcomes.truth, "non-clicks": outcomes.weights * (1 - outcomes.truth)}

    def curves(self, outcomes: Outcomes, predicted: Array) -> dict[str, dict[str, Array]]:
        (false, true), (mean, observed, _) = roc_curve(outcomes, predicted), calibration_curve(outcomes, predicted)
        return {
            "roc": {"false positive rate": false, "true positive rate": true},
            "calibration": {"predicted": mean, "observed": observed},
        }


CLICK = Click()
