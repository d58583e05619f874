"""A column's kind comes from its values."""

import numpy as np
import polars as pl
import pytest
from judging import judged
from support import prepare, table

import crossfield

ROWS = 12_000
rng = np.random.default_rng(1)
LEVEL, CODE, ITEM = rng.normal(size=ROWS), rng.integers(150, size=ROWS), rng.integers(400, size=ROWS)
EFFECT = rng.normal(size=400)
POPULAR = np.minimum(rng.zipf(1.3, ROWS), 399)
SECONDS = pl.Series(1_650_000_000 + rng.integers(5_000_000, size=ROWS))
NUMBER, CATEGORY = ["numeric"], ["categorical"]


def clicks(logit):
    return np.random.default_rng(2).random(ROWS) < 1 / (1 + np.exp(1 - logit))


CASES = {  # the column, what it adds to the logit, and its kinds
    "fractions": (np.exp(LEVEL).round(3), LEVEL, NUMBER),
    "large whole amounts": ((LEVEL * 50_000).astype(int), LEVEL, NUMBER),
    "counts that say nothing": (rng.geometric(0.1, ROWS), 0, NUMBER),
    "counts that are mostly zero": (np.exp(3 * LEVEL - 4).astype(int), LEVEL, NUMBER),
    "an even spread with a trend": (CODE, CODE / 100, NUMBER),
    "an even spread with a bend": (CODE, -((CODE / 75 - 1) ** 2), NUMBER),
    "codes": (CODE, EFFECT[CODE], CATEGORY),
    "codes that say nothing alone": (CODE, 0, CATEGORY),
    "codes numbered by popularity": (POPULAR, EFFECT[POPULAR], CATEGORY),
    "hashes": (rng.integers(2**40, size=150)[CODE], EFFECT[CODE], CATEGORY),
    "leading zeros": ([f"{code:03}" for code in CODE], CODE / 100, CATEGORY),
    "a trend, and values that stand out": (CODE, CODE / 40 - 2 + EFFECT[CODE] / 1.5, CATEGORY + NUMBER),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", ["bid", "price", "c7"])
def test_kind(case, name):
    column, logit, expected = CASES[case]
    assert judged({name: column, "click": clicks(logit)}) == ({name: expected}, {})


def test_a_name_breaks_a_tie():
    fields, _ = judged({"shop_id": POPULAR, "visits": POPULAR, "click": clicks(0)})
    assert fields == {"shop_id": CATEGORY, "visits": NUMBER}


def test_an_items_price_is_a_number_though_it_tells_items_apart():
    cents = rng.lognormal(7, 1, 400).astype(int)[ITEM]
    fields, _ = judged({"item": ITEM, "cents": cents, "click": clicks(EFFECT[ITEM])}, "data.item=item")
    assert fields["cents"] == NUMBER


def test_a_year_that_items_share_is_a_category():
    fields, _ = judged({"item": ITEM, "year": 1990 + ITEM % 25, "click": clicks(ITEM % 25 / 20)}, "data.item=item")
    assert fields["year"] == CATEGORY


def test_time_stamps_are_no_fields_but_a_release_date_is():
    when = pl.from_epoch(SECONDS)
    stamps = {
        "epoch": SECONDS // 3600 * 3600,
        "millis": SECONDS * 1000,
        "minute": when.dt.to_string("%d/%m/%Y %H:%M"),
        "faulty": when.dt.to_string("%m/%d/%Y").scatter(0, "02/31/2022"),
        "day": when.dt.date(),
        "compact": when.dt.to_string("%Y%m%d"),
    }
    others = {"released": when.dt.date()[ITEM], "phone": [f"555-{code + 100}-2020" for code in CODE]}
    others |= {"version": [f"2.{code % 9 + 1}.1{code % 7}" for code in CODE]}
    fields, left_out = judged(stamps | others | {"item": ITEM, "click": clicks(0)}, "data.item=item")
    assert fields == dict.fromkeys(("item", *others), CATEGORY)
    assert set(left_out) == set(stamps) and all(f"set data.time={name}" in left_out[name] for name in stamps)


def test_beside_the_time_a_date_stays_unless_it_follows_it():
    day = pl.from_epoch(SECONDS).dt.date()
    rows = pl.DataFrame({"at": SECONDS, "day": day, "campaign_start": day.shuffle(0), "click": clicks(0)})
    rows.write_csv("dates.csv")
    found = prepare(*table("dates.csv", "data.label=click", "data.time=at")).summary
    assert found["left_out"] == {"day": "is a time stamp"} and found["fields"][0]["name"] == "campaign_start"


def test_a_column_of_both_kinds_is_trained_and_predicted():
    rows = pl.DataFrame({"year": CODE + 1870, "click": clicks(CASES["a trend, and values that stand out"][1])})
    rows.write_csv("years.csv")
    settings = table("years.csv", "data.label=click")
    assert [field.kind for field in prepare(*settings).encoder.fields] == CATEGORY + NUMBER
    model = crossfield.train(*settings, "model=lr", "fit.epochs=3").model
    years = pl.DataFrame({"year": [1800, 1900, 2100]})
    early, _, late = scores = model.predict(years)["click_probability"]
    assert early < late
    assert model.predict(years.cast(pl.Float64))["click_probability"].equals(scores)


def test_names_and_order_do_not_move_auc():
    draw = np.random.default_rng(3)
    count, amount = draw.geometric(0.05, ROWS), draw.lognormal(size=ROWS).round(2)
    columns = [(LEVEL * 3000).astype(int), CODE, count, amount, draw.integers(6, size=ROWS)]
    click = clicks(0.7 * LEVEL + 0.7 * EFFECT[CODE] + 0.4 * np.log(count / 15) + 0.5 * np.log(amount + 0.01))
    names = ["bid", "price", "zip", "view_count", "ad_id", "type", "time", "age", "x1"]
    aucs = []
    for trial in range(4):
        named = dict(zip(draw.permutation(names).tolist(), [columns[n] for n in draw.permutation(5)], strict=False))
        pl.DataFrame(named | {"click": click}).write_csv(f"named{trial}.csv")
        result = crossfield.train(*table(f"named{trial}.csv", "data.label=click", "model=lr", "fit.epochs=5"))
        aucs.append(result.metrics["test"]["auc"])
    assert min(aucs) > 0.7 and np.ptp(aucs) < 0.005


def test_sizes_in_many_units_are_categories():
    sizes = [f"{n % 40 / 2} {('OZ', 'OZ', 'LB', 'CT')[n % 4]}" for n in range(400)]
    assert judged({"size": sizes, "click": [n % 3 // 2 for n in range(400)]})[0] == {"size": ["categorical"]}
