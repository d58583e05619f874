"""Requests to a logged model, through the handler that `mlflow models serve` calls."""

import json
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pytest
from mlflow import artifacts, pyfunc
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.pyfunc import scoring_server
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType
from support import make_log, train

from crossfield.experiment import tracking
from crossfield.system.workspace import Workspace

ROWS = make_log().head(3).with_columns(user=pl.Series(["007", "012", "033"])).drop("click", "rating")


@pytest.fixture(scope="module")
def trained(log):
    return train(log, "model=fm")


@pytest.fixture(scope="module")
def logged(trained):
    store = tracking.tracking_uri(Workspace.find())
    return artifacts.download_artifacts(f"runs:/{trained.run_id}/model", dst_path="logged", tracking_uri=store)


def client(folder):
    """A function that posts CSV text or records, and gives the predictions or the message of a 400."""
    model = pyfunc.load_model(str(folder))

    def post(rows, **params):
        as_json = json.dumps({"dataframe_records": rows, "params": params}), "application/json"
        request = (rows, "text/csv") if isinstance(rows, str) else as_json
        try:
            reply = scoring_server.invocations(*request, model, model.metadata.get_input_schema())
        except MlflowException as error:
            assert error.get_http_status_code() == 400
            return error.message.rpartition("Error: ")[2]
        return pl.DataFrame(json.loads(reply.response)["predictions"])

    return post


@pytest.fixture(scope="module")
def post(logged):
    return client(logged)


def assert_scores(answer, expected):
    np.testing.assert_allclose(answer["click_probability"], expected["click_probability"], atol=1e-6)


def test_a_csv_keeps_its_zeros(post, trained):
    for rows in (ROWS, ROWS.with_columns(item=pl.lit("007"))):  # the model knows item 7, which is another
        assert_scores(post(rows.write_csv()), trained.model.predict(rows))


def test_json_may_hold_numbers_and_lists(post, logged, trained):
    rows = ROWS.cast({"item": pl.Int64}).with_columns(pl.col("genres").str.split("|"))
    expected = trained.model.predict(ROWS)
    assert_scores(post(rows.to_dicts()), expected)
    assert_scores(pyfunc.load_model(logged).predict(pd.DataFrame(rows.to_dicts(), dtype=object)), expected)


def test_it_recommends(post, trained):
    users = [{"user": "007", "device": "phone"}, {"user": "012", "device": "desk"}]
    for params in ({"k": 3}, {"k": 2, "candidates": ["1", "2", "3"], "keep_seen": True}):
        answer, expected = post(users, **params), trained.model.recommend(pl.DataFrame(users), **params)
        assert answer.height == 2 * params["k"] and answer["user", "item"].equals(expected["user", "item"])
        assert_scores(answer, expected)


def test_one_context_takes_many_candidates(post, trained):
    items = [str(n) for n in range(1, 30)]
    answer = post([{"user": "007", "device": "desk"}], candidates=items)
    assert sorted(answer["item"]) == sorted(items) and answer["click_probability"].is_sorted(descending=True)
    context = {"user": "007", "device": "desk", "price": 3}
    expected = trained.model.predict(ROWS.with_columns(**{name: pl.lit(value) for name, value in context.items()}))
    assert_scores(post(ROWS.drop(*context).to_dicts(), context=context), expected)


@pytest.mark.parametrize(
    ("rows", "params", "message"),
    [
        ([{"user": "007"}], {}, "item"),
        ([{"User": "007"}], {}, "none of the columns"),
        ([{"user": "007"}], {"k": 0}, "k must be at least 1"),
        ([{"user": "007", "item": "1"}], {"k": 1}, "leave out 'item'"),
        ([{"user": "007"}], {"context": {"user": "012"}}, "both in the rows and in the context"),
    ],
)
def test_a_bad_request_is_told_why(post, rows, params, message):
    assert message in post(rows, **params)


def test_the_released_signature_scores_json_and_refuses_lost_zeros(logged, trained, tmp_path):
    folder = shutil.copytree(logged, tmp_path / "released")
    described = Model.load(folder)
    names = described.signature.inputs.input_names()
    described.signature = ModelSignature(Schema([ColSpec(AnyType(), name) for name in names]))
    described.save(folder / "MLmodel")
    post = client(folder)
    assert_scores(post(ROWS.cast({"item": pl.Int64}).to_dicts()), trained.model.predict(ROWS))
    assert "knows it as '007'" in post(ROWS.write_csv())
