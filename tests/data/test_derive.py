"""`data.derive`, against the same columns made in plain Python."""

import json
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ROLES, decoded, edit, make_log, prepare, run, table, train

import crossfield
from crossfield.config import compose, pipeline
from crossfield.data.prepare import refit_data
from crossfield.data.reading.cells import numbered
from crossfield.errors import CrossfieldError
from crossfield.serving.batch import predict_file

LOG = make_log(1500, users=20, items=15).with_columns(
    list_price=pl.col("item").cast(pl.Int64) % 5 * 1.125,
    zip=(pl.col("user").cast(pl.Int64) % 4 * 1111 + 10_000),
    since=pl.format("2020-01-{}", pl.col("user").cast(pl.Int64) % 9 + 10),
    member=pl.col("user") < "010",
)
DERIVE = {
    "user_genre": ["user", "genres"],
    "discount": "1 - Price / list_price",
    "area": "LEFT(zip, 2)",
    "hour": "EXTRACT(hour FROM time)",
    "age": "time - since",
    "own": "member AND user <> '003' AND device = 'desk'",
}


def deriving(**derive):
    return [
        f"+data.derive.{name}={compose.quoted(own) if isinstance(own, str) else '[' + ','.join(own) + ']'}"
        for name, own in derive.items()
    ]


@pytest.fixture(scope="module")
def model(folder):
    LOG.drop("list_price").write_csv("log.csv", separator=";", decimal_comma=True)
    LOG.select("item", "list_price").unique().write_csv("items.csv", separator=";", decimal_comma=True)
    settings = ["data.items.path=items.csv", "data.ignore=[list_price,zip,since,price]", "data.decimal=','"]
    keys = "data.history.keys=[user,user_genre,discount]"
    train("log.csv", "model=fm", *settings, keys, *deriving(**DERIVE)).model.save("model")
    return crossfield.load("model")


def test_values_are_those_of_plain_python(model):
    rows = model.encoder.clean(numbered(LOG, "row", 1))
    for raw, row in zip(LOG.to_dicts(), rows.to_dicts(), strict=True):
        moment = datetime.fromtimestamp(raw["time"], UTC)
        assert row["user_genre"] == f"{raw['user']}&{raw['genres'] or ''}"
        discount = pytest.approx(1 - raw["price"] / raw["list_price"]) if raw["list_price"] else None
        assert (row["discount"] and float(row["discount"])) == discount
        assert (row["area"], row["hour"]) == (str(raw["zip"])[:2], str(moment.hour))
        assert float(row["age"]) == (moment - datetime.fromisoformat(raw["since"] + "T00:00Z")).total_seconds()
        assert (row["own"] == "true") == (raw["member"] and raw["user"] != "003" and raw["device"] == "desk")
    kinds = {field.name: field.kind for field in model.encoder.fields}
    assert (kinds["user_genre"], kinds["discount"]) == ("categorical", "numeric") and "zip" not in kinds


def test_every_source_and_batch_scores_alike(model, folder):
    rows = LOG.tail(40).with_columns(price=pl.Series([1.234, None] * 20))
    expected = model.predict(rows)["click_probability"]
    rows.drop("list_price").write_csv("new.csv", separator=";", decimal_comma=True)
    typed = rows.with_columns(pl.col("genres").str.split("|"), pl.from_epoch("time"), pl.col("zip").cast(pl.Float64))
    typed.with_columns(pl.col("since").str.to_date(), pl.col("price").cast(pl.Float32)).write_parquet("new.parquet")
    for source in ("new.csv", "new.parquet"):
        predict_file(model, source, folder / "out.parquet")
        assert_allclose(pl.read_parquet("out.parquet")["click_probability"], expected, 1e-6)
    alone = [model.predict([record | {"discount": 9}])[0]["click_probability"] for record in rows[:4].to_dicts()]
    assert_allclose(alone, expected[:4], 1e-6)
    assert model.predict(rows.clear()).is_empty()


def test_inputs_are_required_and_travel_with_the_model(model, folder):
    manifest = json.loads((folder / "model/model.json").read_text())
    assert set(manifest["example"]) == set(LOG.columns) - {"click", "rating", "list_price"}
    assert manifest["optional"] == ["list_price"] and model.predict([manifest["example"]])
    saved = {own["name"]: own for own in json.loads((folder / "model/encoder.json").read_text())["derive"]}
    assert saved["discount"]["inputs"][0] == {"name": "price", "type": "number", "spelling": ","}
    with pytest.raises(CrossfieldError, match=r"no column 'zip' \(data.derive.area\)"):
        model.predict(LOG.drop("zip"))
    with pytest.raises(CrossfieldError, match=r"'cheap' is not a number; data\.derive\.discount"):
        model.predict(LOG.with_columns(price=pl.lit("cheap")))


def test_a_history_needs_only_the_inputs_of_its_keys(model):
    later = LOG.tail(150)
    fresh = model.predict(later, history=later.drop("zip", "since", "device", "list_price"))
    assert_array_equal(fresh["click_probability"], model.predict(later, history=later)["click_probability"])
    assert (fresh["click_probability"] != model.predict(later)["click_probability"]).any()


def test_a_refit_and_a_continued_model_keep_the_formulas():
    LOG.write_csv("whole.csv")
    LOG.head(1000).write_csv("early.csv")
    settings = ["data.label=click", "data.ignore=[rating]", "data.time=time", *deriving(pair=["user", "device"])]
    chosen = compose.run_settings(table("whole.csv", *settings))
    refit = refit_data(chosen.data, prepare(*table("whole.csv", *settings)), chosen.workspace, ())
    assert decoded(refit, "train", "pair") == [f"{u}&{d or ''}" for u, d in LOG.select("user", "device").rows()]

    def fit(path, *more):
        return crossfield.train(*table(path, *settings, "model=lr", "fit.epochs=1", *more)).model

    fit("early.csv").save("early")
    assert 1000 < fit("whole.csv", "fit.start=early").trained.rows <= 1500
    with pytest.raises(CrossfieldError, match=r"fit\.start has data\.derive\.pair"):
        fit("whole.csv", "fit.start=early", "data.derive.pair=[user,item]")


def test_a_leak_does_not_come_back():
    LOG.with_columns(dwell=pl.col("click") * (5 + pl.col("price"))).write_csv("leak.csv")
    settings = table("leak.csv", *ROLES, "data.ignore=[dwell]", *deriving(blurred="dwell + 9 * price"))
    assert "'dwell', which gives the label away" in prepare(*settings).summary["left_out"]["blurred"]
    assert "blurred" in prepare(*settings, "+data.fields.blurred=numeric").encoder.layout.names


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("price - AVG(price)", "only its own row"),
        ("RANK() OVER (ORDER BY price)", "only its own row"),
        ("price IN (SELECT price FROM read_csv('log.csv'))", "only its own row"),
        ("price = ANY(price)", "only its own row"),
        ("UNNEST(STRING_TO_ARRAY(genres, '|'))", "only its own row"),
        ("NOW() - time", "only its own row"),
        ("DATE(device)", "guess a date's format"),
        ("price +", "not a SQL expression"),
        ("price device", "stray name"),
        ("1 + 1", "uses no column"),
        ("device + 1", "'device' as text"),
        ("time > 1600000000", "EXTRACT"),
        ("time - time > 86400", "INTERVAL"),
        ("prize * 2", "Did you mean 'price'"),
        ("rating > 3", "data.rating"),
        (["user", "click"], "data.label"),
        (["user"], "two or more"),
        ("x + 1", "a name in data.derive"),
    ],
)
def test_each_mistake_names_the_setting(definition, message):
    make_log(300).write_csv("small.csv")
    with pytest.raises(CrossfieldError, match=r"data\.derive\.x") as caught:
        prepare(*table("small.csv", *ROLES, *deriving(x=definition)))
    assert message in str(caught.value)


def test_recommend_computes_them_for_each_pair(model):
    context = {"device": "desk", "price": 1.234, "time": 1_700_000_000}
    users = LOG.select("user", "zip", "since", "member").unique().sort("user")
    pairs = users.join(LOG.select("item", "genres").unique(), how="cross")
    truth = model.predict(pairs.with_columns(**{name: pl.lit(value) for name, value in context.items()}))
    both = model.recommend(k=15, context=context, keep_seen=True).join(truth, on=["user", "item"])
    assert both.height == 300 and np.ptp(both["click_probability"].to_numpy()) > 0.01
    assert_allclose(both["click_probability"], both["click_probability_right"], atol=1e-5)


def test_init_and_params_take_it(folder, monkeypatch):
    LOG.write_csv("own.csv")
    shown = run(
        "crossfield", "init", "project", "--data", "own.csv", *deriving(pair=["user", "zip"], near="zip = 10000")
    )
    assert "pair: categorical" in shown
    monkeypatch.chdir("project")
    edit(folder / "project/params.yaml", "{}", "data: {derive: {desk: \"device = 'desk'\", pair: null}}")
    assert compose.to_data(pipeline.resolve()["prepare"]["data"]).derive == {
        "near": "zip = 10000",
        "desk": "device = 'desk'",
    }
