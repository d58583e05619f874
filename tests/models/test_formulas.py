"""Each network against its paper's formula, written out one row at a time."""

from itertools import combinations

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from crossfield.models.dcnv2 import DCNv2
from crossfield.models.deepfm import DeepFM
from crossfield.models.din import DIN
from crossfield.models.finalmlp import FinalMLP
from crossfield.schema import Layout
from crossfield.training.rows import RowOptimizer
from crossfield.training.smoothing import EVERY, Smoothing

LAYOUT = Layout((5, 6, 4), user=0, item=1, recent_items=3)
IDS = torch.tensor([[1, 7, 12], [4, 10, 11], [0, 6, 14]])


def randomised(model):
    """The model, and its tensors by name."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 2) if "running_var" in name else tensor.normal_(std=0.5)
    return model.eval().requires_grad_(False), {name: w.double().numpy() for name, w in model.state_dict().items()}


def dense(w, name, x):
    return w[f"{name}.weight"] @ x + w.get(f"{name}.bias", 0)


def relu(x):
    return np.maximum(x, 0)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def mlp(w, x):
    return dense(w, "head.5", relu(dense(w, "head.2", relu(dense(w, "first", x)))))[0]


def test_deepfm():
    model, w = randomised(DeepFM(LAYOUT, dim=4, hidden=[6, 5], dropout=0))
    for ids, found in zip(IDS, model(IDS), strict=True):
        weights, v = w["table"][ids, 0], w["table"][ids, 1:]
        fm = w["bias"] + weights.sum() + sum(a @ b for a, b in combinations(v, 2))
        assert found == pytest.approx(fm + mlp(w, v.ravel()), abs=1e-5)


@pytest.mark.parametrize(("structure", "rank"), [("parallel", 2), ("stacked", None)])
def test_dcnv2(structure, rank):
    model, w = randomised(
        DCNv2(LAYOUT, dim=4, cross_layers=2, rank=rank, structure=structure, hidden=[6, 5], dropout=0)
    )
    for ids, found in zip(IDS, model(IDS), strict=True):
        x = x_0 = w["table"][ids].ravel()
        for layer in ("crosses.0", "crosses.1"):
            x = x_0 * (dense(w, f"{layer}.1", dense(w, f"{layer}.0", x)) if rank else dense(w, layer, x)) + x
        logit = mlp(w, x) if structure == "stacked" else mlp(w, x_0) + dense(w, "cross_logit", x)[0]
        assert found == pytest.approx(w["bias"] + logit, abs=1e-5)


def test_finalmlp():
    model, w = randomised(FinalMLP(LAYOUT, dim=4, hidden=[5, 6], gate=3, heads=2, dropout=0))
    for ids, found in zip(IDS, model(IDS), strict=True):
        e, outputs = w["table"][ids], []
        for n in (0, 1):
            gate = dense(w, f"streams.{n}.gate.2", relu(dense(w, f"streams.{n}.gate.0", e[n])))
            first = relu(dense(w, f"streams.{n}.mlp.0", 2 * sigmoid(gate) * e.ravel()))
            outputs.append(relu(dense(w, f"streams.{n}.mlp.3", first)).reshape(2, 3))
        heads = zip(*outputs, *w["linear"].reshape(2, 2, 3), w["bilinear"], strict=True)
        fused = sum(w1 @ o1 + w2 @ o2 + o1 @ w3 @ o2 for o1, o2, w1, w2, w3 in heads)
        assert found == pytest.approx(w["bias"] + fused, abs=1e-5)


def test_din():
    model, w = randomised(DIN(LAYOUT, dim=4, attention=5, hidden=[6]))
    recent = torch.tensor([[6, 9, 7], [8, -1, -1], [-1, -1, -1]])
    for ids, liked, found in zip(IDS, recent, model(torch.cat([IDS, recent], 1)), strict=True):
        candidate, interest = w["table"][ids[1]], np.zeros(4)
        for e in w["table"][liked[liked >= 0].numpy()]:
            hidden = dense(w, "attention.0", np.concatenate([e, e * candidate, candidate]))
            interest += dense(w, "attention.2", np.where(hidden > 0, hidden, w["attention.1.weight"] * hidden)) * e
        s = dense(w, "mlp.0", np.append(w["table"][ids], interest))
        p = sigmoid((s - w["mlp.1.norm.running_mean"]) / np.sqrt(w["mlp.1.norm.running_var"] + 1e-8))
        assert found == pytest.approx(
            w["bias"] + dense(w, "mlp.2", p * s + (1 - p) * w["mlp.1.slope"] * s)[0], abs=1e-5
        )


def test_recent_items_and_the_item_field_make_one_step():
    torch.manual_seed(0)
    start, gradient, items = (
        torch.randn(15, 4),
        torch.randn(3, 3, 4),
        (torch.tensor([7, 7, 8]).int(), torch.randn(3, 4)),
    )
    tables = start.clone(), start.clone()
    for table, method in zip(tables, ("step", "step_with_tensors"), strict=True):
        optimizer = RowOptimizer(LAYOUT, 0.1, np.full(15, 0.01, np.float32))
        for steps in range(3):
            getattr(optimizer, method)(table, IDS.int(), gradient, steps, items)
    assert_allclose(*tables, atol=1e-5)
    assert (tables[0][8] != start[8]).all()


def test_smoothing_is_the_proximal_step_of_its_penalty():
    layout, counts = Layout((3, 7, 5), numeric=(1, 2)), np.arange(15)
    before = torch.randn(15, 1)
    Smoothing(layout, counts, 2.0)(after := before.clone())
    assert torch.equal(after[[0, 1, 2, 3, 10]], before[[0, 1, 2, 3, 10]])
    for span in (slice(4, 10), slice(11, 15)):
        x, share = after[span, 0].requires_grad_(), torch.tensor((counts[span] + 1) / (counts[span] + 1).mean())
        objective = share @ (x - before[span, 0]).double().square() + EVERY * 2.0 * x.diff(n=2).square().sum()
        assert_allclose(torch.autograd.grad(objective, x)[0], 0, atol=1e-4)
