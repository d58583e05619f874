"""The default networks on a table of many fields."""

import numpy as np
import polars as pl
import pytest
from support import table

from crossfield.config import compose
from crossfield.experiment.run import Job
from crossfield.tasks.calibration import sigmoid
from crossfield.tasks.click import CLICK, log_loss


@pytest.fixture(scope="module", autouse=True)
def wide(folder):
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=(3000, 200))
    click = rng.random(len(codes)) < sigmoid((codes[:, :6] - 1).sum(1) - 1)
    pl.DataFrame(codes).with_columns(click=click).write_parquet("wide.parquet")


@pytest.mark.parametrize("name", ["lr", "fm", "fnn", "pnn_star"])
def test_raw_scores_beat_the_constant(name):
    """Raw, since calibration would hide a run that went astray."""
    settings = table("wide.parquet", "data.label=click", f"model={name}", "fit.epochs=4")
    work = Job(compose.run_settings(settings), tracked=False).fitting()
    model, test = work.fit(lambda _: None)[0], work.dataset.test
    outcomes, raw = CLICK.outcomes(test), sigmoid(model.scores(test.batch())[:, 0])
    assert log_loss(outcomes, raw) < 0.9 * log_loss(outcomes, work.dataset.train.mean("label"))
    assert sum(weights.numel() for weights in model.members[0].scorer.parameters()) < 2_000_000
