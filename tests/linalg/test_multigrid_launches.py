"""Bounds on the launches and waits of a set-up, which leave a GPU idle for much of its time."""

from collections import Counter
from types import SimpleNamespace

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
    ("options", "levels", "launches", "waits"), [({}, 3, 260, 71), ({"block_size": 2}, 2, 265, 54)]
)
def test_multigrid(counts, options, levels, launches, waits):
    A = SELLMatrix(poisson(24), backend="counting")
    counts.clear()
    assert len(str(linalg.multigrid(A, **options)).splitlines()) == levels + 4
    assert 0 < counts["launches"] <= launches, counts
    assert 0 < counts["waits"] <= waits, counts


def test_auxiliary_space(counts):
    a, gradient, points = Grid.of(13, 2).in_conductor()
    A = SELLMatrix(a, backend="counting")
    counts.clear()
    linalg.auxiliary_space(A, gradient, points)
    assert 0 < counts["launches"] <= 450, counts
    assert 0 < counts["waits"] <= 125, counts
