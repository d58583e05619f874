import numpy as np
import pytest
from sklearn import calibration, linear_model
from sklearn import metrics as sk

from crossfield.tasks import click
from crossfield.tasks.calibration import regress, sigmoid
from crossfield.tasks.click import CLICK
from crossfield.tasks.metrics import Outcomes
from crossfield.tasks.ranking import RANKING
from crossfield.tasks.rating import RATING


@pytest.fixture(params=[2, 12], ids=["tied", "distinct"])
def clicks(request):
    rng = np.random.default_rng(request.param)
    probability = np.round(rng.uniform(0.02, 0.98, 3000), request.param)
    return (rng.random(3000) < probability**2).astype(np.int8), probability, rng.integers(400, size=3000)


@pytest.mark.parametrize("weighted", [False, True])
def test_click_metrics(clicks, weighted):
    label, probability, user = clicks
    w = np.random.default_rng(0).exponential(size=3000) if weighted else np.ones(3000)
    outcomes = Outcomes(label, w if weighted else None, user)
    found = CLICK.figures(outcomes, probability)
    assert found["auc"] == pytest.approx(sk.roc_auc_score(label, probability, sample_weight=w))
    assert found["log_loss"] == pytest.approx(sk.log_loss(label, probability, sample_weight=w))
    assert found["rig"] == pytest.approx(sk.d2_log_loss_score(label, probability, sample_weight=w))
    mixed = [user == u for u in set(user) if len(set(label[user == u])) == 2]
    own = [sk.roc_auc_score(label[m], probability[m], sample_weight=w[m]) for m in mixed]
    assert found["user_auc"] == pytest.approx(np.average(own, weights=[w[m].sum() for m in mixed]))
    assert sk.auc(*click.roc_curve(outcomes, probability)) == pytest.approx(found["auc"], abs=1e-3)


def test_calibration(clicks):
    label, probability, _ = clicks
    observed, predicted = calibration.calibration_curve(label, probability, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(click.calibration_curve(Outcomes(label), probability)[:2], [predicted, observed])
    error = click.calibration_error(Outcomes(label), probability)
    assert error == pytest.approx(np.abs(observed - predicted).mean(), abs=2e-3)


def test_rating_metrics():
    rating, predicted, w = np.random.default_rng(0).uniform(1, 5, (3, 500))
    found = RATING.figures(Outcomes(rating, w), predicted)
    assert found["rmse"] == pytest.approx(sk.root_mean_squared_error(rating, predicted, sample_weight=w))
    assert found["mae"] == pytest.approx(sk.mean_absolute_error(rating, predicted, sample_weight=w))


def test_ranking_metrics():
    rng = np.random.default_rng(0)
    scores, wanted = rng.random((30, 200)), rng.random((30, 200)) < rng.uniform(0.02, 0.1, (30, 1))
    wanted[:, 0] = True
    ranks = (-scores).argsort().argsort() + 1.0
    ranks[ranks > 5] = np.inf
    found = RANKING.figures(Outcomes(5 * wanted.ravel(), user=np.arange(30).repeat(200)), ranks.ravel())
    assert found["ndcg"] == pytest.approx(sk.ndcg_score(wanted, scores, k=5))
    assert found["recall"] == pytest.approx(sk.recall_score(wanted, ranks <= 5, average="samples"))


def test_calibrations_are_regressions_with_no_negative_weight():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(20_000, 3)) * [1, 3, 1] + 2, rng.exponential(size=20_000)
    value = x @ [1, 0.2, -0.5] - 1
    label = rng.random(len(x)) < sigmoid(value)
    line = regress(x, Outcomes(label, w), logistic=True)
    expected = linear_model.LogisticRegression(C=np.inf).fit(x[:, :2], label, w)
    np.testing.assert_allclose(
        [*line.weights, line.intercept], [*expected.coef_[0], 0, *expected.intercept_], atol=5e-3
    )
    line, expected = regress(x, Outcomes(value), False), linear_model.LinearRegression(positive=True).fit(x, value)
    np.testing.assert_allclose([*line.weights, line.intercept], [*expected.coef_, expected.intercept_], atol=1e-3)


@pytest.mark.parametrize("positives", [1, 3, 100])
@pytest.mark.parametrize("skill", [0, 1])
def test_overconfident_scores_end_no_worse_than_a_constant(positives, skill):
    rng = np.random.default_rng(positives)
    label = np.arange(2000) < positives
    scores = 8 * (rng.normal(size=(2000, 1)) + skill * label[:, None])
    fitted = CLICK.calibrate(scores, Outcomes(label), {"positive_rate": label.mean()}, offset=0.0)
    assert sk.log_loss(label, fitted(scores)) <= sk.log_loss(label, np.full(2000, label.mean())) * 1.001
