import numpy as np
import pytest
from support import (
    DTYPES,
    poisson,
    power_law,
)

import sellgpu
from sellgpu import SELLMatrix
from sellgpu._cli import bench, main

pytestmark = pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")


@pytest.mark.parametrize("dtype", DTYPES)
def test_bench(real_backend, run, rng, dtype):
    a = power_law(rng, 300, 200, dtype)
    a.data[:2] = np.nan, np.inf
    sellgpu.save("a.npz", a)
    facts = run(f"bench a.npz --backend {real_backend}")
    seconds, peers = facts["product_seconds"], {"scipy": "sellgpu_numpy", "cupy": "sellgpu_cupy"}
    assert (facts["equal"], facts["dtype"]) == (True, dtype)
    assert list(facts["pays_after"]) == (["scipy"] if real_backend == "cpu" else list(peers))
    for peer, count in facts["pays_after"].items():
        assert (count is None) == (seconds[peer] <= seconds[peers[peer]])


def test_when_a_conversion_pays(capsys, monkeypatch):
    monkeypatch.setattr(bench, "timed", lambda work: (work(), 10.0))
    for ours, verdict in ((1, "pays after 4 products"), (4, "never pays")):
        monkeypatch.setattr(bench, "compare", lambda *_, t=ours: {"scipy": 4, "sellgpu_numpy": t})
        assert main(["bench", "a.mtx", "--backend", "cpu"]) == 0
        assert verdict in capsys.readouterr().out


def test_bench_tunes_what_was_left_open(real_backend, run):
    sellgpu.save("a.npz", SELLMatrix(poisson(8) / 3, backend=real_backend, storage_dtype="float32"))
    facts = run("bench a.npz --tune --option sigma=7")
    assert (facts["options"]["sigma"], facts["options"]["storage_dtype"]) == (7, "float32")
    assert (facts["backend"], facts["tuning_seconds"] > 0) == (real_backend, True)


@pytest.mark.parametrize("factor", [1 + 1e-12, np.nan])
def test_bench_notices_a_wrong_product(capsys, monkeypatch, factor):
    monkeypatch.setattr(SELLMatrix, "__matmul__", lambda A, x: A.matvec(x) * factor)
    assert main(["bench", "a.mtx", "--backend", "cpu"]) == 1
    assert "the products differ in row 0" in capsys.readouterr().err
