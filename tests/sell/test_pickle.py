import copy
import multiprocessing
import operator
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_product, assert_same_csr, numbers, poisson, power_law

from sellgpu import SELLMatrix, vector


@pytest.mark.parametrize(
    "clone", [lambda A: pickle.loads(pickle.dumps(A)), copy.deepcopy, copy.copy]
)
def test_round_trip(backend, rng, clone):
    a = power_law(rng, 40, 30, "complex128")
    A = SELLMatrix(a, backend=backend, blocky=8, storage_dtype="float32")
    for original in (A, A.T, A.H):
        restored = clone(original)
        assert restored.options == original.options
        assert_same_csr(restored.tocsr(), original.tocsr())


def test_a_pickle_holds_csr_and_the_chosen_options(backend):
    A = SELLMatrix(poisson(3), backend=backend, sigma=np.int64(4))
    state = A.__getstate__()
    assert set(state) == {"format_version", "shape", "data", "indices", "indptr", "options"}
    assert state["options"] == {"backend": backend, "sigma": 4}
    assert b"sellgpu._" not in pickle.dumps(A)


@pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")
def test_format_version_1_opens_on_any_machine():
    A = pickle.loads((Path(__file__).parents[1] / "data" / "version1.pickle").read_bytes())
    # Stored with backend="cuda" and device=99.
    assert A.toarray().tolist() == [[1.5, 0, 0], [0, 0, -2]]
    assert (A.nnz, A.options["blocky"], A.options["storage_dtype"]) == (3, 4, "float32")
    assert SELLMatrix(A, device=0).T.toarray().tolist() == [[1.5, 0], [0, 0], [0, -2]]
    assert A.__getstate__()["options"]["device"] == 99


@pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")
def test_a_back_end_of_a_later_release_is_only_a_preference():
    A = SELLMatrix(poisson(3), backend="cpu")
    A.__setstate__(A.__getstate__() | {"options": {"backend": "later"}})
    assert SELLMatrix(A).nnz == 33


def test_a_newer_format_is_refused():
    A = SELLMatrix(poisson(3), backend="cpu")
    with pytest.raises(ValueError, match=r"format version 2.*upgrade"):
        A.__setstate__(A.__getstate__() | {"format_version": 2})


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:sellgpu sees an NVIDIA driver")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_process_pools(real_backend, rng, method):
    a = poisson(200)
    A, x = SELLMatrix(a, backend=real_backend, threads=2), numbers(rng, a.shape[1])
    assert_product(A @ x, a, x)  # the parent has threads before it forks
    with multiprocessing.get_context(method).Pool(1) as pool:
        results = pool.starmap_async(operator.matmul, [(A, x), (A.T, x)]).get(timeout=120)
    for y in results:
        assert_product(y, a, x)


@pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")
def test_all_that_a_release_pickled_opens_whole():
    stored = pickle.loads((Path(__file__).parents[1] / "data" / "e6cba23.pickle").read_bytes())
    a = sp.diags_array([-1 / 3, 4, -1.25], offsets=[-7, 0, 1], shape=(40, 40), format="csr")
    for found in (stored, pickle.loads(pickle.dumps(stored))):
        assert set(found) == {"A", "A.T", "2 A A - A", "jacobi", "stats", "result", "policy"}
        assert_same_csr(found["A"].tocsr(), a)
        assert_same_csr(found["A.T"].tocsr(), sp.csr_array(a.T))
        assert [found["A"].options[k] for k in ("blocky", "chunks_per_block", "sigma")] == [
            4,
            3,
            256,
        ]
        np.testing.assert_allclose(found["2 A A - A"] @ np.eye(40), (2 * a @ a - a).toarray())
        assert (found["jacobi"].diagonal() == 0.25).all()
        assert type(found["stats"]) is type(found["A"].stats)
        assert (found["stats"].slices, found["stats"].mean_slice_width) == (2, 2.5)
        result = found["result"]
        assert (result.outcome, result.iterations, len(result.history)) == ("converged", 24, 25)
        np.testing.assert_allclose(a @ result.x, 1)
        assert found["policy"] == vector.GridStride(block=64, grid=2)


@pytest.mark.parametrize(
    "name",
    [
        "_config.backends", "_elements.element_matrices", "_io.load", "linalg._cg.cg",
        "linalg._krylov.krylov", "linalg._preconditioners.jacobi", "vector.vdot",
        "linalg._preconditioners.multigrid",
    ],
)  # fmt: skip
def test_a_function_that_a_release_pickled_opens(name):
    module, _, function = f"sellgpu.{name}".rpartition(".")
    assert pickle.loads(f"c{module}\n{function}\n.".encode()).__name__ == function
