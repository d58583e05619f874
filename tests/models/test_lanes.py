import shutil
import sys

import numpy as np
from numba import njit
from support import ROOT, run

from crossfield.kernels.lanes import load, scratch, store, total, zeros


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


def test_kernels_are_cached_where_the_package_takes_no_files(tmp_path):
    shutil.copytree(ROOT / "src/crossfield", tmp_path / "crossfield", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "crossfield/kernels/__pycache__").touch()  # stops root too, as permissions would not
    program = "from crossfield.kernels.lanes import scratch; scratch(1); print(scratch.stats.cache_hits.total())"
    settings = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    assert [run(sys.executable, "-c", program, cwd=tmp_path, **settings).strip() for _ in range(2)] == ["0", "1"]
    assert list(tmp_path.rglob("lanes.scratch*.nbi"))
