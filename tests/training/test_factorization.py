"""The MF kernels against NumPy twins."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import ROLES, make_log, table, train

from crossfield.config import compose
from crossfield.errors import CrossfieldError
from crossfield.experiment.run import Job
from crossfield.kernels import sgd as sgd_kernels
from crossfield.training import hints


def solver(log, *overrides):
    return Job(compose.run_settings(table(log, *ROLES, "model.dim=6", *overrides))).fitting().learner


def sgd_twin(ratings, v, b, shares, lr, bias_lr):
    for user, item, target in ratings.tolist():
        error = target - b[user] - b[item] - v[user] @ v[item]
        old = {user: v[item].copy(), item: v[user].copy()}
        for row in (user, item):
            b[row] = (b[row] + bias_lr * error) / (1 + bias_lr * shares[row, 1])
            v[row] = (v[row] + lr * error * old[row]) / (1 + lr * shares[row, 0])


@pytest.mark.parametrize("dim", [6, 37])
def test_sgd_epoch_is_one_update_for_each_rating(log, dim, monkeypatch):
    monkeypatch.setattr("crossfield.training.sgd._RUNS", 40)
    sgd, visited = solver(log, "model=mf_sgd", "model.solver.init_std=0.3", f"model.dim={dim}"), []
    v, b, kernel = sgd.vectors.numpy().astype(float), sgd.biases.numpy().astype(float), sgd_kernels.visit
    monkeypatch.setattr(sgd_kernels, "visit", lambda ratings, *rest: visited.append(ratings) or kernel(ratings, *rest))
    sgd.run_epoch()
    order = np.concatenate(visited)
    assert sorted(order.tolist()) == sorted(sgd.ratings.tolist()) != order.tolist()
    sgd_twin(order, v, b, sgd.shares, *sgd.rates())
    assert_allclose(sgd.vectors, v, atol=1e-5)
    assert_allclose(sgd.biases, b, atol=1e-5)


def test_shuffle_is_uniform():
    orders = np.array(
        [sgd_kernels.shuffled(np.arange(4), seed, 1) for seed in np.random.default_rng(0).integers(2**63, size=4800)]
    )
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 24 and counts.min() > 150 and counts.max() < 250


def test_shuffle_keeps_runs_whole():
    order = sgd_kernels.shuffled(np.arange(103), 2**60 + 7, 10)
    runs = np.split(order, np.flatnonzero(order % 10 == 0)[1:])
    assert np.concatenate(sorted(runs, key=min)).tolist() == list(range(103)) != order.tolist()


@pytest.mark.parametrize("order", ["user", "global"])
def test_closing_passes_visit_the_latest_last(order, tmp_path):
    rows = make_log(600).sample(fraction=1, shuffle=True, seed=0)
    rows.with_columns(rows["time"] // 10**6).write_csv(tmp_path / "tied.csv")
    options = [f"model.solver.order={order}", "model.solver.closing_passes=2", "model.solver.recent_epochs=3"]
    sgd = solver(tmp_path / "tied.csv", "model=mf_time", "model.solver.init_std=0.3", *options)
    ratings, time = sgd.ratings, sgd.problem.train["time"]
    by_time = sorted(range(len(time)), key=lambda n: time[n])  # a stable sort keeps ties in file order
    later = {
        n: sum(ratings["user"][m] == ratings["user"][n] for m in by_time[at + 1 :]) for at, n in enumerate(by_time)
    }
    by_user = sorted(by_time, key=lambda n: -later[n])
    passes = [by_user if order == "user" else by_time] * 2 + [[n for n in by_user if later[n] < 4]] * 3

    v, b, before = sgd.vectors.numpy().astype(float), sgd.biases.numpy().astype(float), sgd.vectors.clone()
    sgd_twin(ratings[np.concatenate(passes)], v, b, sgd.shares, *sgd.closing_rates)
    vectors, biases = sgd.final_weights()
    assert_allclose(vectors, v, atol=1e-5)
    assert_allclose(biases, b, atol=1e-5)
    assert torch.equal(sgd.vectors, before)


@pytest.mark.parametrize(("biased", "dim"), [(True, 6), (False, 6), (True, 37)])
def test_als_solves_each_ridge_regression(biased, dim, tmp_path):
    make_log(3000, users=40, items=6).write_csv(tmp_path / "dense.csv")  # items with more ratings than one gather
    options = f"model.biases={biased}", f"model.dim={dim}", "model.solver.init_std=0.3"
    als = solver(tmp_path / "dense.csv", "model=mf_als", *options)
    ratings, v, b = als.ratings, als.vectors.numpy().astype(float), np.zeros(len(als.biases))
    objectives = []
    for _ in range(4):
        for side, other in (("user", "item"), ("item", "user")):
            for row in np.unique(ratings[side]):
                own = ratings[ratings[side] == row]
                x = np.column_stack([v[own[other]], np.full(len(own), biased)])
                ridge = np.diag([*[als.penalties[row, 0]] * dim, als.penalties[row, 1]])
                *v[row], b[row] = np.linalg.solve(x.T @ x + ridge, x.T @ (own["target"] - b[own[other]]))
        user, item = ratings["user"], ratings["item"]
        errors = ratings["target"] - b[user] - b[item] - (v[user] * v[item]).sum(1)
        objectives.append(als.run_epoch())
        assert_allclose(
            objectives[-1], errors @ errors + als.penalties[:, 0] @ (v**2).sum(1) + als.penalties[:, 1] @ b**2, 1e-4
        )
        assert_allclose(als.vectors, v, atol=2e-4)
        assert_allclose(als.biases, b, atol=2e-4)
    assert objectives == sorted(objectives, reverse=True)


@pytest.mark.parametrize("name", ["mf_als", "mf_sgd", "mf_time"])
def test_thread_count_changes_nothing(name, tmp_path):
    make_log(20_000, users=900, items=700).write_csv(tmp_path / "wide.csv")
    weights = []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            weights.append(train(tmp_path / "wide.csv", f"model={name}").model.members[0].scorer.state_dict())
    finally:
        torch.set_num_threads(1)
    torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["mf_als", "mf_sgd", "mf_time"])
def test_defaults_find_the_factors_on_any_scale(name, log, tmp_path):
    stars = train(log, f"model={name}", "fit.epochs=100").metrics["test"]["rmse"]
    make_log().with_columns(make_log()["rating"] * 20).write_csv(tmp_path / "percent.csv")
    assert stars < 0.45  # the noise is 0.33, and biases alone reach 0.8
    assert train(tmp_path / "percent.csv", f"model={name}", "fit.epochs=100").metrics["test"]["rmse"] == pytest.approx(
        20 * stars, 0.01
    )


def test_time_order_needs_a_time(log):
    with pytest.raises(CrossfieldError, match=r"data\.time"):
        train(log, "model=mf_time", "data.time=null")


def test_hints_against_dense_numpy(tmp_path):
    make_log(1500, users=80, items=400).write_csv(tmp_path / "sparse.csv")
    sgd = solver(tmp_path / "sparse.csv", "model=mf_sgd")
    ratings, counts, users = sgd.ratings, sgd.counts, sgd.users
    user, item = ratings["user"], ratings["item"]
    above = ratings["target"] - np.array([ratings["target"][user == u].mean() for u in user])
    level = np.floor(np.log2(counts[item]))
    expected = [above[level == own].sum() / ((level == own).sum() + 50) for own in level]
    assert_allclose(hints.popularity_biases(ratings, counts, users)[item], expected, atol=1e-6)

    matrix = np.zeros((len(counts), len(counts)))
    np.add.at(matrix, (user, item), (counts[user] * counts[item]) ** -0.25)
    matrix, x = matrix[:users, users:], np.random.default_rng(0).standard_normal((len(counts), 3), np.float32)[users:]
    for _ in range(3):
        tastes = matrix @ np.linalg.qr(x)[0]
        x = matrix.T @ tastes
    vectors = hints.taste_vectors(ratings, counts, users, 6, np.random.default_rng(0))
    for found, dense in ((vectors[1:users, :3], tastes[1:]), (vectors[users + 1 :, 3:], x[1:])):
        assert_allclose(found, dense / np.linalg.norm(dense, axis=1, keepdims=True), atol=1e-3)
    assert not (vectors[:users] @ vectors[users:].T).any()
