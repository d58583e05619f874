import numpy as np
from numba import njit

from crossfield.lanes import load, scratch, store, total, zeros


@njit
def mix(x, out, m):
    first, second = load(x, 1, m), load(x, 100, m)
    store(out, 1, zeros(m) + 2 * first - second * first)
    return total(first)


def test_lanes_of_every_part_length_against_numpy():
    x, out = np.random.default_rng(0).normal(size=200).astype(np.float32), np.zeros(49, np.float32)
    first, second = x[1:48], x[100:147]
    np.testing.assert_allclose(mix(x, out, (0,) * 47), first.sum(), atol=1e-5)
    np.testing.assert_allclose(out, [0, *(2 * first - second * first), 0], atol=1e-6)


def test_scratch_starts_at_a_cache_line():
    for size in range(1, 40):
        floats = scratch(size)
        assert floats.ctypes.data % 64 == 0 and floats.tolist() == [0] * size
