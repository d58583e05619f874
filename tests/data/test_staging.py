"""Splits that cannot flatter, and samples that a file's order cannot mislead."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import prepare, table

from crossfield.config import compose
from crossfield.data import staging
from crossfield.data.staging import PART, Staged
from crossfield.errors import CrossfieldError

ROWS = 3000
RNG = np.random.default_rng(0)
PAIRS = pl.DataFrame({"user": RNG.integers(100, size=ROWS), "item": RNG.integers(60, size=ROWS)})
PAIRS = PAIRS.with_columns(click=pl.Series(RNG.random(ROWS) < 0.1 + 0.1 * (PAIRS["item"] % 5).to_numpy()).cast(int))
EVENTS = PAIRS.with_columns(visit=RNG.permutation(ROWS), time=1_700_000_000 + 60 * np.arange(ROWS))
TIMED = "data.user=user", "data.time=time"


def staged(rows, *overrides, **options):
    """`rows` is one frame, or a frame for each given part."""
    folder = Path(tempfile.mkdtemp(dir="."))
    given = rows if isinstance(rows, dict) else {"path": rows}
    for key, frame in given.items():
        frame.write_parquet(folder / f"{key}.parquet")
    paths = [f"data.{key}={(folder / key).resolve()}.parquet" for key in given]
    data = compose.run_settings(table("null", *paths, "data.label=click", *overrides)).data
    return Staged(data, [], folder / "staged", **options)


def parts(stage):
    return pl.concat(stage.chunks("reading"))[PART]


def shuffled(*frames):
    return pl.concat(frames).sample(fraction=1, shuffle=True, seed=0)


@pytest.mark.parametrize("by", ["random", "time", "user_time", "last_n"])
@pytest.mark.parametrize("copied", [ROWS, 200])
def test_copies_stay_together_and_are_counted(by, copied):
    rows = shuffled(EVENTS, EVENTS[-copied:])
    stage = staged(rows, *TIMED, f"data.split.by={by}")
    assert stage.copies == copied and sum(stage.sizes.values()) == rows.height
    assert rows.with_columns(parts(stage)).n_unique(["visit", PART]) == ROWS


def test_a_log_exported_twice_is_split_and_sampled_as_it_is_once():
    once, twice = staged(EVENTS), staged(pl.concat([EVENTS, EVENTS]))
    assert parts(twice).to_list() == parts(once).to_list() * 2
    assert twice.sample()["visit"].equals(once.sample()["visit"])


def test_an_ignored_column_may_name_the_event_or_number_the_export():
    assert staged(shuffled(EVENTS, EVENTS[:300]).drop("time"), "data.ignore=visit").copies == 300
    assert staged(shuffled(EVENTS, EVENTS[:300]).with_row_index(), "data.ignore=index").copies == 300


def test_an_exports_row_numbers_do_not_hide_its_copies():
    assert staged(shuffled(EVENTS, EVENTS).with_row_index("line")).copies == ROWS


SMALL = {
    "pairs": PAIRS,
    "few values": PAIRS.with_columns(pl.col("user") % 6, pl.col("item") % 10),
    "derived columns": PAIRS.with_columns(age=pl.col("user") % 9, genre=pl.col("item") % 7),
    "returning pairs": PAIRS[:300].sample(ROWS, with_replacement=True, seed=0).with_columns(PAIRS["click"]),
    "a label that a field decides": PAIRS.with_columns(click=pl.col("item") % 2),
}


@pytest.mark.parametrize("name", SMALL)
def test_ordinary_repeats_are_left_alone_until_exported_twice(name):
    once, twice = staged(SMALL[name]), staged(shuffled(SMALL[name], SMALL[name]))
    assert once.copies == 0 and list(once.sizes.values()) == [2400, 300, 300]
    assert twice.copies == ROWS and list(twice.sizes.values()) == [4800, 600, 600]


@pytest.mark.parametrize("rows", [EVENTS, PAIRS])
def test_given_parts_that_share_events_are_refused(rows):
    assert staged({"train": rows[:2500], "test": rows[2500:]}).copies == 0
    with pytest.raises(CrossfieldError, match=r"500 of the 500 rows of data\.test are copies of rows of data\.train"):
        staged({"train": rows[:2500], "test": rows[:500]})


def test_a_few_copies_across_given_parts_are_only_counted():
    assert staged({"train": EVENTS[:2502], "test": EVENTS[2500:]}).copies == 2


@pytest.mark.parametrize(
    ("days", "sizes"),
    [
        ([500] * 6, [2000, 500, 500]),
        ([1000] * 3, [1000, 1000, 1000]),
        ([3000], [2400, 300, 300]),
        ([1500, 1500], [2400, 300, 300]),
        ([200, 2790, 10], [2400, 300, 300]),
    ],
)
def test_days_that_list_their_clicks_first(days, sizes):
    rows = EVENTS.with_columns(time=np.repeat(np.arange(len(days)), days)).sort(
        "time", "click", descending=[False, True]
    )
    stage = staged(rows, *TIMED)
    found = (
        rows.group_by(parts(stage)).agg(pl.col("click").mean(), first=pl.min("time"), last=pl.max("time")).sort(PART)
    )
    assert list(stage.sizes.values()) == sizes
    np.testing.assert_allclose(found["click"], rows["click"].mean(), atol=0.07)
    assert (found["last"][:2] <= found["first"][1:]).all()


def test_a_balanced_sample_keeps_the_rare_label(monkeypatch):
    monkeypatch.setattr(staging, "_SAMPLE_CELLS", 2000)
    rare = staged(EVENTS.with_columns(click=(pl.col("visit") < 40).cast(int)))
    clicks = rare.part("train").select(pl.col("_label").sum()).collect().item()
    assert rare.sample(balanced=True)["_label"].sum() == clicks > 3 * rare.sample()["_label"].sum()
    assert staged(EVENTS).sample(balanced=True)["_label"].mean() == pytest.approx(0.5, abs=0.01)


def test_a_limited_look_reads_on_through_a_sorted_file():
    rows = pl.DataFrame({"n": np.arange(140_000), "click": np.arange(140_000) % 3 // 2})
    assert sum(staged(rows, limit=1000).sizes.values()) < rows.height
    assert staged(rows.sort("click"), limit=1000).sample()["_label"].mean() == pytest.approx(1 / 3, abs=0.01)


def test_a_table_with_few_kinds_of_row_has_no_copies(tmp_path):
    kind = np.random.default_rng(0).integers(4, size=2000)
    columns = {"click": kind % 2, "site": np.array(list("aabb"))[kind], "ad": np.array(list("wxyz"))[kind]}
    pl.DataFrame(columns).write_csv(tmp_path / "few.csv")
    summary = prepare(*table(tmp_path / "few.csv", "data.label=click", "+data.fields.ad=categorical")).summary
    assert summary["copies"] == 0 and summary["parts"]["valid"]["rows"] == 200
