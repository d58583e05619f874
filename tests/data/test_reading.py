"""A file as people save it gives the clean file's arrays, or a message that names the cause."""

import gzip

import numpy as np
import polars as pl
import pytest
from support import ROLES, make_log, prepare, table

from crossfield.errors import CrossfieldError

LOG = make_log(400)
CSV = LOG.write_csv()
MOMENT = pl.from_epoch("time")


def dated(pattern):
    return LOG.with_columns(MOMENT.dt.strftime(pattern)).write_csv()


def labelled(yes, no):
    return LOG.with_columns(pl.col("click").replace_strict({1: yes, 0: no})).write_csv()


def with_line(number, line):
    lines = CSV.splitlines()
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


SAVED = {
    "tabs": LOG.write_csv(separator="\t"),
    "decimal commas": LOG.write_csv(separator=";", decimal_comma=True),
    "quoted decimal commas": LOG.write_csv(decimal_comma=True),
    "all quoted": LOG.write_csv(quote_style="always"),
    "mark and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "header case and spaces": CSV.replace("user,item,rating", " User ,ITEM,Rating ", 1),
    "spaces around cells": CSV.replace(",", " , "),
    "title": "Ratings, as exported\n\n" + CSV,
    "padded title": "Ratings,,,,,,,\n,,,,,,,\n" + CSV,
    "separator hint": "sep=;\n" + LOG.write_csv(separator=";"),
    "empty rows": with_line(7, "\n,,,,,,,\n  ") + "\n\n",
    "trailing separator": CSV.replace("\n", ",\n"),
    "index column": LOG.with_row_index("").write_csv(),
    "column order": LOG.select(reversed(LOG.columns)).write_csv(),
    "NA for missing": LOG.with_columns(pl.col("device").fill_null("NA")).write_csv(),
    "signs": labelled("1", "-1"),
    "floats": labelled("1.0", "0.0"),
    "true and false": labelled("TRUE", "False"),
    "yes and no": labelled("Yes", "no"),
    "milliseconds": LOG.with_columns(pl.col("time") * 1000).write_csv(),
    "float seconds": LOG.with_columns(pl.col("time").cast(pl.Float64)).write_csv(),
    "iso": dated("%Y-%m-%dT%H:%M:%SZ"),
    "zone": LOG.with_columns(MOMENT.dt.convert_time_zone("Asia/Tokyo").dt.strftime("%F %T%:z")).write_csv(),
    "day first": dated("%d.%m.%Y %H:%M:%S"),
    "month first": dated("%-m/%-d/%y %-I:%M:%S %p"),
    "month name": dated("%b %-d, %Y %H:%M:%S"),
    "spreadsheet days": LOG.with_columns(pl.col("time") / 86_400 + 25_569).write_csv(),
    "compact": dated("%Y%m%d%H%M%S"),
}


def arrays(path, *overrides):
    dataset = prepare(*table(path, *ROLES, *overrides))
    parts = dataset.train, dataset.test
    return [array for p in parts for array in (p.batch().padded(), p["label"], p["rating"], p["time"])]


@pytest.fixture(scope="module")
def clean(folder):
    (folder / "clean.csv").write_text(CSV)
    return arrays(folder / "clean.csv")


@pytest.mark.parametrize("way", SAVED)
def test_same_as_the_clean_file(way, clean, tmp_path):
    (tmp_path / "log.csv").write_bytes(SAVED[way].encode())
    np.testing.assert_equal(arrays(tmp_path / "log.csv"), clean)


def test_other_containers(clean, tmp_path):
    typed = LOG.with_columns(MOMENT, pl.col("genres").str.split("|"), pl.col("click") == 1, pl.col("item").cast(float))
    typed.write_parquet(tmp_path / "log.parquet")
    typed.write_ndjson(tmp_path / "log.jsonl")
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CSV.encode()))
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/_SUCCESS").touch()
    for number, part in enumerate(LOG.iter_slices(35)):
        part.write_csv(tmp_path / f"parts/day_{number}.csv")
    for source in ("log.parquet", "log.jsonl", "log.csv.gz", "parts", "parts/day_*.csv"):
        np.testing.assert_equal(arrays(tmp_path / source), clean)
    (tmp_path / "wide.txt").write_text(CSV, "utf-16")
    np.testing.assert_equal(arrays(tmp_path / "wide.txt", "data.format.encoding=utf-16"), clean)


ROW = "001,1,3.0,{click},{time},drama,{device},{price}"
GOOD = {"click": 1, "time": 1_600_000_000, "device": "desk", "price": 1.5}
UNCLEAR = LOG.with_columns(time=pl.lit("03/04/2020")).write_csv()
REFUSED = {
    "short row": (with_line(9, "001,2,3.0"), r"line 9: a ragged row.*data\.format\.separator"),
    "long row": (with_line(9, ROW.format(**GOOD) + ",x"), "line 9: a ragged row"),
    "third label": (
        with_line(30, "  \n\n" + ROW.format(**GOOD | {"click": -1})),
        "line 32, column 'click': '-1' is a third",
    ),
    "no label": (
        with_line(5, ROW.format(**GOOD | {"click": "maybe"})),
        r"line 5.*'maybe' is not a label.*data\.rating",
    ),
    "no number": (with_line(5, ROW.format(**GOOD | {"price": "free"})), r"line 5.*'free'.*data\.fields\.price"),
    "units": (LOG.with_columns(pl.format("{} kg", "price")).write_csv(), r"line 2.*kg' is not a number"),
    "no time": (with_line(5, ROW.format(**GOOD | {"time": "soon"})), r"line 5.*'soon'.*data\.time_format"),
    "day or month": (UNCLEAR, r"line 2.*'03/04/2020' could be day first or month first.*data\.time_format"),
    "decimal or thousands": (LOG.with_columns(price=pl.lit("1,234")).write_csv(), r"'1,234'.*data\.decimal"),
    "latin-1": (
        with_line(300, ROW.format(**GOOD | {"device": "t\xe9l\xe9"})),
        r"line 300: not utf-8.*data\.format\.encoding",
    ),
    "stray quote": (with_line(5, ROW.format(**GOOD | {"price": '"1.5'})), r"line 5.*data\.format\.quote"),
    "two headers alike": (CSV.replace("device", "USER", 1), "both called 'user'"),
    "missing column": (CSV.replace("click", "clicks", 1), r"no column 'click' \(data\.label\)\. Did you mean 'clicks'"),
    "one class": (labelled("1", "1"), "only one class"),
    "header alone": (CSV.splitlines()[0] + "\n", "no rows"),
    "nothing": ("", "is empty"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_refused_with_the_cause(fault, tmp_path):
    text, message = REFUSED[fault]
    (tmp_path / "log.csv").write_bytes(text.encode("latin-1"))
    with pytest.raises(CrossfieldError, match=message):
        arrays(tmp_path / "log.csv")


def test_a_setting_settles_the_date(tmp_path):
    (tmp_path / "log.csv").write_text(UNCLEAR)
    assert arrays(tmp_path / "log.csv", "data.time_format=day first")[3][0] == np.datetime64("2020-04-03", "us").astype(
        int
    )


def test_a_column_that_only_later_parts_have(tmp_path):
    for number, part in enumerate((LOG[:100].drop("device"), LOG[100:])):
        part.write_ndjson(tmp_path / f"{number}.jsonl")
        part.write_csv(tmp_path / f"{number}.csv")
    LOG.with_columns(pl.when(pl.int_range(pl.len()) >= 100).then("device")).write_csv(tmp_path / "whole.txt")
    np.testing.assert_equal(arrays(tmp_path / "*.jsonl"), arrays(tmp_path / "whole.txt"))
    with pytest.raises(CrossfieldError, match=r"1\.csv.*earlier parts lack \['device'\]"):
        arrays(tmp_path / "*.csv")


def test_a_cut_archive_is_refused(tmp_path):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CSV.encode())[:-200])
    with pytest.raises(CrossfieldError, match=r"log\.csv\.gz"):
        arrays(tmp_path / "log.csv.gz")
