"""A pytest plugin under which SciPy's own tests call our solvers, and no others.

`test_scipy_suite.py` runs it in a process of its own, since it changes SciPy's modules.
"""

import re
from collections import Counter
from functools import wraps

import numpy as np
import pytest
import scipy.sparse.linalg
from scipy._lib import _array_api

from sellgpu import linalg

OURS = ("cg", "minres", "bicgstab", "gmres", "lsmr", "lsqr")
OTHERS = re.compile(r"[\[-](bicg|cgs|gcrotmk|lgmres|qmr|tfqmr)[\]-]|TestQMR|test_show\[")
calls = Counter()


def replace(name):
    theirs, ours = getattr(scipy.sparse.linalg, name), getattr(linalg, name)

    @wraps(ours)
    def counted(*arguments, **options):
        calls[name] += 1
        return ours(*arguments, **options)

    # From 1.18 the tests look each solver up in a table of the array types that it takes.
    if theirs in (table := _array_api.xp_capabilities_table):
        table[counted] = table[theirs]
    for module in (scipy.sparse.linalg, scipy.sparse.linalg._isolve):
        setattr(module, name, counted)


def pytest_configure():
    for name in OURS:
        replace(name)


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not OTHERS.search(item.nodeid)]


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"solvers called: {sorted(calls)}")


@pytest.fixture
def xp():
    """The array library. SciPy's conftest.py has this too, but needs more packages."""
    return _array_api.array_namespace(np.empty(0))
