"""The ranking models against their formulas in NumPy."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_matrix

from crossfield.data.interactions import Interactions
from crossfield.models.ials import IALS
from crossfield.models.item_weights import ItemWeights
from crossfield.schema import Layout
from crossfield.training import ridge
from crossfield.training.ials import ImplicitALS
from crossfield.training.ridge import EASE, NextItems

USERS, ITEMS, LAYOUT = 70, 40, Layout((2, 2), user=0, item=1)
RNG = np.random.default_rng(0)
X = (RNG.random((USERS, ITEMS)) < np.linspace(0.1, 0.4, ITEMS)) * RNG.uniform(0.5, 2, (USERS, ITEMS))
USER, ITEM = np.nonzero(X)
TIME = 1 + RNG.permutation(len(USER))
LOG = Interactions.of(USER, ITEM, TIME, X[USER, ITEM], USERS, ITEMS)
PROBLEM = SimpleNamespace(interactions=LOG, seed=0, trainer={})
PLAIN = {"prior": 5.0, "l2": 0.0, "user_power": 0.0, "solved_items": None, "neighbours": 600}


def fitted(kind, half_life=None, **settings):
    model = ItemWeights(LAYOUT, half_life=half_life)
    kind(model, PROBLEM, **PLAIN | settings).train_epoch()
    return model, csr_matrix((model.values, model.columns, model.rows), (ITEMS, ITEMS)).toarray()


def scores(model):
    out = np.zeros((USERS, ITEMS), np.float32)
    model.add_scores(LOG, LOG, 1.0, out)
    return out


def unit(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True).clip(min=1)


def steck(gram, penalties):
    inverse = np.linalg.inv(gram + np.diag(penalties))
    return np.eye(len(gram)) - inverse / inverse.diagonal()


@pytest.mark.parametrize(("l2", "user_power"), [(0, 0), (3, 0.5)])
def test_ease_is_its_formula(l2, user_power, monkeypatch):
    monkeypatch.setattr(ridge, "_TARGETS_AT_ONCE", 16)
    model, weights = fitted(EASE, l2=l2, user_power=user_power)
    counts = (X > 0).sum(1)
    of_user = counts ** -float(user_power) / np.average(counts ** -float(user_power), weights=counts)
    gram = X.T * of_user @ X
    expected = steck(gram, 5 + l2 * np.sqrt(gram.diagonal()))
    assert_allclose(weights, expected, atol=1e-5)
    assert_allclose(scores(model), unit(X) @ expected, atol=1e-5)


def test_ease_past_its_bound_solves_the_most_used_and_keeps_the_largest():
    _, weights = fitted(EASE, solved_items=25, neighbours=12)
    order = np.argsort(-(X > 0).sum(0), kind="stable")
    gram = (X.T @ X)[order][:, order]
    head = np.hstack(
        [steck(gram[:25, :25], [5] * 25), np.linalg.solve(gram[:25, :25] + 5 * np.eye(25), gram[:25, 25:])]
    )
    tail = 0.5 * gram[25:] / (gram.diagonal()[25:, None] + 5)
    expected = np.vstack(
        [rows * (np.abs(rows) >= np.sort(np.abs(rows))[:, [-kept]]) for rows, kept in ((head, 12), (tail, 4))]
    )
    np.fill_diagonal(expected, 0)
    assert_allclose(weights[order][:, order], expected, atol=1e-5)


def test_next_items_is_the_ridge_regression_from_past_to_coming_items():
    model, weights = fitted(NextItems, half_life=3.0, past=4.0, future=5.0, backward=0.3)
    past, future = 0.5 ** (1 / 4), 0.5 ** (1 / 5)
    gram, cross, inputs = np.zeros((ITEMS, ITEMS)), np.zeros((ITEMS, ITEMS)), np.zeros((USERS, ITEMS))
    for user in range(USERS):
        items = ITEM[user == USER][TIME[user == USER].argsort()]
        events, steps = np.eye(ITEMS)[items] * X[user], np.arange(len(items))
        for point in range(len(items) + 200):  # the past goes on fading after a user's last event
            x = (past ** (point - steps) * (steps <= point)) @ events
            gram += np.outer(x, x) * (1 - past**2)
            cross += np.outer(x, (future ** (steps - point - 1) * (steps > point)) @ events)
        ages = X[user, items].clip(max=1)
        inputs[user] = 0.5 ** ((ages.sum() - ages.cumsum()) / 3) @ events
    cross /= np.convolve(past ** np.arange(50), future ** np.arange(50)).max()
    expected = np.linalg.solve(gram + 5 * np.eye(ITEMS), cross + 0.3 * cross.T)
    assert_allclose(weights, expected, atol=1e-4)
    assert_allclose(scores(model), unit(inputs) @ expected, atol=1e-3)


@pytest.mark.parametrize("dim", [3, 16])
def test_ials_is_hu_koren_and_volinsky(dim):
    model = IALS(LAYOUT, dim=dim, alpha=4.0, prior=2.0, l2=0.1)
    learner = ImplicitALS(model, PROBLEM, epochs=1, init_std=0.1)

    def solve(x, fixed):
        systems = ((fixed.T * (1 + 4 * row), row > 0) for row in x)
        return np.array([np.linalg.solve(a @ fixed + (2 + 0.1 * p.sum()) * np.eye(dim), a @ p) for a, p in systems])

    users = solve(X, learner.vectors.numpy().astype(float))
    items = solve(X.T, users)
    learner.training_step(0)
    learner.export(model)
    assert_allclose(model.vectors, items, atol=1e-4)
    assert_allclose(scores(model), solve(X, items) @ items.T, atol=1e-4)
    penalty = sum((2 + 0.1 * (x > 0).sum(1)) @ (v**2).sum(1) for x, v in ((X, users), (X.T, items)))
    loss = ((1 + 4 * X) * ((X > 0) - users @ items.T) ** 2).sum() + penalty
    assert learner.epoch_loss() == pytest.approx(loss / len(USER), rel=1e-4)
    best, values = model.best_items(LOG, np.searchsorted(USER, np.arange(USERS + 1)), ITEM.astype(np.int32), 5)
    unseen = np.where(X > 0, -np.inf, scores(model))
    assert (best == np.argsort(-unseen, kind="stable")[:, :5]).all() and (values == -np.sort(-unseen)[:, :5]).all()


def test_events_of_one_item_add_up_as_plays_do_and_known_events_are_not_added_twice():
    log = Interactions.of(*np.array([[0, 0, 0, 1, -1], [2, 1, 2, 2, 0], [3, 2, 1, 1, 1]]), np.ones(5), 2, 3)
    assert log.distinct().items.tolist() == [1, 2, 2]
    assert_allclose(log.distinct().strengths, [1, 2**0.2, 1], 1e-6)
    later = Interactions.of(*np.array([[0, 0, 2], [2, 0, 1], [3, 9, 9]]), np.ones(3), 3, 3)
    assert log.extended(later, False).items.tolist() == [2, 1, 2, 0, 2, 1]
