"""What `crossfield init --data` makes of a file."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from support import ROOT, make_log, prepare, table

from crossfield.cli.own_data import describe
from crossfield.data import roles, sample
from crossfield.errors import CrossfieldError

LOG = make_log(600)
CLICKS = LOG.select("user", "item", "click")
SHUFFLED = LOG.sample(fraction=1, shuffle=True, seed=0)
WHEN, ROW = pl.from_epoch("time"), pl.int_range(pl.len())
IDS = {"user": "user", "item": "item"}
LABELLED = IDS | {"label": "click"}
CASES = {
    "ratings": (
        LOG.select(userId="user", Movie_ID="item", Stars="rating", timestamp="time"),
        {"user": "userid", "item": "movie_id", "rating": "stars", "liked": 4, "time": "timestamp"},
    ),
    "positive events": (
        LOG.select("user", "item", "time", "device", adult=pl.col("user") > "030"),
        IDS | {"time": "time"},
    ),
    "plays": (
        LOG.select(userID="user", artistID="item", weight=ROW**2 + 1),
        {"user": "userid", "item": "artistid", "weight": "weight"},
    ),
    "plays called a rating": (LOG.select("user", "item", rating=600 // (ROW + 1)), IDS | {"weight": "rating"}),
    "purchases that are all above zero": (
        LOG.select("user", "item", purchases=ROW % 3 + 1),
        IDS | {"weight": "purchases"},
    ),
    "a constant rating": (LOG.select("user", "item", rating=1), IDS),
    "a constant label": (LOG.select("user", "item", clicked=True), IDS),
    "quantities with returns": (LOG.select("user", "item", quantity=ROW % 7 - 1), IDS),
    "another id for the item": (LOG.select("user", recipe_id="item"), {"user": "user", "item": "recipe_id"}),
    "a date and a time of day": (
        LOG.select(*CLICKS.columns, time=pl.lit("12:30"), date=WHEN.dt.date()),
        LABELLED | {"time": "date"},
    ),
    "an item's mean stars": (LOG.select(*CLICKS.columns, pl.mean("rating").over("item").round(2)), LABELLED),
    "a rating that only clicks have": (LOG.select(*CLICKS.columns, pl.when(click=1).then("rating")), LABELLED),
    "the event's time among others": (
        SHUFFLED.select(
            *CLICKS.columns,
            created_at=WHEN.min().over("user"),
            date=WHEN.min().over("item").dt.date(),
            ts=pl.when(click=1).then(WHEN),
            paid=pl.col("time") * pl.col("click"),
            seen=WHEN,
        ),
        LABELLED | {"time": "seen"},
    ),
    "a sign-up date alone": (LOG.select(*CLICKS.columns, since=WHEN.min().over("user")), LABELLED),
    "milliseconds": (SHUFFLED.select(*CLICKS.columns, t0=pl.col("time") * 1000), LABELLED | {"time": "t0"}),
    "compact": (LOG.select(*CLICKS.columns, dt=WHEN.dt.to_string("%Y%m%d")), LABELLED | {"time": "dt"}),
    "words": (LOG.select(*CLICKS.columns, on=WHEN.dt.to_string("%b %d, %Y")), LABELLED | {"time": "on"}),
    "a duration": (LOG.select(*CLICKS.columns, time="price"), LABELLED),
    "an id as large as an epoch": (LOG.select(*CLICKS.columns, order_id="time"), LABELLED),
    "seconds since the log began": (CLICKS.with_columns(time=ROW * 7), LABELLED | {"time": "time"}),
    "a score beside a label": (
        LOG.select("user", "item", score="price", has_purchased="click"),
        IDS | {"label": "has_purchased"},
    ),
    "typed headers": (
        LOG.select(**{"user_id:token": "user", "item_id:token": "item", "rating:float": "rating"}),
        {"user": "user_id", "item": "item_id", "rating": "rating", "liked": 4},
    ),
}


def described(source, *overrides):
    config, *_ = describe(source, list(overrides), None)
    return {key: value for key, value in config.items() if key not in ("defaults", "name", "path")}


@pytest.mark.parametrize("case", CASES)
def test_guesses(case):
    rows, expected = CASES[case]
    rows.write_csv("log.csv")
    assert described("log.csv") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOG.select("user", score="price", renewed="click").write_csv(), "data.label=renewed or data.rating=score"),
        (LOG.select("user", "price", "time").write_csv(), "'user', 'price', 'time'.*data.item=COLUMN to rank"),
        (CLICKS.with_columns(click=ROW % 9, views=ROW % 9 * 20 + 5).write_csv(), "counts out of 'views'"),
        (LOG.select("user", "item", "rating").write_csv(include_header=False), r"data\.format\.columns"),
        (
            CLICKS.select(
                "user", "item", event=pl.col("click").replace_strict({0: "impression", 1: "buy"})
            ).write_csv(),
            r"data.label=event 'data.positive=\[buy\]'",
        ),
        (CLICKS.rename({"click": "renewed"}).write_csv(), "data.label=renewed.*data.label=null to rank"),
        (CLICKS.write_csv(separator="~"), r"'user~item~click'.*data\.format\.separator"),
    ],
    ids=["score or flag", "no label", "counts", "no header", "impressions", "a flag", "unknown separator"],
)
def test_questions(text, message):
    Path("log.csv").write_text(text)
    with pytest.raises(CrossfieldError, match=message):
        described("log.csv")


def test_a_named_rating_gets_its_liked():
    LOG.select("user", "item", mark=pl.when(ROW % 5 == 0).then(99).otherwise(pl.col("rating") * 2)).write_csv("log.csv")
    assert described("log.csv", "data.rating=mark", "data.unrated=99")["liked"] == 8


def test_a_nested_column_can_be_ignored():
    CLICKS.with_columns(extra=pl.struct("user", "item")).write_parquet("log.parquet")
    assert described("log.parquet", "data.ignore=[extra]") == LABELLED | {"ignore": ["extra"]}


def test_guesses_are_shown_and_not_written(capsys):
    LOG.select(*CLICKS.columns, "price", copy="click").write_csv("log.csv")
    assert described("log.csv") == LABELLED
    shown = capsys.readouterr().err
    assert "price: numeric" in shown and "Kept out: 'copy'" in shown


def test_a_leak_that_init_could_not_see_is_still_kept_out(monkeypatch):
    monkeypatch.setattr(roles, "LOOKED_AT", 1000)
    click = np.arange(80_000) >= 70_000
    pl.DataFrame({"slot": np.arange(80_000) % 7, "copy": click, "click": click}).write_parquet("sorted.parquet")
    assert described("sorted.parquet") == {"label": "click"}
    assert list(prepare(*table("sorted.parquet", "data.label=click")).summary["left_out"]) == ["copy"]


@pytest.mark.parametrize("source", ["days", "days/*.csv"])
def test_a_folder_of_one_file_stays_a_folder(source):
    Path("days").mkdir(exist_ok=True)
    CLICKS.write_csv("days/monday.csv")
    config, places, _ = describe(source, [], None)
    assert places == {Path("days/monday.csv"): Path(config["path"]) / "monday.csv"}


def test_overrides_are_read_as_train_reads_them():
    answer = pl.col("click").replace_strict({0: "never", 1: "yes"})
    LOG.select("user", "item", answer=answer, day=WHEN.dt.to_string("%y%m%d")).write_csv("log.csv", separator="|")
    words = "label=answer", "positive=[yes]", "time=day", "time_format=%y%m%d", "format.separator=|"
    found = described("log.csv", *(f"data.{word}" for word in words))
    assert (found["positive"], found["time_format"], found["format"]) == (["yes"], "%y%m%d", {"separator": "|"})


def test_roles_are_guessed_from_the_files_that_are_taken():
    Path("export").mkdir()
    CLICKS.write_csv("export/log.csv")
    pl.DataFrame({"label": ["Blue Note"]}).write_csv("export/labels.csv")
    assert described("export", "data.file=log.csv") == LABELLED | {"file": "log.csv"}


def test_every_file_of_a_side_table_gets_a_place_of_its_own():
    files = {
        "a/rows.csv": CLICKS,
        "b/rows.csv": CLICKS.select("user").unique(),
        "shop/1.csv": pl.DataFrame({"item": [1]}),
        "shop/2.csv": pl.DataFrame({"item": [2]}),
    }
    for name, rows in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        rows.write_csv(name)
    config, places, _ = describe("a/rows.csv", ["data.users.path=b/rows.csv", "data.items.path=shop"], None)
    assert (config["users"], config["items"]) == ({"path": "data/users/rows.csv"}, {"path": "data/items"})
    expected = "data/rows.csv", "data/users/rows.csv", "data/items/1.csv", "data/items/2.csv"
    assert places == dict(zip(map(Path, files), map(Path, expected), strict=True))


def test_files_that_are_in_the_project_stay_where_they_are():
    Path("project/data/shop").mkdir(parents=True)
    CLICKS.write_csv("project/data/log.csv")
    CLICKS.select("item").unique().write_csv("project/data/shop/items.csv")
    config, places, _ = describe("project/data/log.csv", ["data.items.path=shop/items.csv"], Path("project"))
    assert (config["path"], config["items"], places) == ("data/log.csv", {"path": "data/shop/items.csv"}, {})


def test_the_sample_is_what_the_template_tracks():
    assert yaml.safe_load((ROOT / "data.dvc").read_text())["outs"][0]["md5"] == sample.TRACKED
