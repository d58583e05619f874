import numpy as np
import pytest
from sklearn import calibration, linear_model
from sklearn import metrics as sk

from crossfield.evaluation import metrics
from crossfield.evaluation.calibration import fit_line


@pytest.fixture(params=[2, 12], ids=["tied", "distinct"])
def clicks(request):
    rng = np.random.default_rng(request.param)
    probability = np.round(rng.uniform(0.02, 0.98, 3000), request.param)
    return (rng.random(3000) < probability**2).astype(np.int8), probability, rng.integers(400, size=3000)


def test_click_metrics(clicks):
    label, probability, user = clicks
    assert metrics.auc(label, probability) == pytest.approx(sk.roc_auc_score(label, probability))
    assert metrics.log_loss(label, probability) == pytest.approx(sk.log_loss(label, probability))
    assert metrics.relative_information_gain(label, probability) == pytest.approx(
        sk.d2_log_loss_score(label, probability)
    )
    mixed = [user == u for u in set(user) if len(set(label[user == u])) == 2]
    expected = np.average([sk.roc_auc_score(label[m], probability[m]) for m in mixed], weights=[m.sum() for m in mixed])
    assert metrics.user_auc(label, probability, user) == pytest.approx(expected)
    assert sk.auc(*metrics.roc_curve(label, probability)) == pytest.approx(metrics.auc(label, probability), abs=1e-3)


def test_calibration(clicks):
    label, probability, _ = clicks
    observed, predicted = calibration.calibration_curve(label, probability, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(metrics.calibration_curve(label, probability)[:2], [predicted, observed])
    assert metrics.calibration_error(label, probability) == pytest.approx(np.abs(observed - predicted).mean(), abs=2e-3)


def test_rating_metrics():
    rating, predicted = np.random.default_rng(0).uniform(1, 5, (2, 500))
    assert metrics.rmse(rating, predicted) == pytest.approx(sk.root_mean_squared_error(rating, predicted))
    assert metrics.mae(rating, predicted) == pytest.approx(sk.mean_absolute_error(rating, predicted))


def test_ranking_metrics():
    rng = np.random.default_rng(0)
    scores, wanted = rng.random((30, 200)), rng.random((30, 200)) < rng.uniform(0.02, 0.1, (30, 1))
    wanted[:, 0] = True
    best = np.argsort(-scores)[:, :5]
    found = metrics.ranking_figures(best, np.take_along_axis(wanted, best, 1), wanted.sum(1), 200)
    offered = scores >= np.sort(scores)[:, [-5]]
    assert found["ndcg"] == pytest.approx(sk.ndcg_score(wanted, scores, k=5))
    assert found["recall"] == pytest.approx(sk.recall_score(wanted, offered, average="samples"))
    assert found["coverage"] == offered.any(0).mean()


def test_lines_are_regressions_with_no_negative_weight():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20_000, 3)) * [1, 3, 1] + 2
    value = x @ [1, 0.2, -0.5] - 1
    label = rng.random(len(x)) < metrics.sigmoid(value)
    line, expected = fit_line(x, label, logistic=True), linear_model.LogisticRegression(C=np.inf).fit(x[:, :2], label)
    np.testing.assert_allclose(
        [*line.weights, line.intercept], [*expected.coef_[0], 0, *expected.intercept_], atol=5e-3
    )
    line, expected = fit_line(x, value, logistic=False), linear_model.LinearRegression(positive=True).fit(x, value)
    np.testing.assert_allclose([*line.weights, line.intercept], [*expected.coef_, expected.intercept_], atol=1e-3)
