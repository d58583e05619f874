"""Ordinary torch code in a user's network, and what training owes to the process that it runs in."""

import gc
import sys
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose
from support import ROLES, run, table, train

import crossfield
from crossfield.config import compose
from crossfield.errors import SettingError
from crossfield.experiment.run import Job
from crossfield.models.layers import Head
from crossfield.models.linear import Linear
from crossfield.tasks.click import CLICK, log_loss

NETWORKS = """
from __future__ import annotations

from torch import Tensor, nn

from crossfield.models.base import Network
from crossfield.models.layers import Activation, Head
from crossfield.schema import Layout


class Normed(Network):
    def __init__(self, layout: Layout, *, dim: int, activation: Activation = "relu") -> None:
        super().__init__(layout, dim)
        self.norm = nn.BatchNorm1d(layout.fields * dim)
        self.layers = nn.Sequential(nn.Linear(layout.fields * dim, 16), Head([16], 0, activation))

    def score(self, f: Tensor) -> Tensor:
        return self.layers(self.norm(f.flatten(1)))


class Forward(Network):
    def __init__(self, layout: Layout, *, dim: int) -> None:
        super().__init__(layout, dim)

    def score(self, f: Tensor) -> Tensor:
        raise AssertionError("forward was bypassed")

    def forward(self, ids: Tensor) -> Tensor:
        return self.embed(ids).sum((1, 2)) + self.bias
"""


@pytest.fixture(scope="module", autouse=True)
def project(folder):
    Path("conf/model").mkdir(parents=True)
    Path("ordinary.py").write_text(NETWORKS)
    for name in ("normed", "forward"):
        Path(f"conf/model/{name}.yaml").write_text(f"defaults: [fm]\n_target_: ordinary.{name.title()}\nname: {name}\n")


def fitting(log, *overrides):
    return Job(compose.run_settings(table(log, *ROLES, *overrides)), tracked=False).fitting()


def test_batch_norm_is_saved_with_its_statistics(log, tmp_path):
    work = fitting(log, "model=normed", "fit.epochs=6")
    model, progress = work.fit(lambda _: None)
    model.save(tmp_path / "model")
    loaded, valid = crossfield.load(tmp_path / "model"), work.dataset.valid
    outcomes, network = CLICK.outcomes(valid), loaded.members[0].scorer
    recorded = progress.history[progress.best_epoch - 1]["valid_log_loss"]
    assert log_loss(outcomes, loaded.outputs(loaded.scores(valid.batch()))["click_probability"]) == pytest.approx(
        recorded
    )

    ids = torch.tensor(work.dataset.train.batch().padded())
    assert_allclose(network.norm.running_var, network.embed(ids).flatten(1).var(0), rtol=0.2)
    with torch.no_grad():  # in training mode, the statistics are those of all these rows
        losses = [
            log_loss(CLICK.outcomes(work.dataset.train), network.train(on)(ids).sigmoid().numpy())
            for on in (False, True)
        ]
    assert losses[0] == pytest.approx(losses[1], abs=2e-3)


def test_annotations_that_are_text_still_check_the_settings(log):
    fitting(log, "model=normed", "+model.activation=tanh")
    with pytest.raises(SettingError, match=r"model\.activation"):
        fitting(log, "model=normed", "+model.activation=gelu")


def test_an_overridden_forward_trains_and_ranks(log):
    model = fitting(log, "model=forward", "fit.epochs=3").fit(lambda _: None)[0]
    context, rows = {"device": "desk", "price": 2.0}, pl.read_csv(log, infer_schema=False)
    best = model.recommend(["003"], k=3, context=context)
    pairs = best.select("user", "item").join(rows.select("item", "genres").unique(), on="item", maintain_order="left")
    predicted = model.predict(pairs.with_columns(device=pl.lit("desk"), price=2.0))
    assert_allclose(best["click_probability"], predicted["click_probability"], atol=1e-6)


def test_a_wide_linear_layer_takes_three_dimensions():
    layer, x = Linear(256, 256), torch.randn(8, 5, 256, requires_grad=True)
    ours, plain = (
        torch.autograd.grad(y.relu().sum(), [x, *layer.parameters()])
        for y in (layer(x), torch.nn.functional.linear(x, layer.weight, layer.bias))
    )
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)


def test_head_leaves_its_input_alone():
    x = torch.randn(8, 16)
    before = x.clone()
    Head([16, 8], 0.5)(x)
    assert torch.equal(x, before)


def test_the_kept_weights_are_the_stated_mean(log):
    """The weights at step t stand for the steps since the last reading, s, with the share (t/T)^p - (s/T)^p."""
    work, readings = fitting(log, "model=fm", "fit.epochs=2", "fit.patience=null"), {}
    learner, update = work.learner, work.learner._update_means

    def read():
        table_ = learner.model.table * learner.rows.shrinkage(learner.steps)
        readings[learner.steps] = np.append(table_.numpy(), learner.model.bias.item())
        update()

    learner._update_means = read
    kept = work.fit(lambda _: None)[0].members[0].scorer
    shares = np.diff((np.array([0, *readings]) / learner.steps) ** (1 / 0.4))
    assert len(readings) > 20
    assert_allclose(np.append(kept.table.numpy(), kept.bias.item()), shares @ list(readings.values()), atol=1e-5)


def test_pnn_starts_from_the_vectors_of_an_fm(log):
    fm = fitting(log, "model=fm", "model.dim=5", "fit.epochs=2").fit(lambda _: None)[0].members[0].scorer
    pnn = fitting(log, "model=ipnn", "model.init=fm", "model.dim=5", "fit.epochs=2").member.scorer
    assert torch.equal(pnn.table, fm.table[:, 1:])


def test_the_row_kernels_give_the_same_on_several_threads():
    """In a process of its own, since Numba fixes its most threads as it starts."""
    code = """
import numba, numpy as np, torch
from crossfield.schema import Layout
from crossfield.training.rows import RowOptimizer

layout, found = Layout((300, 4, 50, 7, 90), multi=1), []
for threads in (1, 3):
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    table, rows = torch.randn(451, 17), RowOptimizer(layout, 0.02, np.full(451, 0.1, np.float32))
    for step in range(10):
        ids = torch.stack([torch.randint(*layout.offsets[n : n + 2], (3200,)) for n in (0, 1, 2, 3, 4, 4)], 1).int()
        rows.step(table, ids, rows.lookup(table, ids, step) * torch.randn(3200, 5, 17), step)
    assert numba.get_num_threads() == threads
    found.append((table, rows.state))
torch.testing.assert_close(*found, atol=0, rtol=0)
"""
    run(sys.executable, "-c", code, NUMBA_NUM_THREADS="3", OMP_NUM_THREADS="3", OMP_WAIT_POLICY="passive")


@pytest.mark.parametrize("name", ["lr", "mf_als"])
def test_one_device_trains_inside_a_slurm_job_of_many_tasks(log, name, monkeypatch):
    for key, value in {"NTASKS": "4", "JOB_NAME": "batch", "PROCID": "2", "LOCALID": "2", "NODEID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{key}", value)
    assert (train(log, f"model={name}", "fit.epochs=1").out / "model").is_dir()


def test_training_as_a_library_leaves_the_process_as_it_was(log):
    def state():
        return gc.isenabled(), gc.get_freeze_count(), torch.get_rng_state().tolist(), list(warnings.filters)

    train(log, "model=lr", "fit.epochs=1")  # dependencies add filters of their own as they are imported
    gc.unfreeze()  # what an earlier test's command froze would dwindle as it is freed
    before = state()
    train(log, "model=fnn", "fit.epochs=1")
    assert state() == before
