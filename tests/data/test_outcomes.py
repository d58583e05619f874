"""Labels and ratings that cannot be learned from get one message."""

import numpy as np
import polars as pl
import pytest
from support import make_log, prepare, table

from crossfield.data.outcomes import stray_rating
from crossfield.errors import CrossfieldError

LOG = make_log(1000).select("user", "item", "rating", "click", "time")
ROW = pl.int_range(pl.len())
RATED = ("data.rating=rating", "data.ignore=[click]")


def prepared(rows, *overrides):
    rows.write_csv("log.csv")
    return prepare(*table("log.csv", "data.user=user", "data.item=item", "data.time=time", *overrides))


@pytest.mark.parametrize("code", [-1, -999, 99, 45_000])
def test_a_code_among_the_ratings(code):
    rows = LOG.with_columns(rating=pl.when(ROW % 10 == 3).then(code).otherwise("rating"))
    with pytest.raises(CrossfieldError, match=rf"line 5, column 'rating'.*data.unrated=\[{code}\]"):
        prepared(rows, *RATED)
    left_out = prepared(rows, *RATED, f"data.unrated=[{code}]")
    assert left_out.train["rating"].tolist() == LOG.filter(ROW % 10 != 3)["rating"][: len(left_out.train)].to_list()
    assert sum(part["rows"] for part in left_out.summary["parts"].values()) == 900
    assert code in prepared(rows, *RATED, "data.unrated=[]").train["rating"]


@pytest.mark.parametrize(
    "scale",
    [np.linspace(-10, 10, 2001), [-1, 0, 1], [-1, 1], [-2, -1, 0, 1, 2], range(11), [0, 50, 100], 3.0 ** np.arange(12)],
)
def test_real_scales_pass(scale):
    assert stray_rating(np.array(scale, float)) is None


def test_a_constant_rating():
    with pytest.raises(CrossfieldError, match="'rating' is 1 on every training row"):
        prepared(LOG.with_columns(rating=1), *RATED, "data.liked=1")


def test_clicks_out_of_impressions():
    rows = LOG.with_columns(shown=ROW % 70 + 5, click=ROW % 70 // 9)
    with pytest.raises(CrossfieldError, match=r"counts out of 'shown'.*one row for each impression"):
        prepared(rows, "data.label=click")


def test_a_test_part_with_one_class():
    with pytest.raises(CrossfieldError, match=r"one class in the test rows.*data\.split\.test"):
        prepared(LOG.with_columns(click=pl.col("click") * (ROW < 880)), "data.label=click")


def test_a_file_that_begins_with_whole_chunks_of_unrated_rows():
    unrated = LOG.with_columns(rating=-1.0, user=ROW.cast(pl.String)).sample(70_000, with_replacement=True, seed=0)
    pl.concat([unrated, LOG]).write_parquet("sorted.parquet")
    dataset = prepare(*table("sorted.parquet", *RATED, "data.time=time", "data.unrated=-1"))
    assert sum(part["rows"] for part in dataset.summary["parts"].values()) == 1000


def test_the_summary_counts_copies(capsys):
    assert prepared(pl.concat([LOG, LOG.head(300)]), "data.label=click").summary["copies"] == 300
    assert "Copies: 300 rows" in capsys.readouterr().err


def test_a_positive_code_counts_when_saved_as_a_float():
    code = pl.format("{}{}", pl.col("click") + 1, pl.when(ROW % 2 == 0).then(pl.lit(".0")).otherwise(pl.lit("")))
    parts = prepared(LOG.with_columns(click=code), "data.label=click", "data.positive=2").summary["parts"]
    assert sum(part["positives"] for part in parts.values()) == LOG["click"].sum()
