from itertools import combinations

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose
from support import make_log, table

from crossfield.config import compose
from crossfield.experiment.run import Job
from crossfield.kernels import drift, effects, gibbs
from crossfield.models.fm_bayes import LINEAR, BayesianFM
from crossfield.schema import Batch, Layout
from crossfield.training.gibbs import design, fields
from crossfield.training.learner import score_rows

IDS = ("data.user=user", "data.item=item")
RATINGS = ("data.rating=rating", "data.ignore=[click]", *IDS, "data.time=time")
WIDTH = (0,) * 32  # the default, which is compiled anyway


def fit(log, folder, *overrides):
    log.write_csv(folder / "log.csv")
    settings = table(folder / "log.csv", "model=fm_bayes", "fit.epochs=4", "fit.patience=null", *overrides)
    job = Job(compose.run_settings(settings), tracked=False)
    work = job.fitting()
    model, progress = work.fit(lambda _: None)
    job.tidy()
    return work, model, progress.history[-1]


def floats(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def test_score_is_the_mean_of_the_samples_formulas():
    rng, groups = np.random.default_rng(0), [0, 1, LINEAR, 3, 1]
    model = BayesianFM(Layout((4, 4, 4, 4, 4), multi=1), dim=3, samples=2)
    weights, samples = floats(rng, 20), floats(rng, 2, 20, 3)
    state = {"bias": 0.5, "weights": weights[:, None], "vectors": np.hstack(samples) / 2**0.5, "groups": groups}
    model.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    ids, lists = rng.integers(4, size=(3, 4)) + np.array([0, 4, 8, 12]), [[16], [17, 19], [18, 16, 17]]
    batch = Batch.packed(ids, np.empty((3, 0)), np.array([[1], [2], [3]]), np.concatenate(lists))

    def formula(row, v):
        pairs = [(f, g) for f, g in combinations(range(5), 2) if len({groups[f], groups[g], LINEAR}) == 3]
        return 0.5 + sum(weights[x].mean() for x in row) + sum(v[row[f]].mean(0) @ v[row[g]].mean(0) for f, g in pairs)

    expected = [np.mean([formula([*ids[n, :, None], lists[n]], v) for v in samples]) for n in range(3)]
    assert_allclose(model.score_batch(batch), expected, atol=1e-5)
    from_item = np.array([False, True, True, False, False])  # which splits the item's group
    all_pairs = super(BayesianFM, model).against(batch, from_item)
    assert_allclose(model.against(batch, from_item)(batch), all_pairs(batch), atol=1e-5)


@pytest.mark.parametrize("rows", [1, 16, 17, 150])
@pytest.mark.parametrize("listed", [False, True])
def test_a_vectors_conditional_is_that_of_bayesian_regression(rows, listed):
    rng, size = np.random.default_rng(rows), len(WIDTH)
    old, mean, others, prior = floats(rng, 1, size), floats(rng, 1, size), floats(rng, rows, size), 2 + np.arange(size)
    y, precision, shares = floats(rng, rows), rng.uniform(0, 2, rows), rng.uniform(0.2, 1, rows * listed)
    x = np.column_stack([np.ones(rows), others[:, 1:]]) * (shares[:, None] if listed else 1)

    def draw(noise):
        vector, sums = old.copy(), others + (0 if listed else old)
        facts = np.column_stack([x @ old[0], precision, precision * y]).astype(np.float32)
        matrix = np.array([0, rows]), np.arange(rows, dtype=np.int32), shares.astype(np.float32)
        gibbs.draw_vectors(0, 1, *matrix, vector, mean, prior.astype(np.float32), noise[None], sums, facts, WIDTH)
        assert_allclose(facts[:, gibbs.SCORE], x @ vector[0], atol=1e-4)
        return vector[0]

    covariance = np.linalg.inv(x.T * precision @ x + np.diag(prior))
    centre = draw(np.zeros(size, np.float32))
    root = np.array([draw(unit) - centre for unit in np.eye(size, dtype=np.float32)])
    assert_allclose(centre, covariance @ (x.T @ (precision * y) + prior * mean[0]), atol=1e-3)
    assert_allclose(root.T @ root, covariance, atol=1e-4)


def test_effects_without_noise_settle_at_ridge_regression():
    rng = np.random.default_rng(0)
    ids, rows = rng.integers(5, size=60), np.arange(20).repeat(3)
    x, y, found, ones = np.zeros((20, 5)), floats(rng, 20, 32), np.zeros((5, 32), np.float32), np.ones(32, np.float32)
    np.add.at(x, (rows, ids), 0.5)
    matrix, residuals = design.sparse(ids, rows, np.full(60, 0.5)), y.copy()
    for _ in range(100):
        effects.draw_effects(*matrix.entries, found, 3 * ones, 0 * found, residuals, 2 * ones, WIDTH)
    assert_allclose(found, np.linalg.solve(2 * x.T @ x + 3 * np.eye(5), 2 * x.T @ y), atol=1e-5)


def test_drift_is_a_gaussian_process():
    rng, keeps = np.random.default_rng(0), np.array([0, 0.9, 0.5])
    steps, y, precision = np.array([0, 1, 2, 1, 0, 2], np.uint8), floats(rng, 6), rng.uniform(0.5, 2, 6)
    between = np.array([[keeps[steps[min(i, j) + 1 : max(i, j) + 1]].prod() for i in range(6)] for j in range(6)])

    def run(kernel, variance, *noise):
        levels, facts = np.zeros(6, np.float32), np.column_stack([0 * y, precision, precision * y]).astype(np.float32)
        return kernel(np.arange(6, dtype=np.int32), steps, keeps, variance, levels, facts, *noise), levels

    def evidence(variance):
        marginal = variance * between + np.diag(1 / precision)
        return -(y @ np.linalg.solve(marginal, y) + np.linalg.slogdet(marginal)[1]) / 2

    covariance = np.linalg.inv(np.linalg.inv(0.7 * between) + np.diag(precision))
    centre, *drawn = (run(drift.draw_levels, 0.7, noise)[1] for noise in np.eye(7, 6, -1, np.float32))
    assert_allclose(centre, covariance @ (precision * y), atol=1e-5)
    assert_allclose((drawn - centre).T @ (drawn - centre), covariance, atol=1e-5)
    assert_allclose(run(drift.evidence, 0.7)[0] - run(drift.evidence, 0.1)[0], evidence(0.7) - evidence(0.1), 1e-5)


def test_the_saved_sample_scores_as_the_chain_does(tmp_path):
    once = "model.samples=1", "model.solver.sweeps=1", "model.solver.epochs=1", "model.solver.drift=false"
    log = make_log().with_columns(tags=pl.col("genres").shuffle(0))
    learner = fit(log, tmp_path, *RATINGS, *once, "model.solver.crossed_fields=2")[0].learner
    groups = dict(zip(learner.model.layout.names, learner.model.group_of, strict=True))
    assert groups["genres"] == groups["item"] != groups["tags"] != LINEAR == groups["price"]
    learner.epoch, learner.epochs, learner.kept[:], learner.draws[:] = 9, 100, 0, 0  # by when the priors move
    learner.train_epoch()
    chain = learner.facts[:, gibbs.SCORE] * learner.likelihood.scale + learner.likelihood.bias
    assert_allclose(np.sort(score_rows(learner.snapshot(), learner.problem.train)), np.sort(chain), atol=1e-4)


def test_noise_stays_at_chance(tmp_path):
    log = make_log(10_000).with_columns(pl.col("click").shuffle(0)).drop("rating")
    figures = fit(log, tmp_path, "data.label=click", *IDS, "data.time=time", "data.split.valid=0.4")[2]
    assert abs(figures["valid_auc"] - 0.5) < 0.03


def test_later_ratings_count_for_more(tmp_path):
    late, odd = pl.int_range(pl.len()) > 2400, pl.col("user").cast(int) % 2
    log = make_log().with_columns(rating=pl.col("rating") + 2 * (late == odd.cast(bool)))
    plain = *RATINGS, "data.history=false"
    drifting, fixed = (fit(log, tmp_path, *plain, f"model.solver.drift={on}")[2] for on in ("true", "false"))
    assert drifting["valid_rmse"] < 0.7 * fixed["valid_rmse"]


@pytest.mark.parametrize("target", ["data.rating=y", "data.label=y"])
def test_weights_count_with_no_user_or_item(tmp_path, target):
    y = np.random.default_rng(0).integers(2, size=2000)
    log = pl.DataFrame({"y": y, "shop": ["a", "b"] * 1000, "price": np.linspace(0, 1, 2000)}).with_columns(
        w=pl.when((pl.col("shop") == "a") == (pl.col("y") == 1)).then(9).otherwise(1)
    )
    model = fit(log, tmp_path, target, "data.weight=w")[1]
    found = model.predict(pl.DataFrame({"shop": ["a", "b", "new"], "price": 0.5}))[model.outputs.names[0]]
    assert_allclose(found, [0.9, 0.1, 0.5], atol=0.08)


def test_threads_change_nothing_and_a_sample_is_noted(tmp_path, monkeypatch):
    monkeypatch.setattr(fields, "_ROWS_FOR_A_TASK", 100)
    before, works = torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            works.append(fit(make_log(), tmp_path, *RATINGS, "model.solver.memory_gib=0.0005")[0])
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(*(work.member.scorer.state_dict() for work in works), atol=0, rtol=0)
    assert "of 3,200 rows" in works[0].learner.notes[0]
