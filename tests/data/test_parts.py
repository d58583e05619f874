"""The raw parts that `crossfield split` writes."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import ROLES, make_log, table

from crossfield.config import compose
from crossfield.data.parts import write_parts
from crossfield.data.prepare import prepared
from crossfield.errors import CrossfieldError
from crossfield.schema import PARTS

LOG = make_log(600)
ROW = pl.int_range(pl.len())


def written(source, *overrides, out="out"):
    """All rows by their id, once each part has been checked against the prepared one."""
    run = compose.run_settings(table(source, *overrides))
    dataset = prepared(run.data, run.workspace)
    counts = write_parts(run.data, dataset, Path(out))
    parts = {part: pl.read_parquet(f"{out}/{part}.parquet") for part in PARTS}
    for part, rows in parts.items():
        assert rows["row_id"].dtype == pl.Int64 and rows["row_id"].is_sorted()
        assert rows.height == counts[part] == dataset.summary["parts"][part]["rows"]
        own = getattr(dataset, part)
        found = rows.filter(pl.col("row_id").is_in(own["row_id"].tolist())) if part == "train" else rows
        np.testing.assert_array_equal(found["row_id"], own["row_id"])
        if "rating" in rows.columns and "rating" in own:
            np.testing.assert_allclose(found["rating"], own["rating"])
    return pl.concat(parts.values()).sort("row_id").drop("row_id")


def test_text_gives_numbers_as_numbers_and_ids_as_text():
    rows = LOG.with_columns(w=ROW % 3 + 0.5, rating=(pl.col("rating") + 0.2).round(1)).rename({"price": "Unit Price"})
    rows.with_columns(pl.col("click") == 1).write_csv("log.csv", separator=";", decimal_comma=True)
    found = written("log.csv", *ROLES, "data.weight=w", "data.split.by=random")
    assert_frame_equal(found, rows.cast({"time": pl.String, "click": pl.Int8}))


def test_typed_rows_and_their_copies_come_as_they_are():
    rows = LOG.with_columns(pl.from_epoch("time"), pl.col("genres").str.split("|"), extra=pl.struct("user"))
    pl.concat([rows, rows]).write_parquet("log.parquet")
    assert_frame_equal(written("log.parquet", *ROLES, "data.ignore=[extra]"), pl.concat([rows, rows]))


def test_unrated_rows_side_tables_and_added_columns():
    rows = LOG.select("user", "item", rating=pl.when(ROW % 7 == 0).then(-1).otherwise("rating"), label=pl.lit("x"))
    rows = rows.with_columns(row_id=pl.format("r{}", ROW))
    items = pl.DataFrame({"item": LOG["item"].unique().sort()}).with_columns(length=ROW * 1.5, tags=pl.lit(["a", "b"]))
    rows.write_csv("rated.csv")
    items.write_parquet("items.parquet")
    roles = "data.user=user", "data.item=item", "data.rating=rating", "data.liked=4", "data.unrated=[-1]"
    found = written("rated.csv", *roles, "data.items.path=items.parquet", "+data.fields.length=numeric")
    expected = rows.filter(pl.col("rating") > 0).join(items, "item", maintain_order="left")
    expected = expected.rename({"row_id": "source_row_id", "label": "source_label"})
    assert_frame_equal(found, expected.with_columns(tags=pl.lit("a|b"), label=(pl.col("rating") >= 4).cast(pl.Int8)))


def test_files_of_several_kinds_make_one_table():
    Path("days").mkdir()
    rows = LOG.select("item", "click", "price", genres=pl.lit("a|b"))
    rows[:200].rename({"item": "Item"}).write_csv("days/1.csv")
    rows[200:400].with_columns(pl.col("item").cast(int), pl.col("genres").str.split("|")).write_parquet(
        "days/2.parquet"
    )
    Path("days/3.jsonl").write_text("".join(json.dumps(row | {"late": "x"}) + "\n" for row in rows[400:].to_dicts()))
    expected = rows.rename({"item": "Item"}).with_columns(late=pl.when(ROW >= 400).then(pl.lit("x")))
    assert_frame_equal(written("days", "data.label=click"), expected, check_dtypes=False)
    with pytest.raises(CrossfieldError, match="where the data is read from"):
        written("days", "data.label=click", out="days/out")
