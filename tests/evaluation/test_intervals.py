import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics as sk

from crossfield.evaluation.intervals import Bootstrap, Interval
from crossfield.tasks.calibration import sigmoid
from crossfield.tasks.click import AUC, CLICK, LOG_LOSS, USER_AUC
from crossfield.tasks.metrics import Outcomes
from crossfield.tasks.rating import MAE, RATING, RMSE

BENCH = runpy.run_path(str(Path(__file__).parents[2] / "bench/verdicts.py"))
CASES = {case.name: case for case in BENCH["CASES"]}


def gap(bootstrap, metric, *predictions):
    return bootstrap.interval(*(bootstrap.replicates(metric, predicted)[None] for predicted in predictions))


@pytest.mark.parametrize("weighted", [False, True])
def test_replicates_are_weighted_metrics(weighted):
    rng = np.random.default_rng(0)
    label, score = rng.integers(2, size=600), np.round(rng.uniform(0.05, 0.95, 600), 2)
    outcomes = Outcomes(label, rng.lognormal(size=600) if weighted else None, rng.integers(12, size=600))
    bootstrap = Bootstrap(CLICK, outcomes, resamples=4)

    def user_auc(label, score, sample_weight):
        users = [outcomes.user == user for user in np.unique(outcomes.user[sample_weight > 0])]
        own = [sk.roc_auc_score(label[rows], score[rows], sample_weight=sample_weight[rows]) for rows in users]
        return np.average(own, weights=[sample_weight[rows].sum() for rows in users])

    weights = bootstrap.resamples.counts[:, bootstrap.resamples.group] * outcomes.weights
    for metric, measure in {
        AUC: sk.roc_auc_score,
        USER_AUC: user_auc,
        LOG_LOSS: sk.log_loss,
        RMSE: sk.root_mean_squared_error,
        MAE: sk.mean_absolute_error,
    }.items():
        found = bootstrap.replicates(metric, score)
        np.testing.assert_allclose(found, [measure(label, score, sample_weight=each) for each in weights])
        assert found[0] == pytest.approx(metric.measure(outcomes, score))


@pytest.mark.parametrize(
    "name",
    ["10 clicks", "one user holds 60%", "one user holds 90%", "7 users", "heavy-tailed weights", "10 ratings"],
)
def test_false_verdicts_stay_rare_on_awkward_rows(name):
    too_little, false, _ = BENCH["rates"](CASES[name], 400)
    assert too_little < 0.15
    assert max(false.values()) < 0.075


@pytest.mark.parametrize("name", ["100 clicks", "Zipf users"])
def test_ordinary_rows_keep_their_power(name):
    too_little, false, found = BENCH["rates"](CASES[name], 400)
    assert not too_little
    assert all(0.02 < rate < 0.075 for rate in false.values())
    assert found["AUC"] > 0.6


@pytest.mark.parametrize(
    ("task", "clicks", "rows", "users", "phrase"),
    [
        (CLICK, 0, 100, 50, "no clicks"),
        (CLICK, 1, 100, 50, "only 1 click"),
        (CLICK, 3, 100, 50, "only 3 clicks"),
        (CLICK, 98, 100, 50, "only 2 non-clicks"),
        (CLICK, 50, 100, 2, "clicks from only 2 users"),
        (RATING, 2, 5, 5, "only 5 rows"),
        (RATING, 50, 100, 5, "rows from only 5 users"),
    ],
)
def test_too_little_is_named_and_gives_no_verdict(task, clicks, rows, users, phrase):
    truth = (np.arange(rows) < clicks).astype(np.int8)
    bootstrap = Bootstrap(task, Outcomes(truth, user=np.arange(rows) % users), 200)
    assert bootstrap.too_little == phrase
    found = gap(bootstrap, task.metrics[0], truth.astype(float), np.full(rows, 0.5))
    assert (found.low, found.high, found.excludes_zero) == (-math.inf, math.inf, False)


@pytest.mark.parametrize("user", [np.zeros(200), np.maximum(np.arange(200), 99)], ids=["alone", "among single rows"])
def test_user_auc_of_one_user_gives_no_verdict(user):
    truth = np.arange(200) % 2
    bootstrap = Bootstrap(CLICK, Outcomes(truth, user=user), 200)
    assert gap(bootstrap, AUC, truth, np.zeros(200)).excludes_zero
    assert gap(bootstrap, USER_AUC, truth, np.zeros(200)) == Interval(0.5, -math.inf, math.inf)


def test_a_guest_with_half_of_the_rows_does_not_hide_a_real_gap():
    rng = np.random.default_rng(0)
    user = rng.integers(1, 3000, 20_000) * (rng.random(20_000) < 0.5)
    logit = rng.normal(size=len(user)) * np.where(user, 1.5, 0.4) - 2  # less is known of a guest
    truth = (rng.random(len(user)) < sigmoid(logit)).astype(np.int8)
    bootstrap = Bootstrap(CLICK, Outcomes(truth, user=user), 200)
    for metric in (AUC, USER_AUC, LOG_LOSS):
        assert gap(bootstrap, metric, sigmoid(logit), np.full(len(user), truth.mean())).excludes_zero


def test_own_intervals_stay_within_what_is_possible():
    truth, noise = np.arange(200) % 2, np.random.default_rng(0).normal(size=200)
    bootstrap = Bootstrap(CLICK, Outcomes(truth), 200)

    def own(metric, *runs):
        return bootstrap.interval(np.stack([bootstrap.replicates(metric, run) for run in runs]))

    assert own(AUC, truth, truth + noise).high == 1
    assert own(RMSE, truth, truth + 3 * noise).low == 0
    assert own(RMSE, truth, truth + 3 * noise).high > 3


def claims(trials, seeds, seed_noise=0.0, handicap=0.0):
    """How often two simulated models are told apart. Their errors cluster by user, as real ones do."""
    rng, told = np.random.default_rng(0), 0
    user = np.repeat(np.arange(120), rng.integers(3, 30, 120))
    for trial in range(trials):
        logit = rng.normal(size=120)[user] + rng.normal(size=len(user))
        label = (rng.random(len(user)) < sigmoid(logit)).astype(np.int8)
        bootstrap, models = Bootstrap(CLICK, Outcomes(label, user=user), 200, trial), []
        for extra in (0, handicap):
            flaw = 0.5 * rng.normal(size=120)[user] + (0.3 + extra) * rng.normal(size=len(user))
            runs = [
                logit + flaw + abs(0.6 + seed_noise * rng.normal()) * rng.normal(size=len(user)) for _ in range(seeds)
            ]
            models.append(np.stack([bootstrap.replicates(AUC, run) for run in runs]))
        told += bootstrap.interval(*models).excludes_zero
    return told / trials


@pytest.mark.parametrize(("seeds", "seed_noise"), [(3, 0), (5, 0.3)])
def test_noise_between_seeds_is_counted(seeds, seed_noise):
    assert 0.02 < claims(400, seeds, seed_noise) < 0.075


def test_a_real_gap_is_found():
    assert claims(50, seeds=3, handicap=1) > 0.9
