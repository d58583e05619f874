"""Row weights and priors in the learners, against NumPy twins and known rates."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support import ROLES, make_log, table

from crossfield.config import compose
from crossfield.experiment.run import Job
from crossfield.training import hints

CASES = {"weighted": ["data.path=weighted.csv", "data.weight=w"], "continued": ["data.path=new.csv", "fit.start=start"]}
CASES["both"] = [*CASES["weighted"], "fit.start=start"]


def job(*overrides):
    return Job(compose.run_settings(["data=table", *overrides]), tracked=False)


@pytest.fixture(scope="module", autouse=True)
def logs(folder):
    rows = make_log(2400, users=40, items=12)
    weights = np.random.default_rng(0).choice([0, 0.2, 1, 9], 1200)
    rows[:1200].filter(pl.col("user") != "001").write_csv("old.csv")
    rows[1200:].write_csv("new.csv")
    rows[1200:].with_columns(w=weights * (rows[1200:]["user"] != "002").to_numpy()).write_csv("weighted.csv")
    old = job(*ROLES, "data.path=old.csv", "model=mf_als", "model.dim=20", "fit.epochs=2")
    old.fitting().fit(lambda _: None)[0].save("start")


def learner_and_twin(name, case, *overrides):
    """The learner, then its ratings' weights, its vectors and biases side by side, and where L2 pulls those."""
    settings = f"model={name}", "model.dim=20", "model.solver.init_std=0.3", *CASES[case], *overrides
    learner = job(*ROLES, *settings).fitting().learner
    weights = learner.ratings["weight"] if learner.weighted else np.ones(len(learner.ratings))
    x = np.column_stack([learner.vectors, learner.biases]).astype(float)
    return learner, weights, x, np.zeros_like(x) if learner.centres is None else learner.centres


@pytest.mark.parametrize("case", CASES)
def test_als_solves_each_weighted_ridge_regression(case):
    als, weights, x, centres = learner_and_twin("mf_als", case)
    ratings, ridge = als.ratings, np.repeat(als.penalties, [20, 1], axis=1)
    for side, other in (("user", "item"), ("item", "user")):
        for row in np.unique(ratings[side][weights > 0]):
            own = ratings[side] == row
            partners = x[ratings[other][own]]
            a, y = np.column_stack([partners[:, :-1], np.ones(own.sum())]), ratings["target"][own] - partners[:, -1]
            weighted = a.T * weights[own]
            x[row] = np.linalg.solve(weighted @ a + np.diag(ridge[row]), weighted @ y + ridge[row] * centres[row])
    user, item = x[ratings["user"]], x[ratings["item"]]
    errors = ratings["target"] - user[:, -1] - item[:, -1] - (user * item)[:, :-1].sum(1)
    assert_allclose(als.run_epoch(), weights @ errors**2 + (ridge * (x - centres) ** 2).sum(), 1e-3)
    assert_allclose(np.column_stack([als.vectors, als.biases]), x, atol=3e-4)


@pytest.mark.parametrize("case", CASES)
def test_sgd_in_time_order_takes_weighted_steps(case):
    sgd, weights, x, centres = learner_and_twin("mf_time", case, "model.solver.closing_passes=all")
    assert weights.max() <= 2 and weights.sum() == pytest.approx(len(sgd.problem.train), 1e-4)
    rates, shares = np.repeat(sgd.rates(), [20, 1]), np.repeat(sgd.shares, [20, 1], axis=1)
    for (user, item, target, *_), weight in zip(sgd.ratings.tolist(), weights, strict=True):  # the log is in order
        error = weight * (target - x[user, -1] - x[item, -1] - x[user, :-1] @ x[item, :-1])
        slopes = {user: np.append(x[item, :-1], 1), item: np.append(x[user, :-1], 1)}
        for row, slope in slopes.items():
            x[row] = (x[row] + rates * (error * slope + shares[row] * centres[row])) / (1 + rates * shares[row])
    sgd.run_epoch()
    assert_allclose(np.column_stack([sgd.vectors, sgd.biases]), x, atol=1e-4)


def test_a_weight_counts_in_the_hints_as_copies_do():
    als = learner_and_twin("mf_als", "weighted")[0]
    ratings, rows = als.ratings.copy(), len(als.counts)
    ratings["weight"] = np.arange(len(ratings)) % 4
    copies = np.repeat(ratings[["user", "item", "target"]], np.arange(len(ratings)) % 4)
    totals = hints.weight_totals(ratings, rows)
    assert_allclose(*(hints.popularity_biases(each, totals, als.users) for each in (ratings, copies)), atol=1e-5)
    tastes = (hints.taste_vectors(each, totals, als.users, 4, np.random.default_rng(0)) for each in (ratings, copies))
    assert_allclose(*tastes, atol=1e-3)


@pytest.mark.parametrize("model", ["lr", "lr fit.negative_rate=0.3", "mf_als", "mf_sgd"])
def test_weights_recover_a_down_sampled_class(model):
    """Judged on raw scores, since calibration on weighted validation rows would hide a learner that ignored them."""
    rng = np.random.default_rng(0)
    user, item = rng.integers(30, size=(2, 200_000))
    rows = pl.DataFrame({"user": user, "item": item, "click": rng.random(len(user)) < 0.01 + item / 400})
    kept = rows.filter(pl.col("click") | (rng.random(len(user)) < 0.05))
    kept.with_columns(w=pl.when("click").then(1).otherwise(20)).write_parquet("sampled.parquet")
    roles = ["data.label=click", "data.user=user", "data.item=item", "data.weight=w", "fit.epochs=8"]
    work = job(*table("sampled.parquet", *roles, "fit.patience=null", *f"model={model}".split())).fitting()
    rate, offset = rows["click"].mean(), work.learner.offset
    if offset is not None:
        assert (work.member.scorer.bias + offset).sigmoid().item() == pytest.approx(rate, rel=0.05)
    scores = work.fit(lambda _: None)[0].scores(work.dataset.test.batch())[:, 0]
    predicted = scores if offset is None else 1 / (1 + np.exp(-scores - offset))
    assert np.average(predicted, weights=work.dataset.test["weight"]) == pytest.approx(rate, rel=0.1)
