import copy
import multiprocessing
import operator
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import assert_product, assert_same_csr, numbers, poisson, power_law

from sellgpu import SELLMatrix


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
    arrays = {"data", "indices", "indptr"}
    assert set(state) == {"format_version", "shape", *arrays, "options", "given_order"}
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
