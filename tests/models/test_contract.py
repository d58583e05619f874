"""What every model in conf/model must do. A new YAML file is covered unasked."""

import numpy as np
import onnxruntime
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from portable import encode
from support import MODELS, served, train

import crossfield
from crossfield.errors import CrossfieldError
from crossfield.serving.batch import predict_file
from crossfield.serving.export import export
from crossfield.testing import AWKWARD_ROWS, ModelContract

for _name in MODELS:
    globals()[f"Test_{_name}"] = type(f"Test_{_name}", (ModelContract,), {"model": _name})


@pytest.mark.parametrize("name", MODELS)
def test_saved_model_gives_what_evaluation_saw(log, name):
    result = train(log, f"model={name}", "data.history=true")
    seen, names = pl.read_parquet(result.out / "scores/test.parquet"), result.model.outputs.names
    predict_file(crossfield.load(result.out / "model").with_history(log), str(log), log.with_name("out.parquet"))
    assert_frame_equal(pl.read_parquet("out.parquet").tail(seen.height).select(names), seen.select(names), abs_tol=1e-6)


def test_another_runtime_can_encode_rows_for_onnx(log, tmp_path):
    model = train(log, "model=fm").model
    export(model, tmp_path / "onnx")
    ids = encode(tmp_path / "onnx", AWKWARD_ROWS.to_dicts())
    outputs = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx").run(model.outputs.names, {"ids": ids})
    np.testing.assert_allclose(outputs[0], model.predict(AWKWARD_ROWS)["click_probability"], atol=1e-5)


def test_export_names_what_it_cannot_take(log, tmp_path):
    with pytest.raises(CrossfieldError, match=r"GBDT has no ONNX form.*champion\.onnx"):
        export(train(log, "model=gbdt").model, tmp_path / "onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_http_agrees(log, name):
    result = train(log, f"model={name}", "data.history=true")
    with served(f"runs:/{result.run_id}/model") as post:
        expected = result.model.predict(AWKWARD_ROWS).select(result.model.outputs.names)
        np.testing.assert_allclose(post(AWKWARD_ROWS.to_dicts()), expected, atol=1e-5)
