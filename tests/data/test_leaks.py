"""What is known only after the outcome is kept out, and what is honestly strong stays."""

import numpy as np
import polars as pl
import pytest
from judging import judged
from sklearn.metrics import roc_auc_score
from support import prepare, table

LEAK = "gives the label away"


@pytest.mark.parametrize(("rows", "rate"), [(3000, 0.3), (20_000, 0.01), (10_000, 0.7)])
def test_what_follows_a_click_is_kept_out(rows, rate):
    rng = np.random.default_rng(rows)
    watched = rng.lognormal(9, 1, rows).astype(int)
    click = watched > np.quantile(watched, 1 - rate)

    def on_clicks(share, values):
        return pl.Series(np.where(click & (rng.random(rows) < share), values, np.nan)).fill_nan(None)

    leaks = {
        "watched": watched,
        "copy": np.where(click, "hit", "miss"),
        "dwell": on_clicks(0.85, rng.exponential(20, rows).round(1)).fill_null(0),
        "lingered": on_clicks(0.8, rng.uniform(5, 99, rows)).fill_null(pl.Series(rng.uniform(0, 3, rows))),
        "spent": on_clicks(0.3, rng.lognormal(3, 1, rows).round(2)),
        "plan": on_clicks(0.3, rng.choice([5, 9, 20], rows)).fill_null(0),
        "order": on_clicks(0.3, np.arange(rows)).cast(pl.String) + "x",
        "steps": [f"s{n % 97}|s{n % 89}" + "|paid" * int(hit and n % 3 == 0) for n, hit in enumerate(click)],
    }
    assert judged(leaks | {"slot": rng.integers(9, size=rows), "click": click})[1] == dict.fromkeys(leaks, LEAK)


def test_what_only_rows_with_no_click_have_is_kept_out():
    rng = np.random.default_rng(0)
    click = rng.random(8000) < 0.4
    dismissed = ~click & (rng.random(8000) < 0.4)
    assert judged({"dismissed": dismissed, "slot": np.arange(8000) % 7, "click": click})[1] == {"dismissed": LEAK}


def test_what_follows_a_rating_is_kept_out():
    rng = np.random.default_rng(0)
    taste = rng.normal(size=8000)
    stars = np.clip(np.round(3.7 + 0.75 * taste + 0.75 * rng.normal(size=8000)), 1, 5)
    leaks = {
        "refund": (stars <= 2) * (rng.random(8000) < 0.3) * rng.uniform(5, 50, 8000),
        "tip": (stars == 5) * (rng.random(8000) < 0.3) * rng.integers(1, 9, 8000),
        "percent": stars * 20,
    }
    found = judged(leaks | {"taste": taste, "stars": stars}, "data.label=null", "data.rating=stars")
    assert found == ({"taste": ["numeric"]}, dict.fromkeys(leaks, LEAK))


@pytest.mark.parametrize(("rows", "rate"), [(600, 0.3), (15_000, 0.002), (8000, 0.03), (5000, 0.5), (5000, 0.93)])
def test_no_honest_column_is_kept_out(rows, rate):
    rng = np.random.default_rng(rows)
    click = rng.random(rows) < rate
    columns = {}
    for n, gap in enumerate([0, 0.3, 0.7, 1, 1.2, 1.47, 1.47, 1.47, 1.47, 1.6]):  # 1.47 gives an AUC of 0.85
        signal = rng.normal(size=(7, rows)) + gap * click
        columns |= {
            f"level{n}": signal[0],
            f"count{n}": np.exp(1.5 * signal[1]).astype(int),
            f"flag{n}": signal[2] > rng.uniform(0, 1.5),
            f"few{n}": rng.permutation(20)[(signal[3] + 8).astype(int)],
            f"many{n}": [f"v{code}" for code in rng.permutation(1000)[(signal[4] * 30 + 400).astype(int)]],
            f"sparse{n}": pl.Series(np.where(signal[5] > 1, signal[5], np.nan)).fill_nan(None),
            f"tags{n}": [f"t{int(value * 2)}|u{row % 11}" for row, value in enumerate(signal[6])],
        }
    assert max(roc_auc_score(click, columns[f"level{n}"]) for n in range(10)) > 0.85
    assert judged(columns | {"click": click})[1] == {}


def test_a_few_values_may_hold_most_of_the_rare_clicks():
    rng = np.random.default_rng(0)
    app = rng.integers(200, size=60_000)
    click = rng.random(60_000) < np.where(app == 7, 0.5, 0.0005)
    assert judged({"app": app, "click": click})[1] == {}


def test_the_user_and_listed_columns_stay():
    user = np.arange(2000) % 50
    columns = {"user": user, "team": user // 5, "group": user // 5, "click": user < 20}
    fields, left_out = judged(columns, "data.user=user", "+data.fields.team=categorical")
    assert set(fields) == {"user", "team"} and left_out == {"group": LEAK}


def test_rare_clicks_in_a_wide_table_sorted_by_label():
    rng = np.random.default_rng(0)
    click = np.arange(60_000) >= 59_900
    rows = pl.DataFrame(rng.integers(10, size=(60_000, 150), dtype=np.int8))
    rows.with_columns(paid=click * (np.arange(60_000) % 3 == 0) * rng.random(60_000), click=click).write_parquet("w.pq")
    assert prepare(*table("w.pq", "data.label=click")).summary["left_out"] == {"paid": LEAK}
