"""Columns that depend on both the user and the item, in `recommend`."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from support import ROLES, make_log, prepare, table, train

import crossfield
from crossfield.data.catalogue import Catalogue
from crossfield.errors import CrossfieldError

LOG = make_log()
RNG, ROWS = np.random.default_rng(1), LOG.height
USER, ITEM = (LOG[name].cast(pl.Int64).to_numpy() for name in ("user", "item"))
DISTANCE = RNG.random((60, 51)).round(3)
HOUR = pl.col("time") // 3600 % 24
EVERY_PAIR = LOG.select("user").unique().join(LOG.select("item", "genres").unique(), how="cross").sort("user", "item")


def verdict(log):
    path = f"{log.hash_rows().sum()}.csv"
    log.write_csv(path)
    return set(Catalogue.load(prepare(*table(path, *ROLES)).folder / "encoder").pair_columns)


def test_pair_columns_are_told_from_context():
    log = LOG.with_columns(
        distance=DISTANCE[USER, ITEM],
        rare_match=USER % 25 == ITEM % 25,
        cost=(ITEM * RNG.lognormal(0, 0.2, ROWS)).round(2),
        affinity=(LOG["rating"].to_numpy() + RNG.normal(0, 2, ROWS)).round(3),
        hour=HOUR,
        month=pl.col("time") // 2_600_000,
        warmth=(pl.col("time") / 2e6).sin() + RNG.normal(0, 0.05, ROWS),
        session=(pl.col("time") // 2_000_000 + USER).hash() % 7,
        seldom=RNG.random(ROWS) < 0.03,
    )
    assert verdict(log) == {"distance", "rare_match", "cost", "affinity"}


def test_a_sparse_log_shows_a_match_by_the_items_attribute():
    log = make_log(3000, users=300, items=1000).with_columns(country=pl.col("item").cast(pl.Int64) % 3)
    assert verdict(log.with_columns(local=pl.col("user").cast(pl.Int64) % 3 == pl.col("country"))) == {"local"}


def test_items_shown_together_share_their_context():
    first = pl.int_range(pl.len()) // 4 * 4
    slates = LOG.with_columns(pl.col("user", "time", "device", "price").gather(first), slot=RNG.integers(4, size=ROWS))
    assert verdict(slates) == {"slot"}


@pytest.mark.parametrize("shape", [(300, 60, 50), (4000, 5, 4), (40_000, 60, 50), (6000, 2000, 900)])
def test_noise_is_context(shape):
    assert verdict(make_log(*shape).with_columns(hour=HOUR)) == set()


@pytest.fixture(scope="module")
def model(folder):
    LOG.drop("price", "device").with_columns(distance=DISTANCE[USER, ITEM]).write_csv("far.csv")
    train("far.csv", "model=fm", "data.history=true").model.save("far")
    return crossfield.load("far")


def assert_is_top_3(model, found, rows):
    truth = model.predict(rows).sort("user", -pl.col("click_probability")).group_by("user", maintain_order=True).head(3)
    found = found.sort("user", "rank")
    assert found.select("user", "item").equals(truth.select("user", "item"))
    assert_allclose(found["click_probability"], truth["click_probability"], atol=1e-5)


def test_it_is_asked_for(model):
    with pytest.raises(CrossfieldError, match=r"'distance'.*each pair.*each item.*--context.*data\.derive"):
        model.recommend(["001"])
    assert train("far.csv", "model=mf_als").model.recommend(["001"], k=2).height == 2
    figures = crossfield.evaluate(model, pl.read_csv("far.csv", infer_schema=False).tail(400))
    assert "auc" in figures and "ndcg_at_10" not in figures


def test_it_may_come_for_each_pair(model):
    rows = EVERY_PAIR.sample(900, seed=0).with_columns(distance=RNG.random(900))
    assert_is_top_3(model, model.recommend(k=3, candidates=rows.drop("genres"), keep_seen=True), rows)
    timed = rows.with_columns(time=1_610_000_000)
    assert_is_top_3(model, model.recommend(k=3, candidates=timed, keep_seen=True), timed)
    unseen = rows.join(LOG.head(model.trained.rows), on=["user", "item"], how="anti").filter(user="007")
    assert_is_top_3(model, model.recommend(["007"], k=3, candidates=rows), unseen)
    assert model.recommend(candidates=LOG.head(9).with_columns(distance=0.5)).is_empty()


def test_it_may_come_for_each_item_or_as_context(model):
    items = LOG.select("item").unique().sort("item").with_columns(distance=RNG.random(50))
    assert_is_top_3(model, model.recommend(k=3, candidates=items, keep_seen=True), EVERY_PAIR.join(items, on="item"))
    found = model.recommend(k=3, context={"distance": 0.5}, keep_seen=True)
    assert_is_top_3(model, found, EVERY_PAIR.with_columns(distance=0.5))
    with pytest.raises(CrossfieldError, match="both in the candidates and in the context"):
        model.recommend(candidates=items, context={"distance": 0.5})
