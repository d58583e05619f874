"""The layer that skips zeros against torch's own, in float64."""

import numpy as np
import onnxruntime
import pytest
import torch
from portable import encode
from support import make_log, train
from torch.nn import functional

from crossfield.kernels.sparse_product import sparse_product
from crossfield.models import linear
from crossfield.serving.export import export


def thinned(rows, columns, density):
    return torch.randn(rows, columns) * (torch.rand(rows, columns) < density)


@pytest.mark.parametrize("shape", [(1, 1, 64), (200, 100, 128), (401, 203, 67), (37, 311, 200)])
@pytest.mark.parametrize("density", [0, 0.3, 1])
def test_sparse_product_is_the_product(shape, density):
    torch.manual_seed(0)
    rows, depth, columns = shape
    a, b = thinned(rows, depth, density), torch.randn(depth, columns)
    found = sparse_product(a, b)
    torch.testing.assert_close(found, (a.double() @ b.double()).float(), atol=1e-4, rtol=1e-4)
    assert torch.equal(sparse_product(a.T.contiguous().T, b.T.contiguous().T), found)
    assert torch.equal(sparse_product(a[-1:], b), found[-1:])


def test_sparse_product_passes_on_a_nan():
    a = torch.tensor([[0, torch.nan], [-0.0, 1]])
    assert sparse_product(a, torch.ones(2, 64)).isnan().all(1).tolist() == [True, False]


@pytest.mark.parametrize("after_relu", [False, True])
@pytest.mark.parametrize("density", [0.2, 1])
@pytest.mark.parametrize("one_dnn", [False, True])
def test_values_and_gradients(after_relu, density, one_dnn, monkeypatch):
    if one_dnn and not torch.backends.mkldnn.is_available():
        pytest.skip("needs oneDNN")
    monkeypatch.setattr(linear, "_ONE_DNN", one_dnn)
    torch.manual_seed(0)
    layer, x = linear.Linear(301, 130, after_relu=after_relu), thinned(77, 301, 0.4).requires_grad_()
    inputs, upstream = [x, layer.weight, layer.bias], thinned(77, 130, density)
    found, exact = layer(x), functional.linear(*(each.double() for each in inputs)).float()
    assert "Skipping" in found.grad_fn.name()
    for ours, truth in zip(*([y, *torch.autograd.grad(y, inputs, upstream)] for y in (found, exact)), strict=True):
        assert (ours - truth).norm() < 1e-6 * truth.norm()


def test_wide_network_on_any_threads_in_any_company_and_in_onnx(log, tmp_path):
    model, rows = train(log, "model=ipnn", "model.hidden=[256,200]").model, make_log(300)
    together = model.predict(rows)["click_probability"].to_numpy()
    np.testing.assert_allclose([model.predict(rows[n])["click_probability"][0] for n in range(9)], together[:9], 1e-7)
    try:
        torch.set_num_threads(2)
        np.testing.assert_allclose(model.predict(rows)["click_probability"], together, atol=1e-7)
    finally:
        torch.set_num_threads(1)
    export(model, tmp_path / "onnx")
    ids = encode(tmp_path / "onnx", rows.to_dicts())
    (exported,) = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx").run(["click_probability"], {"ids": ids})
    np.testing.assert_allclose(exported, together, atol=1e-5)
