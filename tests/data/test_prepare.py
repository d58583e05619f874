"""Refits, copies, and what a data set's digest and files cover."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import ROLES, decoded, make_log, prepare, table

from crossfield.config import compose
from crossfield.data import staging
from crossfield.data.prepare import data_digest, prepared, refit_data
from crossfield.data.reading.table import unused_files

LOG = make_log(600)
ROW = pl.int_range(pl.len())


@pytest.mark.parametrize("held_out", [("test",), ()])
def test_a_refit_keeps_the_fields_and_learns_their_values_anew(held_out):
    late = ROW >= 480
    rows = LOG.with_columns(
        user=pl.when(late).then(pl.lit("late")).otherwise("user"),
        price=pl.col("price") + 1000 * late,
        echo=pl.when(late).then(1 - pl.col("click")).otherwise("click"),  # a leak in the first training rows alone
        slot=pl.when(late).then(ROW / 7).otherwise(ROW % 3),  # a category there, and a number later
    )
    rows.write_csv("late.csv")
    run = compose.run_settings(table("late.csv", *ROLES, "data.calendar=[weekday]"))
    original = prepared(run.data, run.workspace)
    refit = refit_data(run.data, original, run.workspace, held_out)

    before, after = ({field.name: field for field in data.encoder.fields} for data in (original, refit))
    assert [(name, f.kind) for name, f in before.items()] == [(name, f.kind) for name, f in after.items()]
    assert "echo" not in after and after["slot"].kind == "categorical"
    assert before["price"].edges[-1] < 1000 < after["price"].edges[-1]
    assert "late" in refit.catalogue.users["user"] and "late" not in original.catalogue.users["user"]
    assert list(refit.summary["parts"]) == ["train", *held_out]
    kept_out = original.test["row_id"].tolist() if held_out else []
    assert refit.train["row_id"].tolist() + kept_out == list(range(600))
    assert decoded(refit, "train", "user") == rows["user"][: len(refit.train)].to_list()

    made = (refit.folder / "summary.json").stat().st_mtime_ns
    assert (refit_data(run.data, original, run.workspace, held_out).folder / "summary.json").stat().st_mtime_ns == made


def test_training_sees_each_event_once():
    LOG.write_csv("once.csv")
    pl.concat([LOG, LOG]).write_csv("twice.csv")
    once, twice = (prepare(*table(name, *ROLES)) for name in ("once.csv", "twice.csv"))
    for name in ("ids", "label", "row_id"):
        np.testing.assert_array_equal(twice.train[name], once.train[name])
    np.testing.assert_array_equal(twice.counts, once.counts)
    np.testing.assert_array_equal(twice.test["bias_label"], np.tile(once.test["bias_label"], 2))
    assert sum(part["rows"] for part in twice.summary["parts"].values()) == 1200
    assert sum(part["positives"] for part in twice.summary["parts"].values()) == 2 * LOG["click"].sum()


@pytest.mark.parametrize(("telling", "expected"), [("2,5", 1.234), ("2.5", 1234), ("2", None)])
def test_any_training_row_settles_the_decimal_mark(telling, expected, monkeypatch):
    monkeypatch.setattr(staging, "_SAMPLE_CELLS", 200)
    price = pl.when(ROW == 100).then(pl.lit(telling)).when(ROW == 101).then(pl.lit("1,234" if expected else "1"))
    LOG.with_columns(price=price.otherwise((ROW % 50).cast(pl.String))).write_csv("marks.csv")
    dataset = prepare(*table("marks.csv", *ROLES, "+data.fields.price=numeric"))
    assert next(field for field in dataset.encoder.fields if field.name == "price").decimal_unknown == (not expected)
    assert dataset.train["numbers"][101, 0] == pytest.approx(expected or 1)


def test_the_digest_covers_partition_values_and_no_other_folder_name(tmp_path):
    def digest(root, *days):
        for number, day in enumerate(days):
            (tmp_path / root / f"day={day}").mkdir(parents=True)
            LOG[number::2].write_csv(tmp_path / root / f"day={day}" / "part.csv")
        return data_digest(compose.run_settings(table(f"'{tmp_path / root}'", *ROLES)).data)

    assert digest("run=1", 1, 2) == digest("run=2", 1, 2) != digest("run=3", 1, 3)


def test_unused_files():
    Path("data/parts").mkdir(parents=True)
    for name in ("parts/a.csv", "parts/_SUCCESS", "items.csv", "new_day.csv", ".gitignore", "items.csv.dvc"):
        Path("data", name).write_text("item\n")
    data = compose.run_settings(table("data/parts", *ROLES, "data.items.path=data/items.csv")).data
    assert unused_files(data, Path("data").resolve()) == [Path("data/new_day.csv").resolve()]
    assert unused_files(data, Path("absent")) == []
