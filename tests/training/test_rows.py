"""The row-sparse optimizer against a dense NumPy twin that decays every row at every step."""

import numpy as np
import pytest
import torch

from crossfield.kernels.rows import BETA, EPSILON
from crossfield.schema import Layout
from crossfield.training.dense import AdamW
from crossfield.training.rows import RowOptimizer

LAYOUT = Layout((30, 4, 12), multi=1)


def batch(rng):
    bags = rng.integers(34, 46, (6, 3))
    bags[np.arange(3) > rng.integers(3, size=(6, 1))] = -1
    return np.column_stack([rng.integers(30, size=6), rng.integers(30, 34, 6), bags]).astype(np.int32)


def pooling(ids):
    """[rows, fields, table rows]"""
    matrix = np.zeros((len(ids), 3, 46))
    for b, row in enumerate(ids):
        for field, values in enumerate((row[:1], row[1:2], row[2:][row[2:] >= 0])):
            np.add.at(matrix[b, field], values, 1 / len(values))
    return matrix


@pytest.mark.parametrize("suffix", ["", "_with_tensors"], ids=["kernels", "tensors"])
@pytest.mark.parametrize("width", [5, 35])
def test_matches_dense_twin(suffix, width):
    rng = np.random.default_rng(0)
    w, penalty, lr = rng.normal(0, 0.3, (46, width)), rng.uniform(0.01, 0.2, 46), 0.02
    table, optimizer = torch.tensor(w, dtype=torch.float32), RowOptimizer(LAYOUT, lr, penalty.astype(np.float32))
    moment, rate = np.zeros(46), np.zeros(46)
    for step in range(60):
        ids, gradient = batch(rng), rng.normal(size=(6, 3, width)).astype(np.float32)
        f = getattr(optimizer, "lookup" + suffix)(table, torch.from_numpy(ids), step)
        np.testing.assert_allclose(f, pooling(ids) @ w, atol=2e-5)
        getattr(optimizer, "step" + suffix)(table, torch.from_numpy(ids), torch.from_numpy(gradient), step)

        g, touched = np.einsum("bfv,bfm->vm", pooling(ids), gradient), pooling(ids).any((0, 1))
        moment = BETA * moment + (1 - BETA) * (g**2).mean(1)
        spread = np.sqrt(moment / (1 - BETA ** (step + 1))) + penalty * np.sqrt((w**2).mean(1))
        rate = np.where(touched, lr / (spread + EPSILON), rate)
        w = (w - rate[:, None] * g) * np.exp(-rate * penalty)[:, None]
    np.testing.assert_allclose(table * optimizer.shrinkage(60), w, atol=2e-5)


def test_the_dense_optimizer_is_adamw():
    torch.manual_seed(0)
    ours = [torch.randn(shape, requires_grad=True) for shape in ((3, 4), (4,))]
    theirs = [weights.detach().clone().requires_grad_() for weights in ours]
    groups = [{"params": theirs[:1], "weight_decay": 0.5}, {"params": theirs[1:], "weight_decay": 0}]
    for weights, optimizer in ((ours, AdamW(ours, 0.1, 0.5)), (theirs, torch.optim.AdamW(groups, 0.1))):
        for _ in range(5):
            optimizer.zero_grad()
            (weights[0] @ weights[1]).sin().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours, theirs)
