"""Bounds on the launches and waits of a set-up, which leave a GPU idle for much of its time."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from edge_systems import Grid
from simt.strict import StrictBackend
from support import poisson, require

from sellgpu import SELLMatrix, _backends, linalg


@pytest.fixture
def counts(monkeypatch):
    """Adds the back end "counting". Copies, scans and the clearing of memory count as launches."""
    counts = Counter()

    def counted(kind, function):
        def call(*arguments):
            counts[kind] += 1
            return function(*arguments)

        return call

    class Counting(StrictBackend):
        name = "counting"
        xp = SimpleNamespace(**vars(StrictBackend.xp))
        xp.zeros = counted("launches", xp.zeros)
        bind = counted("launches", StrictBackend.bind)
        accumulate = counted("launches", StrictBackend.accumulate)
        copy_in = counted("launches", StrictBackend.copy_in)
        to_host = counted("waits", StrictBackend.to_host)
        synchronize = counted("waits", StrictBackend.synchronize)

    monkeypatch.setitem(_backends.FACTORIES, "counting", Counting)
    require("counting")
    return counts


@pytest.mark.parametrize(
    ("options", "levels", "launches", "waits"), [({}, 3, 90, 17), ({"block_size": 2}, 2, 172, 21)]
)
def test_multigrid(counts, options, levels, launches, waits):
    A = SELLMatrix(poisson(24), backend="counting")
    counts.clear()
    assert len(str(linalg.multigrid(A, **options)).splitlines()) == levels + 4
    assert 0 < counts["launches"] <= launches, counts
    assert 0 < counts["waits"] <= waits, counts


@pytest.mark.parametrize(("degree", "launches"), [(1, 10), (2, 14)])
def test_a_cycle_of_small_levels(counts, degree, launches, monkeypatch):
    M, names = linalg.multigrid(poisson(24), degree=degree, backend="counting"), []

    def bind(self, name, *first):
        return lambda *rest: names.append(name)

    monkeypatch.setattr(_backends.FACTORIES["counting"], "bind", bind)
    M @ np.ones(576)
    assert len(names) == launches


def test_auxiliary_space(counts):
    a, gradient, points = Grid.of(13, 2).in_conductor()
    A = SELLMatrix(a, backend="counting")
    counts.clear()
    linalg.auxiliary_space(A, gradient, points)
    assert 0 < counts["launches"] <= 200, counts
    assert 0 < counts["waits"] <= 46, counts
