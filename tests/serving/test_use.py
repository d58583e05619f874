import sys
import urllib.error
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk
from support import ROLES, make_log, run, served, train

import crossfield
from crossfield.errors import CrossfieldError
from crossfield.serving.batch import predict_file
from crossfield.serving.top_k import best_items

LOG = make_log()
ASKED = pl.DataFrame(
    {
        "User": ["007", "7", None],
        "item": ["3", "999", "4"],
        "device": ["desk", None, "watch"],
        "price": [2.0, None, 9.5],
    }
)


@pytest.fixture(scope="module")
def network(folder):
    LOG.drop("genres").write_csv("main.csv")
    LOG.select("item", "genres").unique().write_csv("items.csv")
    return train("main.csv", "data.items.path=items.csv")


@pytest.fixture(scope="module")
def als(log):
    return train(log, "model=mf_als", "fit.epochs=30", "fit.patience=null")


def test_side_tables_travel_with_the_model(network):
    model, rows = crossfield.load(network.out), LOG.head(50)
    assert model.predict(rows.drop("genres"))["click_probability"].equals(model.predict(rows)["click_probability"])
    with pytest.raises(CrossfieldError, match="no column 'device'"):
        model.predict(rows.drop("device"))


def test_predict_keeps_the_rows_and_counts_the_unseen(network):
    ASKED.with_columns(note=pl.Series(["=1+1", "-a_b", "@x"])).write_csv("asked.csv", separator=";")
    script = "import sys, crossfield.__main__; print({'mlflow', 'pytorch_lightning'} & set(sys.modules))"
    printed = run(sys.executable, "-c", script, "predict", network.out / "model", "asked.csv", "--out", "scored.csv")
    assert "set()" in printed and "user 2, item 1, device 1" in printed
    scored = pl.read_csv("scored.csv", infer_schema=False)
    assert scored["User"].equals(ASKED["User"]) and scored["note"].to_list() == ["'=1+1", "-a_b", "@x"]
    assert scored["click_probability"].cast(float).equals(network.model.predict(ASKED)["click_probability"])


def test_spelling_changes_no_score():
    rows = LOG.with_columns(mobile=pl.col("rating") + pl.col("price") > 6, price=pl.col("price") * 400)
    rows.to_pandas().drop(columns="genres").astype({"item": float}).to_csv(
        "pandas.csv", index=False, sep=";", decimal=","
    )
    Path("pandas.csv").write_text(Path("pandas.csv").read_text().replace(",0;", ";"))
    LOG.select(pl.col("item") + ".0", "genres").unique().write_csv("floats.csv")
    model = train("pandas.csv", "data.items.path=floats.csv").model
    predict_file(model, "pandas.csv", Path("respelled.parquet"))
    assert "genres" in model.encoder.columns
    assert pl.read_parquet("respelled.parquet")["click_probability"].equals(model.predict(rows)["click_probability"])
    cheap, dear = (model.predict(rows[0].with_columns(price=price))["click_probability"][0] for price in (1.234, 1234))
    assert model.predict(rows[0].with_columns(price=pl.lit("1.234")))["click_probability"][0] == dear != cheap
    first = rows.row(0, named=True)
    context = {"price": 1.234, "device": first["device"], "mobile": first["mobile"]}
    offered = model.recommend([first["user"]], candidates=[first["item"]], context=context, keep_seen=True)
    assert offered["click_probability"][0] == pytest.approx(cheap)


def test_out_never_replaces_an_input(als):
    LOG.head(9).write_csv("mine.csv")
    assert "would replace" in run("crossfield", "evaluate", als.out, "mine.csv", "--out", "mine.csv", ok=False)


def test_help_is_light():
    imported = run(sys.executable, "-X", "importtime", "-m", "crossfield", "--help")
    assert "recommend" in imported and not any(name in imported for name in (" torch", "mlflow\n", "pytorch_lightning"))


def test_a_failed_prediction_leaves_the_old_output(network, tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    ASKED.with_columns(price=pl.lit("dear")).write_csv(tmp_path / "bad.csv")
    with pytest.raises(CrossfieldError, match="line 2, column 'price'"):
        predict_file(network.model, str(tmp_path / "bad.csv"), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


def test_evaluate_gives_the_runs_figures_and_a_plain_top_k(als):
    LOG.tail(400).write_parquet("test.parquet")
    found = crossfield.evaluate(als.model, "test.parquet").row(0, named=True)
    assert crossfield.evaluate(als.out, LOG.tail(400).to_pandas()).row(0, named=True) == pytest.approx(found)
    assert {name: found[name] for name in als.metrics["test"]} == pytest.approx(als.metrics["test"])
    wanted = (
        LOG.tail(400).filter(click=1).join(LOG.head(3200), on=["user", "item"], how="anti").unique(["user", "item"])
    )
    hit = wanted.join(als.model.recommend(k=10), on=["user", "item"], how="left")
    assert found["recall_at_10"] == pytest.approx(
        hit.group_by("user").agg(pl.col("rank").is_not_null().mean())["rank"].mean()
    )


def test_unseen_ids_fall_back_to_the_biases(als):
    mf = als.model.members[0].scorer
    rare_item = float(mf.biases[mf.layout.offsets[1]])
    predicted = als.model.predict(pl.DataFrame({"user": ["new", LOG["user"][0]], "item": ["new", "new"]}))
    np.testing.assert_allclose(
        predicted["predicted_rating"], LOG["rating"][:3200].mean() + rare_item + np.array([0, mf.biases[1]]), 1e-5
    )


def test_best_items_is_a_stable_sort():
    merit = np.random.default_rng(0).integers(50, size=(20, 333)).astype(np.float32)
    best, _ = best_items(merit, (np.zeros(330, int), np.arange(330)), k=7)
    np.testing.assert_array_equal(best[1:], np.argsort(-merit, kind="stable")[1:, :7])
    assert sorted(best[0, :3]) == [330, 331, 332] and (best[0, 3:] == -1).all()


def test_candidates_and_seen(als):
    seen = LOG.head(3200).filter(user="001")["item"][0]
    offered = lambda **options: set(als.model.recommend(["001"], candidates=[seen, "new", 777], **options)["item"])  # noqa: E731
    assert offered() == {"new", "777"}
    assert offered(keep_seen=True, seen=pl.DataFrame({"user": ["001"], "item": [777]})) == {seen, "new"}


def test_folding_in_a_twin_gives_the_trained_user(als):
    twin = LOG.head(3200).filter(user="001").with_columns(user=pl.lit("twin"))
    found, expected = als.model.fold_in(twin).recommend(["twin"]), als.model.recommend(["001"])
    assert found["item"].equals(expected["item"])
    np.testing.assert_allclose(found["predicted_rating"], expected["predicted_rating"], atol=0.01)
    with pytest.raises(CrossfieldError, match="knows already"):
        als.model.fold_in(LOG.head(1))
    twin.write_csv("twin.csv")
    printed = run("crossfield", "recommend", als.out, "--fold-in", "twin.csv", "-k", "1")
    assert printed.splitlines()[1].startswith(f"twin,1,{expected['item'][0]},")


def test_training_from_a_frame_is_training_from_its_file(log):
    from_frame = crossfield.train(*ROLES, "fit.epochs=3", "data.history=false", rows=LOG.to_pandas())
    assert from_frame.metrics["test"] == train(log).metrics["test"]


def test_mlflow_serves_raw_rows(network):
    rows = ASKED.rename({"User": "user"}).with_columns(genres=pl.Series([["drama", "western"], [], None]))
    with served(f"runs:/{network.run_id}/model") as post:
        answer = post([row | {"item": int(row["item"])} for row in rows.to_dicts()])
        np.testing.assert_allclose(answer.to_series(), network.model.predict(rows)["click_probability"], atol=1e-5)
        with pytest.raises(urllib.error.HTTPError) as refusal:
            post([{"user": "1", "item": "1"}])
        assert refusal.value.code == 400 and "device" in refusal.value.read().decode()


def test_records_in_records_out(network):
    assert network.model.predict(ASKED.to_dicts()) == network.model.predict(ASKED).to_dicts()
    assert network.model.predict([]) == []


def test_python_tells_of_a_field_that_matches_nothing(network, capsys):
    network.model.predict(LOG.head(20))
    assert not capsys.readouterr().err
    network.model.predict(LOG.head(20).with_columns(device=pl.lit("PHONE!")))
    assert "device 20" in capsys.readouterr().err


def test_calendar_fields_are_made_at_prediction(log):
    result = train(log, "model=fm", "data.calendar=[hour,weekday]")
    spelled = LOG.tail(400).with_columns(pl.from_epoch("time").dt.strftime("%Y-%m-%d %H:%M:%S"))
    seen = pl.read_parquet(result.out / "scores/test.parquet")["click_probability"]
    np.testing.assert_allclose(result.model.predict(spelled)["click_probability"], seen, atol=1e-7)
    later = LOG.tail(400).with_columns(pl.col("time") + 3600)
    assert (result.model.predict(later)["click_probability"] != seen).all()


def test_figures_for_each_value_of_a_column(network):
    rows = network.model.predict(LOG.tail(400)).with_columns(day=pl.from_epoch("time").dt.date().cast(pl.String))
    found = crossfield.evaluate(network.model, LOG.tail(400), by=["device", "day"])
    assert found.filter(by="day")["value"].to_list() == sorted(set(rows["day"]))
    assert found.filter(by="device")["rows"].sum() == 400
    for column, value in (("device", "desk"), ("day", rows["day"][200])):
        own, record = rows.filter(pl.col(column) == value), found.filter(value=value).row(0, named=True)
        clicks, predicted = own["click"], own["click_probability"]
        assert record["rows"] == own.height and record["auc"] == pytest.approx(sk.roc_auc_score(clicks, predicted))
        assert record["log_loss"] == pytest.approx(sk.log_loss(clicks, predicted))
        assert record["predicted_over_observed"] == pytest.approx(predicted.sum() / clicks.sum())
    LOG.tail(400).write_csv("later.csv")
    assert "tablet" in run("crossfield", "evaluate", network.out, "later.csv", "--by", "Device", "--out", "by.csv")
    assert pl.read_csv("by.csv").height == 4
