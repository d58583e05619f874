"""How numbers, times and text are spelled is settled once, so that a row's ids depend on that row alone."""

import json
import unicodedata
from dataclasses import replace
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import ROLES, make_log, prepare, table

import crossfield
from crossfield.config import compose
from crossfield.data.features.encoder import Encoder
from crossfield.data.reading import sources, times
from crossfield.data.reading.cells import numbered
from crossfield.data.reading.table import read_table
from crossfield.errors import CrossfieldError
from crossfield.schema import Field

LOG = make_log(400)
START = datetime(2020, 9, 13, 14, 56)
COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))


def fitted(rows, path, *overrides, **how):
    rows.write_csv(path, **how)
    return prepare(*table(path, *ROLES, *overrides))


def encoded(encoder, frame):
    return encoder.encode(encoder.clean(numbered(sources.from_frame(frame), "row", 1)))


def with_cells(**columns):
    """A pandas frame of the first row, with these cells as plain objects."""
    frame = LOG[[0] * len(next(iter(columns.values())))].to_pandas()
    return frame.assign(**{name: pd.Series(values, dtype=object) for name, values in columns.items()})


def read_times(values):
    rows = numbered(pl.DataFrame({"time": list(map(str, values))}), "row", 1)
    return times.read(rows, "time", times.infer_spelling([rows], "time")).cast(pl.Datetime("us")).to_list()


@pytest.fixture(scope="module")
def encoders(folder):
    """By the decimal mark of their training rows. Both read dates day first."""
    dated = LOG.with_columns(pl.from_epoch("time").dt.strftime("%d/%m/%Y %H:%M"))
    overrides = "data.calendar=[month]", "data.time_format=day first", "+data.fields.price=numeric"
    return {
        mark: fitted(dated, folder / f"{name}.csv", *overrides, separator=";", decimal_comma=mark == ",").encoder
        for name, mark in (("points", "."), ("commas", ","))
    }


@pytest.mark.parametrize(
    ("mark", "override", "expected"),
    [(".", None, [1234, 1.234]), (",", None, [1.234, 1234]), (".", ",", [1.234, 1234]), (",", ".", [1234, 1.234])],
)
def test_the_stored_mark_or_the_override_decides_only_unclear_numbers(encoders, mark, override, expected):
    encoder = encoders[mark].reading({"data.decimal": override} if override else {})
    numbers = encoded(encoder, with_cells(price=["1,234", "1.234", "2,5", "2.5", 1.234])).numbers[:, 0]
    np.testing.assert_allclose(numbers, [*expected, 2.5, 2.5, 1.234], rtol=1e-6)


def test_real_numbers_keep_their_point(encoders, tmp_path):
    row = LOG[:1].with_columns(price=1.234)
    row.write_ndjson(tmp_path / "row.jsonl")
    from_json = next(sources.read([tmp_path / "row.jsonl"], encoders[","].format, []))
    for frame in (row, row.cast({"price": pl.Float32}), row.cast({"price": pl.Decimal(9, 3)}), from_json):
        assert encoded(encoders[","], frame).numbers[0, 0] == pytest.approx(1.234)


def test_a_model_that_saw_no_decimal_mark_asks_for_it(encoders):
    fields = [replace(field, decimal_unknown=True) for field in encoders["."].fields]
    with pytest.raises(CrossfieldError, match=r"'1,234'.*data\.decimal"):
        encoded(replace(encoders["."], fields=fields), with_cells(price=["2,5", "1,234"]))


def test_the_stored_order_decides_only_unclear_dates(encoders):
    encoder = encoders["."]
    cells = ["03/04/2021", "12/25/2020", "2021-03-04", datetime(2021, 2, 1), 1_600_000_000]
    ids = encoded(encoder, with_cells(time=cells)).ids[:, encoder.layout.names.index("_month")]
    months = encoder.vocabularies["_month"].gather(
        ids - encoder.layout.offsets[encoder.layout.names.index("_month")] - 1
    )
    assert months.to_list() == ["4", "12", "3", "2", "9"]
    with pytest.raises(CrossfieldError, match="could be day first or month first"):
        encoded(replace(encoder, time_format="epoch"), with_cells(time=["25/12/2020", "03/04/2021"]))


@pytest.mark.parametrize("mark", [".", ","])
def test_one_record_at_a_time_equals_the_batch(mark, tmp_path):
    LOG.write_csv(tmp_path / "log.csv", separator=";", decimal_comma=mark == ",")
    settings = "model=lr", "fit.epochs=1", "data.calendar=[month,weekday]", "+data.fields.price=numeric"
    model = crossfield.train(*table(tmp_path / "log.csv", *ROLES, *settings)).model
    pools = {
        "price": ["1,234", "1.234", "2,5", "2.5", "1.234,5", "1,234.5", "7", 7, 1.234, None, "NA", "free"],
        "time": ["03/04/2021", "12/25/2020", "25/12/2020", "2021-03-04", START, 1_610_000_000, "1610000000,5"],
        "genres": ["drama|music", ["drama"], None, "|".join("abcdefghij")],
        "item": ["7", 7, 7.0, None],
    }
    rng = np.random.default_rng(0)
    frame = with_cells(**{name: [pool[n] for n in rng.integers(len(pool), size=24)] for name, pool in pools.items()})
    alone = {}
    for row in frame.index:
        try:
            alone[row] = model.predict(frame.loc[[row]])["click_probability"].item()
        except CrossfieldError:
            with pytest.raises(CrossfieldError):
                model.predict(frame.loc[[*alone, row]])
    assert 12 < len(alone) < 24
    for size in (2, 3, 5, len(alone)):
        batch = rng.choice(list(alone), size, replace=False)
        np.testing.assert_allclose(
            model.predict(frame.loc[batch])["click_probability"], [alone[n] for n in batch], 1e-5
        )


@pytest.mark.parametrize(("shown", "expected"), [("2,5", 1.125), ("2.5", 1125)])
@pytest.mark.parametrize("position", [0, 2])
def test_a_rating_has_one_mark_in_all_chunks(shown, expected, position, tmp_path):
    for number in range(3):
        rating = pl.lit(shown if number == position else "1,125")
        LOG[:5].with_columns(rating=rating).write_csv(tmp_path / f"{number}.csv")
    data = compose.run_settings(table(tmp_path, *ROLES)).data
    assert {value for chunk in read_table(data, []) for value in chunk.rows["_rating"]} == {2.5, expected}


@pytest.mark.parametrize(
    "pattern",
    [
        "%d%m%Y",
        "%m%d%Y",
        "%-d%m%Y",
        "%d%m%Y%H%M",
        "%m.%Y",
        "%Y-%m",
        "%Y%m",
        "%y%m%d%H",
        "%y%m%d%H%M",
        "%Y%m%d%H",
        "%Y%m%d%H%M",
    ],
)
def test_compact_times(pattern):
    texts = pl.Series([START + timedelta(hours=37 * n) for n in range(60)]).dt.strftime(pattern)
    assert read_times(texts) == [
        datetime.strptime(text.zfill(8 * ("-d" in pattern)), pattern.replace("-d", "d")) for text in texts
    ]


@pytest.mark.parametrize("values", [range(1_601_011_200, 1_601_011_260), range(400), range(0, 30_000_000, 9973)])
def test_epoch_seconds_and_counters_are_not_compact_times(values):
    assert read_times(values) == [datetime(1970, 1, 1) + timedelta(seconds=value) for value in values]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01022023", "02032023"], "day first or month first"),
        (["230112", "230211"], "could be %y%m%d or %d%m%y"),
        ([*range(20230101, 20230131), 20231345], "row 31.*not a time like the others"),
        ([f"1501{day:02}{hour:02}30" for day in (1, 2) for hour in range(24)], "could be epoch or"),
    ],
)
def test_unclear_times_are_asked_about(values, message):
    with pytest.raises(CrossfieldError, match=f"{message}.*data.time_format"):
        read_times(values)


@pytest.mark.parametrize("written", ["%F", "%F 00:00:00", "%FT00:00:00.000000"])
@pytest.mark.parametrize("kind", ["categorical", "{kind:categorical,hash_buckets:1000}"])
def test_a_date_has_one_spelling(written, kind, tmp_path):
    days = LOG.with_columns(joined=pl.Series([date(2020, 1, 1 + n % 5) for n in range(400)]))
    dataset = fitted(days, tmp_path / "log.csv", f"+data.fields.joined={kind}", date_format=written)
    column = dataset.encoder.layout.names.index("joined")
    trained = dataset.train["ids"][:5, column]
    assert len(set(trained)) == 5
    days = days[:5]
    zoned = days.to_pandas().assign(joined=lambda frame: frame["joined"].dt.tz_localize("+05:30"))
    for frame in (days, days.to_pandas(), days.cast({"joined": pl.Datetime("ns")}), zoned):
        np.testing.assert_equal(encoded(dataset.encoder, frame).ids[:, column], trained)


def test_accents_are_one_value_also_as_a_side_tables_key(tmp_path):
    pl.DataFrame({"item": [DECOMPOSED, "tea"], "shop": ["a", "b"]}).write_csv(tmp_path / "items.csv")
    rows = LOG.with_columns(item=pl.Series([COMPOSED, DECOMPOSED, "tea", "tea"] * 100))
    encoder = fitted(rows, tmp_path / "log.csv", "data.items.path=items.csv", "+data.fields.shop=categorical").encoder
    assert encoder.vocabularies["item"].to_list() == [COMPOSED, "tea"]
    assert encoder.vocabularies["shop"].to_list() == ["a", "b"]
    ids = encoded(encoder, with_cells(item=[COMPOSED, DECOMPOSED, "new"])).ids
    assert (ids[0] == ids[1]).all() and (ids[0] != ids[2]).sum() == 2


def test_a_released_encoder_keeps_its_spellings(encoders, tmp_path):
    values = [DECOMPOSED, COMPOSED, "2020-01-01 00:00:00", "2020-01-01"]
    fields = [Field("user", "categorical", 5), Field("item", "categorical", 10_001, hashed=True)]
    replace(encoders["."], fields=fields, vocabularies={"user": pl.Series(values)}).save(tmp_path)
    saved = json.loads((tmp_path / "encoder.json").read_text())
    del saved["canonical_hashes"]
    (tmp_path / "encoder.json").write_text(json.dumps(saved))
    ids = encoded(Encoder.load(tmp_path), pl.DataFrame({"user": values, "item": values})).ids
    assert ids[:, 0].tolist() == [1, 2, 3, 4] and len(set(ids[:, 1])) == 4


def test_a_column_as_both_number_and_category(encoders, tmp_path):
    fields = [Field("size", "categorical", 3), Field("size", "numeric", 3, edges=(5.0,), decimal_comma=True)]
    replace(encoders["."], fields=fields, vocabularies={"size": pl.Series(["7", "1.234"])}).save(tmp_path)
    encoder = Encoder.load(tmp_path)
    frame = pl.DataFrame({"size": [7.0, 1.234, None]})
    assert encoded(encoder, frame).ids.tolist() == [[1, 5], [2, 4], [0, 3]]
    assert encoded(encoder.first_fields(1), frame).ids.tolist() == [[1], [2], [0]]
    assert encoder.required_columns == ["size"]
