import numpy as np
import pytest
from sklearn import metrics as sk

from crossfield.evaluation.intervals import Bootstrap
from crossfield.evaluation.metrics import sigmoid


def test_replicates_are_weighted_metrics():
    rng = np.random.default_rng(0)
    label, score = rng.integers(2, size=900), np.round(rng.uniform(0.05, 0.95, 900), 2)
    bootstrap = Bootstrap(900, rng.integers(40, size=900), resamples=5)
    for name, measure in (("auc", sk.roc_auc_score), ("log_loss", sk.log_loss), ("rmse", sk.root_mean_squared_error)):
        expected = [measure(label, score, sample_weight=weights[bootstrap.group]) for weights in bootstrap.weights]
        np.testing.assert_allclose(bootstrap.replicates(name, label, score), expected)


def claims(trials, seeds, seed_noise=0.0, handicap=0.0):
    """How often two simulated models are told apart. Their errors cluster by user, as real ones do."""
    rng, told = np.random.default_rng(0), 0
    user = np.repeat(np.arange(120), rng.integers(3, 30, 120))
    for trial in range(trials):
        logit = rng.normal(size=120)[user] + rng.normal(size=len(user))
        label = (rng.random(len(user)) < sigmoid(logit)).astype(np.int8)
        bootstrap, models = Bootstrap(len(user), user, 200, trial), []
        for extra in (0, handicap):
            flaw = 0.5 * rng.normal(size=120)[user] + (0.3 + extra) * rng.normal(size=len(user))
            runs = [
                logit + flaw + abs(0.6 + seed_noise * rng.normal()) * rng.normal(size=len(user)) for _ in range(seeds)
            ]
            models.append(np.stack([bootstrap.replicates("auc", label, run) for run in runs]))
        told += bootstrap.interval(*models).excludes_zero
    return told / trials


@pytest.mark.parametrize(("seeds", "seed_noise"), [(1, 0), (3, 0), (5, 0.3)])
def test_equally_good_models_are_told_apart_one_time_in_twenty(seeds, seed_noise):
    rate = claims(1000, seeds, seed_noise)
    print(f"{seeds} seeds, seed noise {seed_noise}: {rate:.1%}")
    assert 0.025 < rate < 0.07


def test_a_real_gap_is_found():
    assert claims(50, seeds=3, handicap=1) > 0.9
