"""What every model in conf/model must do. A new YAML file is covered unasked."""

from functools import cache

import numpy as np
import onnxruntime
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from portable import encode
from support import MODELS, ROLES, make_log, served, table, train

import crossfield
from crossfield.config import compose
from crossfield.experiment.run import Job
from crossfield.serving.batch import predict_file
from crossfield.serving.export import export
from crossfield.system import files

pytestmark = pytest.mark.parametrize("name", MODELS)
trained = cache(lambda log, name: train(log, f"model={name}", "fit.epochs=12"))
AWKWARD = pl.DataFrame(
    {
        "user": ["007", "7", "new", None, "001"],
        "item": ["1", "2", "3", "99999999999999999999", None],
        "genres": ["drama|music|action|comedy|horror", None, "", "western|drama", "comedy"],
        "device": ["phone", None, "watch", "desk", "tablet"],
        "price": [1.5, None, 1e9, -3.0, 0.0],
    }
)


def weights(result):
    return result.model.members[0].module.state_dict()


def test_learns(log, name):
    assert trained(log, name).metrics["test"]["auc"] > 0.65


def test_saved_model_gives_what_evaluation_saw(log, name):
    result = trained(log, name)
    seen, names = pl.read_parquet(result.out / "scores/test.parquet"), result.model.outputs.names
    predict_file(crossfield.load(result.out / "model"), str(log), log.with_name("out.parquet"))
    assert_frame_equal(pl.read_parquet("out.parquet").tail(seen.height).select(names), seen.select(names), abs_tol=1e-6)


def test_order_and_company_change_no_score(log, name):
    model, rows = trained(log, name).model, pl.concat([AWKWARD, make_log().select(AWKWARD.columns).head(300)])
    together = model.predict(rows)["click_probability"].to_numpy()
    alone = [model.predict(rows[n])["click_probability"][0] for n in range(12)]
    backwards = model.predict(rows.reverse().select(pl.lit(1).alias("extra"), *reversed(rows.columns)))
    assert np.isfinite(together).all()
    np.testing.assert_allclose(alone, together[:12], atol=1e-7)
    np.testing.assert_allclose(backwards["click_probability"].reverse(), together, atol=1e-7)
    np.testing.assert_array_equal(model.predict(rows.to_pandas())["click_probability"], together)


def test_onnx_agrees(log, name, tmp_path):
    model = trained(log, name).model
    export(model, tmp_path / "onnx")
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    for rows in (AWKWARD, AWKWARD[1]):
        outputs = session.run(model.outputs.names, {"ids": encode(tmp_path / "onnx", rows.to_dicts())})
        np.testing.assert_allclose(np.transpose(outputs), model.predict(rows).select(model.outputs.names), atol=1e-5)


@pytest.mark.slow
def test_http_agrees(log, name):
    result = trained(log, name)
    with served(f"runs:/{result.run_id}/model") as post:
        expected = result.model.predict(AWKWARD).select(result.model.outputs.names)
        np.testing.assert_allclose(post(AWKWARD.to_dicts()), expected, atol=1e-5)


def test_top_k_is_a_brute_force_sort(log, name):
    model, rows = trained(log, name).model, make_log().head(3200)
    users = pl.DataFrame({"user": ["003", "stranger", "010"]})
    pairs = users.join(rows.select("item", "genres").unique(), how="cross").join(rows, on=["user", "item"], how="anti")
    scored = model.predict(pairs.with_columns(device=pl.lit("desk"), price=2.5))
    context = {} if name.startswith("mf") else {"device": "desk", "price": 2.5}
    found = model.recommend(users["user"], k=5, context=context)
    for user in users["user"]:
        expected = scored.filter(user=user).sort("click_probability", descending=True).head(5)
        assert found.filter(user=user)["item"].to_list() == expected["item"].to_list()
        np.testing.assert_allclose(
            found.filter(user=user)["click_probability"], expected["click_probability"], atol=1e-5
        )


def test_test_rows_change_no_weight_but_the_seed_does(name, tmp_path):
    rows = make_log(1500)
    other = make_log(400, users=90, seed=1).with_columns(genres=pl.lit("a|b|c|d|e|f|g"), price=pl.col("price") * 100)
    for part, frame in {"train": rows[:1100], "valid": rows[1100:1300], "test": rows[1300:], "other": other}.items():
        frame.write_csv(tmp_path / f"{part}.csv")

    def fit(test, seed):
        parts = [
            f"data.train={tmp_path}/train.csv",
            f"data.valid={tmp_path}/valid.csv",
            f"data.test={tmp_path}/{test}.csv",
        ]
        return crossfield.train("data=table", *parts, *ROLES, f"model={name}", "fit.epochs=2", f"seed={seed}")

    first, again, reseeded = fit("test", 0), fit("other", 0), fit("test", 1)
    torch.testing.assert_close(weights(first), weights(again), atol=0, rtol=0)
    assert first.model.predict(rows).equals(again.model.predict(rows))
    assert not first.model.predict(rows).equals(reseeded.model.predict(rows))


def test_resumes_bit_for_bit(log, name):
    job = Job(compose.run_settings(table(log, *ROLES, f"model={name}", "fit.epochs=4", "fit.patience=null")))
    _, whole = job.fitting().fit(lambda _: None)
    files.discard(job.checkpoints)

    def die(history):
        if len(history) == 3:
            raise MemoryError

    with pytest.raises(MemoryError):
        job.fitting().fit(die)
    heard = []
    _, resumed = job.fitting().fit(lambda history: heard.append(len(history)))
    assert heard == [3, 4]
    assert resumed.history == whole.history
    torch.testing.assert_close(resumed.best_weights, whole.best_weights, atol=0, rtol=0)


def test_search_space_names_real_settings(name):
    from crossfield.schema import flatten

    settings = compose.plain(compose.load([f"model={name}"]))
    assert settings["model"]["search"] and set(settings["model"]["search"]) <= set(flatten(settings))
