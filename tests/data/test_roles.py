import polars as pl
import pytest
from support import make_log

from crossfield.config import compose
from crossfield.data.roles import guess_roles

LOG = make_log(300)
IDS = {"user": "user", "item": "item"}
CASES = {
    "ratings": (
        LOG.select(userId="user", Movie_ID="item", Stars="rating", timestamp="time"),
        {"user": "userid", "item": "movie_id", "rating": "stars", "liked": 4, "time": "timestamp"},
    ),
    "a date and a time of day": (
        LOG.select("user", "item", "click", time=pl.lit("12:30"), date=pl.from_epoch("time").dt.date()),
        IDS | {"label": "click", "time": "date"},
    ),
    "an item's mean stars": (
        LOG.select("user", "item", "click", pl.mean("rating").over("item").round(2)),
        IDS | {"label": "click"},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_guesses(case):
    rows, expected = CASES[case]
    rows.write_csv("log.csv")
    form = compose.run_settings(["data=table", "data.path=log.csv", "data.label=x"]).data.format
    assert guess_roles("log.csv", form, {}) == expected
