"""Each fast form against its literal double sum, in values and in gradients."""

from itertools import combinations, product

import pytest
import torch

from crossfield.kernels import inner_product, kernel_product
from crossfield.models import products
from crossfield.models.fm import FM
from crossfield.models.layers import Dropout
from crossfield.schema import Layout

N, M, D1 = 5, 3, 4
PAIRS = list(combinations(range(N), 2))


def l_p(layer, f):
    return sum(x @ weight.T for x, weight in layer(f))


def factorized(layer, f, k):
    w = layer.theta[k].T @ layer.theta[k]
    return sum(w[i, j] * (f[i] @ f[j]) for i, j in product(range(N), repeat=2))


def pairs(layer, f, k):
    return sum(layer.w.weight[k, p] * (f[i] @ f[j]) for p, (i, j) in enumerate(PAIRS))


def superposition(layer, f, k):
    w = layer.w.weight[k].view(M, M)
    return sum((w * torch.outer(f[i], f[j])).sum() for i, j in product(range(N), repeat=2))


def kernel(layer, f, k):
    return sum(layer.w.weight[k, p] * (f[i] @ layer.k[p] @ f[j]) for p, (i, j) in enumerate(PAIRS))


@pytest.mark.parametrize(
    ("literal", "rank"), [(factorized, 1), (factorized, 3), (pairs, 1), (superposition, 1), (kernel, 1)]
)
@pytest.mark.parametrize("rows", [1, 19])
def test_fast_form_is_the_double_sum(literal, rank, rows):
    torch.manual_seed(0)
    layer = products.build(literal.__name__, N, M, D1, rank)
    f, upstream = torch.randn(rows, N, M, requires_grad=True), torch.randn(rows, D1)
    fast = l_p(layer, f)
    slow = torch.stack([torch.stack([literal(layer, row, k) for k in range(D1)]) for row in f])
    torch.testing.assert_close(fast, slow, atol=1e-4, rtol=1e-4)
    inputs = [f, *layer.parameters()]
    gradients = (torch.autograd.grad(value, inputs, upstream) for value in (fast, slow))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dim", [M, 21])
@pytest.mark.parametrize("form", ["inner", "kernel"])
def test_compiled_form_is_the_tensor_form_that_gpus_and_onnx_use(form, dim):
    torch.manual_seed(0)
    f, k = torch.randn(1500, N, dim, requires_grad=True), torch.randn(len(PAIRS), dim, dim, requires_grad=True)
    inputs, upstream = [f] if form == "inner" else [f, k], torch.randn(1500, len(PAIRS))
    if form == "inner":
        values = inner_product.inner_products(f), inner_product.with_tensors(f)
    else:
        values = kernel_product.kernel_products(f, k), kernel_product.with_tensors(f, k)
    torch.testing.assert_close(*values, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(v, inputs, upstream) for v in values), atol=1e-3, rtol=1e-4)


def test_worked_example():
    layer = products.Factorized(fields=3, units=1, rank=1)
    layer.theta.data = torch.tensor([[[1.0, 2, 3]]])
    assert l_p(layer, torch.tensor([[[1.0, 2], [3, 4], [5, 6]]])).item() == 1268


def test_fm_is_weights_plus_pairs():
    torch.manual_seed(0)
    f = torch.randn(7, N, 1 + M)
    literal = f[:, :, 0].sum(1) + sum((f[:, i, 1:] * f[:, j, 1:]).sum(1) for i, j in PAIRS)
    torch.testing.assert_close(FM(Layout((2,) * N), dim=M).score(f), literal)


def test_multi_valued_field_is_the_mean_of_its_values():
    model = FM(Layout((2, 4), multi=1), dim=2)
    model.table.normal_()
    f = torch.stack([model.table[1], (model.table[3] + model.table[5]) / 2])
    torch.testing.assert_close(model(torch.tensor([[1, 3, 5, -1, -1]])), model.score(f[None]))


def test_dropout_drops_at_its_rate_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(1000, 301))
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
