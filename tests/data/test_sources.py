"""Folders, column types and headers as other tools write them."""

import gzip
import uuid
from datetime import timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import ROLES, make_log, prepare, table

from crossfield.config import compose
from crossfield.data import sink
from crossfield.data.reading import sources
from crossfield.data.reading.cells import numbered
from crossfield.data.reading.table import read_side_tables, read_table
from crossfield.errors import CrossfieldError

LOG = make_log(60).select("user", "item", "click", "device")


def settings(path, *overrides):
    return compose.run_settings(table(f"'{path}'", "data.label=click", *overrides)).data


def read(path, *overrides):
    data = settings(path, *overrides)
    rows = pl.concat(chunk.rows for chunk in read_table(data, read_side_tables(data).values()))
    return rows.select(pl.exclude("^_.*$"))


def assert_is_the_log(rows):
    assert rows.equals(LOG.cast(pl.String).select(sorted(LOG.columns)))


def test_partition_folders_are_columns(tmp_path):
    rows = LOG.with_columns(day=pl.Series(["a b", "c", None] * 20))
    rows.write_parquet(tmp_path / "log", partition_by="day")
    for file in (tmp_path / "log").rglob("*.parquet"):
        pl.read_parquet(file, hive_partitioning=False).drop("day", strict=False).write_parquet(file)
    for source in ("log", "log/*/*.parquet"):
        assert sorted(read(tmp_path / source).select("day", "user").rows(), key=str) == sorted(
            rows.select("day", "user").rows(), key=str
        )
    assert "day" not in read(tmp_path / "log/day=c").columns
    assert set(read(tmp_path / "log/day=c", "+data.fields.day=categorical")["day"]) == {"c"}


def test_spark_leftovers_are_passed_over(tmp_path):
    (tmp_path / "_SUCCESS").write_text("{}")
    (tmp_path / "part-0.csv").touch()
    (tmp_path / "part-1.csv.gz").write_bytes(gzip.compress(b""))
    (tmp_path / "part-2.parquet").touch()
    LOG.write_csv(tmp_path / "part-3.csv")
    LOG.clear().write_parquet(tmp_path / "part-4.parquet")
    (tmp_path / "_temporary").mkdir()
    LOG.write_csv(tmp_path / "_temporary/part-5.csv")
    for source in ("", "*", "**/*"):
        assert_is_the_log(read(tmp_path / source))


@pytest.mark.parametrize(
    ("name", "log"), [("Delta", "_delta_log/0.json"), ("Hudi", ".hoodie/x"), ("Iceberg", "metadata/v1.metadata.json")]
)
def test_a_table_with_a_log_is_refused(name, log, tmp_path):
    for path in (tmp_path / log, tmp_path / "data/0.parquet"):
        path.parent.mkdir()
        LOG.write_parquet(path)
    for source in ("", "data", "data/*.parquet"):
        with pytest.raises(CrossfieldError, match=name):
            read(tmp_path / source)


def test_json_in_a_path_does_not_excuse_a_missing_column(tmp_path):
    (tmp_path / "from.json").mkdir()
    LOG.write_csv(tmp_path / "from.json/1.json.csv")
    LOG.drop("device").write_csv(tmp_path / "from.json/2.json.csv")
    with pytest.raises(CrossfieldError, match="no column 'device'"):
        read(tmp_path / "from.json")


def test_no_header_is_taken_for_our_own(tmp_path):
    LOG.rename({"device": "_source", "item": "_line"}).write_csv(tmp_path / "log.csv")
    assert_is_the_log(read(tmp_path / "log.csv").select("click", device="source", item="line", user="user"))


def test_a_pandas_index_is_no_column_unless_it_has_a_name(tmp_path):
    frame = LOG.to_pandas()
    frame.set_axis(np.arange(60) % 7).to_parquet(tmp_path / "plain.parquet")
    frame.set_index("user").to_parquet(tmp_path / "named.parquet")
    assert_is_the_log(read(tmp_path / "plain.parquet"))
    assert_is_the_log(read(tmp_path / "named.parquet"))
    assert_is_the_log(read(tmp_path / "plain.parquet", "data.ignore=[index_level_0]"))


ZONED = pa.timestamp("s", "+05:30")
TYPES = {
    "duration": (timedelta(seconds=90.5), None, "90.5"),
    "text as bytes": (b"abc", None, "abc"),
    "bytes": (b"\xff\x00", None, "ff00"),
    "uuid": (uuid.UUID(int=7).bytes, pa.uuid(), str(uuid.UUID(int=7))),
    "wide decimal": (Decimal("1.25"), pa.decimal256(50, 2), "1.25"),
    "zone": (60, ZONED, "1970-01-01 05:31:00+05:30"),
    "json": ("[1]", pa.json_(), "[1]"),
    "struct": ({"at": 1, "sum": Decimal(1)}, pa.struct({"at": ZONED, "sum": pa.decimal256(50, 2)}), None),
    "map": ([("a", 1)], pa.map_(pa.string(), ZONED), None),
}


@pytest.mark.parametrize("kind", TYPES)
def test_parquet_types(kind, tmp_path):
    value, dtype, text = TYPES[kind]
    path = tmp_path / "log.parquet"
    parquet.write_table(LOG.to_arrow().append_column("odd", pa.array([value, None] * 30, dtype)), path)
    assert_is_the_log(read(path, "data.ignore=[odd]"))
    if text is None:
        with pytest.raises(CrossfieldError, match=r"'odd' is nested.*data\.ignore"):
            read(path)
    else:
        assert read(path)["odd"][:2].to_list() == [text, None]
    out = "out.parquet" if kind == "map" else "out.csv"
    assert sink.write(sources.read([path], settings(path).format, []), tmp_path / out) == 60


def with_sides(folder, users, items, *overrides):
    LOG.write_csv(folder / "log.csv")
    users.write_csv(folder / "users.csv")
    items.write_csv(folder / "items.csv")
    sides = "data.user=user", "data.item=item", "data.users.path=users.csv", "data.items.path=items.csv"
    return prepare(*table(folder / "log.csv", "data.label=click", "data.split.by=time", *sides, *overrides))


USERS, ITEMS = (LOG.select(pl.col(key).unique().sort()) for key in ("user", "item"))


@pytest.mark.parametrize("use", ["+data.fields.price=numeric", "+data.derive.half='price / 2'"])
def test_a_bad_cell_of_a_side_table_is_found_in_its_own_file(use, tmp_path):
    row = ITEMS["item"].index_of(LOG["item"][0])
    items = ITEMS.with_columns(price=pl.Series(np.arange(ITEMS.height) + 0.5).cast(pl.String).scatter(row, "free"))
    with pytest.raises(CrossfieldError, match=rf"items\.csv, line {row + 2}, column 'price': 'free' is not a number"):
        with_sides(tmp_path, USERS, items, use)


def test_side_tables_may_share_only_an_ignored_column(tmp_path):
    users, items = (side.with_columns(country=pl.lit("NL")) for side in (USERS, ITEMS))
    with pytest.raises(CrossfieldError, match=r"users and of items both have \['country'\]"):
        with_sides(tmp_path, users, items)
    assert "country" not in with_sides(tmp_path, users, items, "data.ignore=country").encoder.columns


def test_a_side_tables_key_does_not_take_another_columns_name(tmp_path):
    with pytest.raises(CrossfieldError, match=r"items\.csv has a column 'item' beside its key 'sku'"):
        with_sides(tmp_path, USERS, ITEMS.with_columns(sku="item"), "data.items.key=sku")


def test_a_side_tables_nested_column_can_be_ignored(tmp_path):
    LOG.write_csv(tmp_path / "log.csv")
    LOG.select("item", about=pl.struct("user")).unique("item").write_parquet(tmp_path / "items.parquet")
    assert_is_the_log(
        read(tmp_path / "log.csv", "data.item=item", "data.items.path=items.parquet", "data.ignore=about")
    )


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_a_file_with_no_header_is_told_its_setting(separator, tmp_path):
    LOG.write_csv(tmp_path / "log.txt", include_header=False, separator=separator)
    with pytest.raises(CrossfieldError, match=rf"4 columns hold: {LOG['user'][0]}, .*data\.format\.columns"):
        read(tmp_path / "log.txt")
    assert_is_the_log(read(tmp_path / "log.txt", "data.format.columns=[user,item,click,device]"))


def test_spaces_separate(tmp_path):
    LOG.write_csv(tmp_path / "log.txt", separator=" ")
    assert_is_the_log(read(tmp_path / "log.txt"))


def test_typed_headers_go_by_either_name(tmp_path):
    typed = LOG.with_columns(tags=pl.lit("a b")).rename(
        {"user": "user:token", "click": "click:float", "tags": "tags:token_seq"}
    )
    typed.write_csv(tmp_path / "log.inter", separator="\t")
    assert_is_the_log(read(tmp_path / "log.inter").drop("tags"))
    for user in ("user", "user:token"):
        overrides = "data.label=click", f"data.user='{user}'", "data.split.valid=0.3", "data.split.test=0.3"
        encoder = prepare(*table(tmp_path / "log.inter", *overrides, "+data.fields.tags=multi")).encoder
        assert encoder.vocabularies["tags"].to_list() == ["a", "b"]
        assert encoder.clean(numbered(typed, "row", 1))[user].equals(LOG["user"])


def test_libffm_lines(tmp_path):
    (tmp_path / "log.ffm").write_text("1 0:3:1 1:7:1 1:8:1\n0 1:7:1 0:4:1\n0 0:4:1\n")
    with pytest.raises(CrossfieldError, match=r"libffm.*data=libfm"):
        read(tmp_path / "log.ffm")
    rows = read(tmp_path / "log.ffm", "data.format.kind=libfm", "data.label=label")
    assert rows.rows() == [("3", "7|8", "1"), ("4", "7", "0"), ("4", None, "0")]


def test_too_many_fields_are_refused_at_the_header(tmp_path):
    (tmp_path / "log.csv").write_text(",".join(["click", *(f"c{n}" for n in range(501))]) + "\n1,ragged\n")
    with pytest.raises(CrossfieldError, match=r"501 fields.*data\.ignore"):
        read(tmp_path / "log.csv")
    with pytest.raises(CrossfieldError, match="ragged"):
        read(tmp_path / "log.csv", "data.ignore=c0")


def test_one_long_list_does_not_widen_the_other_rows(tmp_path):
    log, sizes = make_log(3000), []
    for name, first in (("short", "drama"), ("long", "|".join(f"tag{n}" for n in range(1000)))):
        log.with_columns(log["genres"].scatter(0, first)).write_csv(tmp_path / f"{name}.csv")
        train = prepare(*table(tmp_path / f"{name}.csv", *ROLES)).train
        sizes.append(sum(file.stat().st_size for file in train.folder.iterdir()))
    assert train["lengths"].max() == 1000 and sizes[1] < 1.05 * sizes[0]
