"""The kernels that stand for several layers, against torch's own layers, in values and in gradients."""

from importlib import metadata

import numba
import pytest
import torch
from torch import nn

from crossfield.kernels import attention, fm
from crossfield.kernels.mlp import mlp
from crossfield.kernels.mlp_scores import mlp_scores
from crossfield.kernels.threads import match_torch_threads, tensors_on_one_thread


def assert_same(fast, plain, inputs):
    upstream = torch.randn_like(plain)
    found = [(y, *torch.autograd.grad(y, inputs, upstream)) for y in (fast, plain)]
    torch.testing.assert_close(*found, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("rows", "parts", "units"), [(1, [3], [1]), (70, [33, 6], [48, 17, 1]), (601, [16, 21], [64, 35])]
)
def test_mlp(rows, parts, units):
    torch.manual_seed(0)
    inputs = [torch.randn(rows, part, requires_grad=True) for part in parts]
    layers = [nn.Linear(*sizes) for sizes in zip([sum(parts), *units], units, strict=False)]
    plain = layers[0](torch.cat(inputs, 1))
    for layer in layers[1:]:
        plain = layer(plain.relu())
    weights = [*layers[0].weight.split(parts, 1), *(layer.weight for layer in layers[1:])]
    fast = mlp(inputs, weights, [layer.bias for layer in layers])
    assert_same(fast, plain, [*inputs, *nn.ModuleList(layers).parameters()])
    scores = mlp_scores(inputs, weights, [layer.bias for layer in layers])
    torch.testing.assert_close(scores, plain)
    last = mlp_scores([x[-1:] for x in inputs], weights, [layer.bias for layer in layers])
    assert torch.equal(last, scores[-1:])


def test_scores_of_many_tasks_keep_their_rows_and_a_nan():
    torch.manual_seed(0)
    x, first, last, bias = torch.randn(333, 700), torch.randn(400, 700) / 30, torch.randn(1, 400), torch.randn(400)
    x[200, 5] = torch.nan
    expected = (x.double() @ first.double().T + bias).relu() @ last.double().T
    torch.testing.assert_close(
        mlp_scores([x], [first, last], [bias]), expected.float(), equal_nan=True, atol=1e-4, rtol=0
    )


def test_kernels_keep_their_threads_while_tensors_have_one():
    threads = torch.get_num_threads()
    torch.set_num_threads(most := min(2, numba.config.NUMBA_NUM_THREADS))
    try:
        with tensors_on_one_thread():
            match_torch_threads()
            assert (torch.get_num_threads(), numba.get_num_threads()) == (1, most)
        assert torch.get_num_threads() == most
    finally:
        torch.set_num_threads(threads)
    assert numba.threading_layer() == "tbb" or not any(metadata.distributions(name="tbb"))


def test_attention():
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(48, 36), nn.PReLU(), nn.Linear(36, 1))
    items, candidate = torch.randn(301, 5, 16, requires_grad=True), torch.randn(301, 16, requires_grad=True)
    given = items, torch.rand(301, 5) < 0.6, candidate, layers
    assert_same(attention.attend(*given), attention.with_tensors(*given), [items, candidate, *layers.parameters()])


def test_fm():
    torch.manual_seed(0)
    f = torch.randn(9, 5, 17, requires_grad=True)
    assert_same(fm.fm_scores(f), fm.with_tensors(f), [f])
