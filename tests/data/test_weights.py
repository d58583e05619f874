"""`data.weight`: how it is read, scaled and summed up."""

import numpy as np
import polars as pl
import pytest
from support import ROLES, ROOT, make_log, prepare, table

from crossfield.cli.own_data import describe
from crossfield.data.features.encoder import Encoder
from crossfield.data.reading.cells import numbered
from crossfield.data.reading.targets import WEIGHT, TargetReader
from crossfield.errors import CrossfieldError

LOG = make_log(600).with_columns(w=pl.Series(np.random.default_rng(0).integers(4, size=600)) * (1 + pl.col("click")))
ROW = pl.int_range(pl.len())


def weighted(rows, *overrides, **how):
    rows.write_csv("log.csv", **how)
    return prepare(*table("log.csv", *ROLES, "data.weight=w", *overrides))


def test_weights_are_relative_to_the_training_mean():
    dataset, scaled = weighted(LOG), weighted(LOG.with_columns(pl.col("w") * 1000))
    weights = LOG["w"].to_numpy()
    for name, facts in dataset.summary["parts"].items():
        part = getattr(dataset, name)
        own = weights[part["row_id"]]
        assert part["weight"].dtype == np.float32
        np.testing.assert_allclose(part["weight"], own / weights[dataset.train["row_id"]].mean(), rtol=1e-6)
        np.testing.assert_allclose(part["weight"], getattr(scaled, name)["weight"], rtol=1e-6)
        assert facts["positive_rate"] == pytest.approx(np.average(LOG["click"][part["row_id"]], weights=own))
        assert facts["mean_rating"] == pytest.approx(np.average(LOG["rating"][part["row_id"]], weights=own))
    assert dataset.summary["weight"] == "w"


def test_the_weight_is_no_field_and_prediction_does_without_it():
    encoder = weighted(LOG).encoder
    assert "w" not in encoder.columns
    for raw in (LOG, LOG.drop("w")):
        rows = encoder.clean(numbered(raw, "row", 1), also=tuple(encoder.roles.columns.values()))
        assert (WEIGHT in TargetReader(encoder.roles, None)(rows)) == ("w" in raw)
    assert Encoder.load(ROOT / "tests/serving/saved/format1/lr").roles.weight is None


def test_the_bias_baseline_solves_the_weighted_ridge_problem():
    dataset = weighted(LOG)
    train, test = dataset.train, dataset.test
    x, x_test = (
        np.hstack([part[role][:, None] == np.arange(60) for role in ("user", "item")]) for part in (train, test)
    )
    w, y = train["weight"].astype(float), train["rating"]
    mean = np.average(y, weights=w)
    biases = np.linalg.solve(x.T * w @ x + 5 * np.eye(120), x.T * w @ (y - mean))
    np.testing.assert_allclose(test["bias_rating"], mean + x_test @ biases, atol=1e-3)


@pytest.mark.parametrize("cell", [None, "-1", "inf", "nan", "heavy"])
def test_a_bad_weight_is_named_with_its_line(cell):
    with pytest.raises(CrossfieldError, match=r"log\.csv, line 9, column 'w'.*data\.weight"):
        weighted(LOG.with_columns(w=pl.when(ROW == 7).then(pl.lit(cell)).otherwise(pl.col("w").cast(pl.String))))


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (ROW < 520, "all test rows, so"),
        (pl.col("click"), "all train rows with the label 0"),
        (ROW * 0, "all train rows,"),
    ],
)
def test_a_part_or_a_class_needs_some_weight(weight, message):
    with pytest.raises(CrossfieldError, match=message):
        weighted(LOG.with_columns(w=weight.cast(int)))


def test_init_takes_a_weight_and_guesses_none():
    LOG.select("user", "item", "click", weight="w", score="w").write_csv("init.csv")
    assert "weight" not in describe("init.csv", [], None)[0]
    LOG.select("user", "item", "click", rating=pl.col("w") + 1).write_csv("init.csv")
    config = describe("init.csv", ["data.weight=rating"], None)[0]
    assert config["weight"] == "rating" and "rating" not in config
