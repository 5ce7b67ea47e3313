"""What to use in place of the names of `scipy.sparse.linalg` that we lack."""

from __future__ import annotations

import dis
import inspect
from typing import NoReturn

import scipy.sparse.linalg

ADVICE = {
    name: advice
    for names, advice in {
        "bicg cgs qmr tfqmr": "use bicgstab, or krylov(A, b, method='auto')",
        "gcrotmk lgmres": "use gmres, or krylov(A, b, method='auto')",
        "splu SuperLU": "use factorized(A), which returns a function that solves",
        "spilu": "use ilu(A), which returns the operator to give as M",
        "inv": "use factorized(A) to apply the inverse",
        "spsolve_triangular": "use spsolve, or SciPy's on A.tocsr()",
        "expm": "use expm_multiply to apply the exponential",
        "matrix_power": "use A ** n",
        "onenormest": "use norm(A, 1), which is exact",
        "funm_multiply_krylov": "SciPy's takes a SELLMatrix",
        "use_solver": "give spsolve the options of Solver, such as M='direct'",
        "is_sptriangular spbandwidth": "use SciPy's on A.tocsr()",
    }.items()
    for name in names.split()
}


def refuse_name(name: str) -> NoReturn:
    """The module's `__getattr__`. It raises Python's usual error, with advice for SciPy's names."""
    message = f"module 'sellgpu.linalg' has no attribute {name!r}"
    if name not in ADVICE and name not in scipy.sparse.linalg.__all__:
        raise AttributeError(message)
    advice = ADVICE.get(name, "import it from scipy.sparse.linalg")
    # `from ... import` would replace an AttributeError by a message of its own.
    caller = (frame := inspect.currentframe()) and frame.f_back
    if caller and dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM":
        raise ImportError(f"cannot import name {name!r} from 'sellgpu.linalg'; {advice}")
    raise AttributeError(f"{message}; {advice}")
