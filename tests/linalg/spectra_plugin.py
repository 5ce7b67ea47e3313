"""A pytest plugin under which SciPy's own tests call our eigensolvers, svds and expm_multiply.

`test_spectra_scipy_suite.py` runs it in a process of its own, since it changes SciPy's modules.
"""

import contextlib
import re
from collections import Counter
from functools import wraps

import pytest
import scipy

from sellgpu import linalg

OURS = ("eigs", "eigsh", "expm_multiply", "lobpcg", "svds")
# These test SciPy's private functions.
NOT_OF_OURS = re.compile(
    r"deallocation|b_orthonormalize|test_theta|p_max|onenormest|test_scaled_|interval_status"
)
# These ask for what docs/spectra.md lists as a difference.
DIFFERENT = re.compile(
    # They pass a matrix that is not Hermitian, or starts that depend on each other.
    r"test_eigsh_for_k_greater|test_reentering|nonhermitian_warning|iterations_nonsymmetric"
    # They match the words of a message.
    r"|test_inplace_warning|validation_A\[args[123]"
    # It counts the iterations of those two methods.
    r"|(LOBPCG|PROPACK)::test_svd_maxiter"
    # In SciPy 1.16 it overflows, and expects NaNs where ours has infinities.
    + r"|Simple::test_expm_multiply$"
    * scipy.__version__.startswith("1.16.")
)
# These try all combinations of their options on one 6 x 6 matrix. Every fifth is run, to save time;
# no option has five choices, so each choice still occurs.
SAMPLED = ("test_real_nonsymmetric_modes", "test_complex_nonsymmetric_modes")
# Ours have no cause for these warnings. The rest of a test that expects one still counts.
NEVER_WARNED = {
    "test_expm_multiply.py": "Trace of LinearOperator",
    "test_svds.py": "The problem size",
}
calls = Counter()


def counted(name):
    @wraps(ours := getattr(linalg, name))
    def function(*arguments, **options):
        calls[name] += 1
        return ours(*arguments, **options)

    return function


def pytest_collection_modifyitems(items):
    items[:] = [
        i for i in items if not NOT_OF_OURS.search(i.name) and not DIFFERENT.search(i.nodeid)
    ]
    skipped = [item for item in items if item.originalname in SAMPLED]
    del skipped[::5]
    items[:] = [item for item in items if item not in skipped]
    for module in {item.module for item in items}:
        vars(module).update({name: counted(name) for name in OURS if hasattr(module, name)})


@pytest.fixture
def num_parallel_threads():
    """SciPy's conftest.py has this too, but needs more packages."""
    return 1


@pytest.fixture(autouse=True)
def without_needless_warnings(request, monkeypatch):
    warns, needless = pytest.warns, NEVER_WARNED.get(request.path.name)

    def unless_needless(category, match=""):
        is_needless = needless and match.startswith(needless)
        return contextlib.nullcontext() if is_needless else warns(category, match=match)

    monkeypatch.setattr(pytest, "warns", unless_needless)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"solvers called: {sorted(calls)}")
