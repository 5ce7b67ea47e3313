"""What a release pickled opens in every later one. The files are named after its commit."""

import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from support import assert_same_csr

from sellgpu import vector


@pytest.mark.filterwarnings("ignore:sellgpu sees an NVIDIA driver")
@pytest.mark.parametrize("release", ["e6cba23", "63e7d3d"])
def test_all_that_a_release_pickled_opens_whole(release):
    stored = pickle.loads((Path(__file__).parents[1] / "data" / f"{release}.pickle").read_bytes())
    a = sp.diags_array([-1 / 3, 4, -1.25], offsets=[-7, 0, 1], shape=(40, 40), format="csr")
    for found in (stored, pickle.loads(pickle.dumps(stored))):
        assert set(found) == {"A", "A.T", "2 A A - A", "jacobi", "stats", "result", "policy"}
        assert_same_csr(found["A"].tocsr(), a)
        assert_same_csr(found["A.T"].tocsr(), sp.csr_array(a.T))
        options = found["A"].options
        assert (options["blocky"], options["chunks_per_block"], options["sigma"]) == (4, 3, 256)
        np.testing.assert_allclose(found["2 A A - A"] @ np.eye(40), (2 * a @ a - a).toarray())
        assert (found["jacobi"].diagonal() == 0.25).all()
        assert type(found["stats"]) is type(found["A"].stats)
        assert (found["stats"].slices, found["stats"].mean_slice_width) == (2, 2.5)
        result = found["result"]
        assert (result.outcome, result.iterations, len(result.history)) == ("converged", 24, 25)
        np.testing.assert_allclose(a @ result.x, 1)
        for record in (found["stats"], result, *result.attempts):
            # A field that a later release adds must be there too.
            assert all(hasattr(record, field.name) for field in dataclasses.fields(record))
        if release == "63e7d3d":
            assert (result.method, [attempt.outcome for attempt in result.attempts]) == (
                "gmres",
                ["converged"],
            )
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
