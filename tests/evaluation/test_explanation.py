"""Fields' worth and weak segments, on logs whose effects are known."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from support import prepare, table

import crossfield
from crossfield.evaluation import explanation
from crossfield.tasks.click import AUC, CLICK, USER_AUC
from crossfield.tasks.metrics import Outcomes
from crossfield.tasks.rating import RATING, RMSE

ROWS = 60_000
SETTINGS = ["data.label=click", "data.rating=stars", "data.time=time", "data.calendar=[hour]", "data.split.valid=0.3"]


def known_log(planted=True, seed=0):
    """`site` sets the base rate alone. On tablets, outcomes owe nothing to the other fields."""
    rng = np.random.default_rng(seed)
    site, ad, tag, noise, device = (rng.integers(n, size=ROWS) for n in (4, 10, 4, 30, 8))
    price, hours = rng.normal(size=ROWS), np.arange(ROWS) // 20
    effects = 0.9 * price + np.linspace(-1, 1, 10)[ad] + 0.35 * (-1) ** tag + 0.22 * (-1) ** (hours % 24)
    logit = np.array([-3, -1.5, -0.5, 1])[site] + np.where(planted & (device == 0), 0, effects)
    return pl.DataFrame(
        {
            "site": [f"s{n}" for n in site],
            "ad": [f"a{n}" for n in ad],
            "price": price,
            "tags": [f"t{n}|all" for n in tag],
            "noise": [f"n{n}" for n in noise],
            "device": np.where(device == 0, "tablet", np.where(device % 2, "phone", "desk")),
            "time": 1_700_000_000 // 3600 * 3600 + 3600 * hours,
            "click": (rng.random(ROWS) < expit(logit)).astype(int),
            "stars": np.clip(np.round(3 + 0.4 * logit + 0.3 * rng.normal(size=ROWS)), 1, 5),
        }
    )


def explained(rows, name, *overrides, metric=AUC, task=CLICK):
    rows.write_parquet(f"{name}.parquet")
    settings = table(f"{name}.parquet", *SETTINGS, *overrides)
    model = crossfield.train(*settings, "model=lr" if task is CLICK else "model=gbdt", "fit.epochs=5").model
    dataset = prepare(*settings)
    return lambda: explanation.explain(
        lambda batch: model.outputs[task](model.scores(batch)),
        len(model.encoder.fields),
        dataset.valid,
        dataset.encoder,
        metric,
    )


def clear(found):
    return [segment.name for segment in found.weak if segment.clear]


@pytest.fixture(scope="module")
def planted():
    return explained(known_log(), "planted", "+data.fields.tags=multi")


def test_the_ranking_is_the_true_one_and_the_planted_segment_is_found(planted):
    found = planted()
    assert list(found.worth)[:5] == ["site", "price", "ad", "tags", "hour"]
    assert abs(found.worth["noise"]) < 0.001
    assert clear(found) == ["device = tablet"]
    valid = known_log()[ROWS * 6 // 10 : ROWS * 9 // 10]
    assert found.weak[0].rows == (valid["device"] == "tablet").sum()
    assert found.weak[0].figure < found.weak[0].elsewhere - 0.05


def test_a_sample_and_a_glance_tell_the_same(planted, monkeypatch):
    whole = planted()
    monkeypatch.setattr(explanation, "_MOST_ROWS", 6000)
    monkeypatch.setattr(explanation, "MOST_FIELDS", 3)
    found = planted()
    assert found.rows < 6500 and found.unmeasured == 4
    assert found.worth == pytest.approx(dict(list(whole.worth.items())[:3]), abs=0.015)
    assert (found.weak[0].name, found.weak[0].rows) == (whole.weak[0].name, whole.weak[0].rows)


def test_base_rates_and_small_segments_raise_no_alarm():
    assert clear(explained(known_log(planted=False), "even")()) == []


def test_a_level_that_moved_is_found_and_weights_count():
    """Late on, one ad is clicked far more often. The rows of one site weigh next to nothing."""
    late = (pl.int_range(ROWS) > ROWS * 0.6) & (pl.col("ad") == "a2") & (pl.int_range(ROWS) % 4 == 0)
    rows = known_log(planted=False).with_columns(click=pl.col("click") | late.cast(int))
    rows = rows.with_columns(w=pl.when(pl.col("site") == "s2").then(1.0).otherwise(1e-4))
    found = explained(rows, "moved", "data.weight=w")()
    moved = next(segment for segment in found.weak if segment.name == "ad = a2")
    expected = rows[ROWS * 6 // 10 : ROWS * 9 // 10].filter(ad="a2", site="s2")["click"].mean()
    assert moved.clear and moved.predicted < moved.observed == pytest.approx(expected, abs=0.001)


def test_ratings():
    rng = np.random.default_rng(1)
    wild = pl.Series(rng.integers(1, 6, ROWS)).cast(float)
    rows = known_log(planted=False).with_columns(
        stars=pl.when(pl.col("device") == "tablet").then(wild).otherwise("stars")
    )
    found = explained(rows, "stars", "data.label=null", metric=RMSE, task=RATING)()
    assert list(found.worth)[:2] == ["site", "price"] and clear(found)[0] == "device = tablet"


def test_a_sample_keeps_rare_clicks_and_whole_users():
    rng = np.random.default_rng(0)
    outcomes = Outcomes((rng.random(200_000) < 0.002).astype(int), None, np.arange(200_000) // 20)
    _, drawn = explanation._sample(CLICK, AUC, outcomes, 4000, rng)
    assert drawn.truth.sum() == outcomes.truth.sum() and drawn.mean(drawn.truth) == pytest.approx(0.002, rel=0.2)
    _, drawn = explanation._sample(CLICK, USER_AUC, outcomes, 4000, rng)
    assert np.unique(drawn.user[drawn.truth == 0], return_counts=True)[1].min() > 15


def test_the_history_of_a_cross_is_credited_to_the_column_that_matters():
    crosses = "data.history.keys=[[site,device],[price,device],[tags,noise]]"
    found = explained(known_log(), "crossed", "+data.fields.tags=multi", crosses)()
    assert list(found.worth)[:3] == ["site", "price", "ad"] and abs(found.worth["noise"]) < 0.002
