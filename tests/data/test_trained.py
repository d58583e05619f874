"""A model tells the rows that it has seen from new ones, even where those look alike."""

import numpy as np
import polars as pl
import pytest
from support import ROLES, make_log, prepare, table

from crossfield.data import fingerprints, sketch
from crossfield.data.reading.cells import numbered
from crossfield.data.reading.targets import TargetReader
from crossfield.data.trained import TrainedRows

LOG = make_log(8000, users=300, items=200)
OLD, NEW = LOG[:3600], LOG[4000:]  # of the first 4,000 rows, the last 400 are test rows
TENTH = pl.concat([NEW[:3600], OLD.sample(400, seed=0)])


def prepared(rows, *overrides):
    rows.write_csv("log.csv")
    return prepare(*table("log.csv", *overrides))


def share(trained, encoder, frame):
    targets, also = TargetReader(encoder.roles, None), tuple(encoder.roles.columns.values())
    chunks = (targets(encoder.clean(numbered(raw, "row", 1), also)) for raw in frame.iter_slices(2500))
    return trained.seen_share(trained.count_seen(rows, encoder) for rows in chunks)


@pytest.fixture(scope="module")
def dataset():
    return prepared(LOG[:4000], *ROLES)


CHANGES = {
    "none": lambda rows: rows,
    "typed": lambda rows: rows.with_columns(pl.from_epoch("time"), pl.col("item").cast(float)),
    "no time": lambda rows: rows.drop("time"),
    "unreadable time": lambda rows: rows.with_columns(time=pl.lit("soon")),
    "shuffled outcomes": lambda rows: rows.with_columns(pl.col("click", "rating").shuffle(0)),
    "no time or outcomes": lambda rows: rows.drop("time", "rating").with_columns(pl.col("click").shuffle(0)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_old_rows_are_found_and_new_ones_are_not(dataset, change):
    for encoder in (dataset.encoder, dataset.encoder.first_fields(2)):
        new, tenth, old = (share(dataset.trained, encoder, CHANGES[change](rows)) for rows in (NEW, TENTH, OLD))
        assert new == 0 and tenth == pytest.approx(0.1, abs=0.03) and old > 0.97


def test_validation_rows_are_seen_and_test_rows_are_not(dataset, tmp_path):
    dataset.trained.save(tmp_path)
    trained, facts = TrainedRows.load(tmp_path), dataset.summary["parts"]["train"]
    assert (trained.rows, trained.period) == (facts["rows"], facts["period"])
    assert share(trained, dataset.encoder, LOG[dataset.valid["row_id"]]) == 1
    assert share(trained, dataset.encoder, LOG[dataset.test["row_id"]]) == 0
    assert share(trained, dataset.encoder, LOG[:0]) == 0
    assert TrainedRows.load(tmp_path / "older") is None


@pytest.mark.parametrize("sizes", [(3, 4), (30, 20, 4), (90, 70, 4), (300, 200, 7)])
def test_chance_matches_in_a_log_of_small_fields_are_not_old_rows(sizes):
    rng = np.random.default_rng(0)
    fields = {f"f{n}": (size * rng.random(24_000) ** 2).astype(int).astype(str) for n, size in enumerate(sizes)}
    rows = pl.DataFrame(
        {name: np.char.add("v", cells) for name, cells in fields.items()} | {"click": rng.random(24_000) < 0.3}
    )
    dataset = prepared(rows[:12_000], "data.label=click")
    old = rows[dataset.train["row_id"]]
    for count in (5, 100, 12_000):
        assert share(dataset.trained, dataset.encoder, rows[12_000:][:count]) == 0
    assert share(dataset.trained, dataset.encoder, rows[[12_000] * 500]) == 0
    if sizes[0] >= 90:
        tenth = pl.concat([rows[12_000:21_000], old[:1000]])
        assert share(dataset.trained, dataset.encoder, tenth) == pytest.approx(0.1, abs=0.04)


def test_rows_are_known_by_all_their_fields_where_there_is_no_item():
    dataset = prepared(LOG[:4000], "data.label=click", "data.ignore=[time,rating]", "data.split.by=time")
    new, tenth = (share(dataset.trained, dataset.encoder, rows) for rows in (NEW, TENTH))
    assert new == 0 and tenth == pytest.approx(0.1, abs=0.01)


def test_new_users_are_not_taken_for_the_rare_ones():
    rows = LOG.select("click", item=pl.col("item").cast(int) // 2, user=pl.int_range(pl.len()) // 2)
    dataset = prepared(rows[:4000], "data.label=click", "data.user=user", "data.item=item", "data.min_count=2")
    assert share(dataset.trained, dataset.encoder, rows[4000:]) == 0


def test_a_bounded_sample_still_estimates_and_merges(dataset, monkeypatch):
    monkeypatch.setattr(sketch, "MOST_KEPT", 1000)
    encoder, halves = dataset.encoder, [TrainedRows(), TrainedRows()]
    rows = TargetReader(encoder.roles, None)(encoder.clean(numbered(OLD, "row", 1), ("click", "rating", "time")))
    for half, some in zip(halves, rows.iter_slices(1800), strict=True):
        half.add(some, encoder.encode(some), some["time"].cast(int).to_numpy() * 10**6, encoder, training=True)
    both = halves[0].merged(halves[1])
    assert both.rows == 3600 and {len(kept.values) for kept in both.sketches.values()} == {1000}
    assert share(halves[0], encoder, OLD) == pytest.approx(0.5, abs=0.04)
    assert [share(both, encoder, rows) for rows in (NEW, TENTH, OLD)] == [0, pytest.approx(0.1, abs=0.03), 1]


def test_fingerprints_never_change(dataset):
    """Saved models hold them."""
    assert fingerprints.mixed(np.zeros(1, int))[0] == 0xE220A8397B1DCDAF  # SplitMix64's first output from the seed 0
    encoder = dataset.encoder.first_fields(2)
    rows = pl.DataFrame({"user": [encoder.vocabularies["user"][0]], "item": ["unknown"]})
    assert fingerprints.identities(rows, encoder.encode(rows), encoder)[0] == 0x25FCE83C8932D476
