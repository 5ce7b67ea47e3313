"""A sweep means the same on every back end."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sellgpu._backends import Scratch, open_named
from sellgpu._steps.policies import BlockReduce
from sellgpu._steps.sweep import JOB, Stage, Sweeper
from sellgpu.linalg._cg import STATE
from sellgpu.linalg._state import Status, layout

FLOAT, N = np.dtype(np.float64), 300


@pytest.mark.parametrize("stages", [[Stage.WHOLE], [Stage.LEAVE_SUMS, Stage.TAKE_TOTALS]])
def test_each_job_has_its_own_state_and_may_decline_alone(backend, stages):
    """The step takes alpha v from r and records the norm, unless its solver has stopped."""
    opened = open_named(backend, None, None)
    states = np.zeros(4, layout(STATE, FLOAT))
    states["status"] = Status.CONVERGED, Status.RUNNING, Status.BREAKDOWN, Status.RUNNING
    states["alpha"], states["limit"] = [1, 2, 3, 4], 9
    with opened.activate():
        scratch, stored = Scratch(opened), opened.asarray(states.view(np.uint8))
        r, v = opened.xp.zeros((4, N)), scratch.keep(opened.xp.ones(N))
        table = np.zeros(4, JOB)
        table["vectors"][:, :3] = [(opened.address(row), v, opened.address(row)) for row in r]
        table, exchanged = opened.asarray(table.view(np.uint8)), scratch.empty(4, FLOAT)
        for stage, length in zip(stages, (N, 0), strict=False):
            sweeper = Sweeper(opened, scratch, FLOAT, length, table=table)
            options = {"state_stride": states.itemsize, "stage": stage, "exchanged": exchanged}
            sweeper.bind("CgResidual", opened.address(stored), **options)()
        states, r = opened.to_host(stored).view(states.dtype), opened.to_host(r)
    assert_array_equal(r, np.outer([0, -2, 0, -4], np.ones(N)))
    assert_array_equal(states["iteration"], [0, 1, 0, 1])
    assert_array_equal(states["residual"], np.sqrt([0, 4 * N, 0, 16 * N]))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(
    ("of_v", "of_alpha"), [(0, 0), (0, 100), (0, -100), (0, -140), (-140, 200), (120, -200)]
)
def test_single_precision_steps_keep_the_range_of_doubles(backend, rng, dtype, of_v, of_alpha):
    """Neither alpha nor the squares need fit a float, and vectors may be subnormal."""
    opened, n, dtype = open_named(backend, None, None), 20_000, np.dtype(dtype)
    wide = np.result_type(dtype, FLOAT)
    v = (rng.integers(1, 9, n) * 2.0**of_v).astype(dtype)
    alpha = (3 + 4j if dtype.kind == "c" else 3) * 2.0**of_alpha
    state = np.zeros(1, layout(STATE, wide))
    state["alpha"], state["limit"] = alpha, 9
    with opened.activate():
        scratch, stored = Scratch(opened), opened.asarray(state.view(np.uint8))
        r = opened.xp.zeros(n, dtype)
        sweeper = Sweeper(opened, scratch, dtype, n, BlockReduce(grid=2))  # so threads take batches
        step = sweeper.bind("CgResidual", opened.address(stored))
        step(opened.address(r), scratch.keep(opened.asarray(v)), opened.address(r))
        state, r = opened.to_host(stored).view(state.dtype), opened.to_host(r)
    assert_array_equal(r, wanted := -alpha * v.astype(wide))
    assert state["residual"][0] == pytest.approx(np.linalg.norm(wanted), rel=1e-12, abs=0)
