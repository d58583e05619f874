import zlib

import numpy as np
import polars as pl
import pytest
from support import ROLES, decoded, make_events, make_log, prepare, table

from crossfield.data.features import vocabulary
from crossfield.errors import CrossfieldError


@pytest.fixture
def prepared(tmp_path):
    def from_rows(rows, *overrides):
        rows.write_csv(tmp_path / "log.csv")
        return prepare(*table(tmp_path / "log.csv", *ROLES, *overrides))

    return from_rows


def kinds(dataset):
    return {field.name: field.kind for field in dataset.encoder.fields}


def test_kinds_and_what_is_kept_out(prepared):
    row = pl.int_range(pl.len())
    rows = make_log().with_columns(
        shop=row * 7919 % 900,
        view_count=3000 // (row * 31 % 300 + 1),
        request=row + 10**6,
        clicked_at=pl.when(click=1).then(row),
        dwell=pl.col("click") * (row + 0.5),
        events=pl.format("view|p{}|{}", row, pl.when(click=1).then(pl.lit("buy")).otherwise(pl.lit("leave"))),
        stars=pl.col("rating").cast(pl.String) + " stars",
    )
    dataset = prepared(rows)
    categorical = dict.fromkeys(("user", "item", "device", "shop"), "categorical")
    assert kinds(dataset) == categorical | {"genres": "multi", "price": "numeric", "view_count": "numeric"}
    leaks = dict.fromkeys(("clicked_at", "dwell", "events", "stars"), "gives the label away")
    assert dataset.summary["left_out"] == leaks | {"request": "is different on every row"}
    assert "dwell" in kinds(prepared(rows, "+data.fields.dwell=numeric"))


def test_a_label_with_no_role_does_not_give_the_rating_away(prepared):
    rows = make_log().with_columns(click=pl.col("rating") >= 4)
    assert "click" in prepared(rows, "data.label=null").summary["left_out"]
    assert "rating" in prepared(rows, "data.rating=null").summary["left_out"]


def test_ids_stay_text_and_missing_is_a_value(prepared):
    ids = ["007", "7", "7.0", "12345678901234567890", "12345678901234567891", None]
    assert decoded(prepared(make_log(600).with_columns(user=pl.Series(ids * 100))), "train", "user")[:6] == [
        *ids[:5],
        "",
    ]


def test_vocabulary_is_the_frequent_training_values(prepared, monkeypatch):
    monkeypatch.setattr(vocabulary, "_VALUES_AT_ONCE", 100)  # counted in several passes
    rows = make_log(users=900)
    counts = rows.head(3200)["user"].value_counts().filter(pl.col("count") >= 4)
    expected = [user if user in counts["user"] else None for user in rows.tail(400)["user"]]
    assert decoded(prepared(rows, "data.min_count=4"), "test", "user") == expected


def test_hashing_is_crc32(prepared):
    dataset = prepared(make_log(), "+data.fields.user={kind:categorical,hash_buckets:17}")
    assert dataset.train["ids"][:, 0].tolist() == [1 + zlib.crc32(u.encode()) % 17 for u in make_log()["user"][:3200]]


def test_buckets(prepared):
    price = make_log()["price"][:3200].to_numpy()
    quantile = prepared(make_log(), "data.quantiles=8").train["ids"][:, 3]
    assert (np.diff(quantile[price.argsort()]) >= 0).all() and np.ptp(np.unique(quantile, return_counts=True)[1]) < 20
    log = prepared(make_log(), "data.buckets=log").train["ids"][price > 2, 3]
    assert len(set(zip(log, np.floor(np.log(price[price > 2]) ** 2), strict=True))) == len(set(log))


def test_calendar(prepared):
    expected = make_log().select(pl.from_epoch("time").dt.hour().cast(pl.String))["time"][:3200].to_list()
    assert decoded(prepared(make_log(), "data.calendar=[hour,weekday]"), "train", "_hour") == expected


def test_side_tables(prepared, tmp_path):
    rows = make_log()
    items = rows.select("item", "genres").unique()
    items.rename({"item": "Item ID"}).write_csv(tmp_path / "items.csv")
    joined = prepared(rows.drop("genres"), "data.items.path=items.csv", "data.items.key=item_id")
    np.testing.assert_array_equal(joined.train["ids"], prepared(rows).train["ids"])
    pl.concat([items, items[3]]).write_csv(tmp_path / "twice.csv")
    with pytest.raises(CrossfieldError, match=r"twice\.csv, line 52.*duplicate"):
        prepared(rows.drop("genres"), "data.items.path=twice.csv")


def test_limits(prepared):
    with pytest.raises(CrossfieldError, match="limit of 500"):
        prepared(make_log(100).with_columns(pl.lit(1).alias(f"c{n}") for n in range(500)))
    with pytest.raises(CrossfieldError, match=r"line 2.*limit of 1,000"):
        prepared(make_log(100).with_columns(genres=pl.lit("|".join(map(str, range(1001))))))
    with pytest.raises(CrossfieldError, match=r"min_count.*hash"):
        prepared(make_log(100), "data.hash_buckets=200000000")


def test_a_damaged_cache_is_rebuilt(prepared):
    dataset = prepared(make_log())
    ids = np.array(dataset.train["ids"])
    with (dataset.folder / "train/ids.npy").open("r+b") as file:
        file.seek(999)
        file.write(b"damage")
    np.testing.assert_array_equal(prepared(make_log()).train["ids"], ids)


def test_a_log_with_no_label_keeps_only_what_describes_a_user_or_an_item(tmp_path):
    rows = make_events().with_columns(
        organic=pl.col("item") == "i7", coupon=(pl.int_range(pl.len()) % 100 == 0).cast(pl.Int8)
    )
    rows.write_csv(tmp_path / "log.csv")
    dataset = prepare(*table(tmp_path / "log.csv", "data.user=user", "data.item=item", "data.time=time"))
    assert set(kinds(dataset)) == {"user", "item", "organic"}
