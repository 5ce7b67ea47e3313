"""Times the direct solver beside its peer, and compares the estimate of its factors with them.

    python direct.py [NAME ...] [--unknowns N] [--backend NAME]

A name is a function of systems.py, `grid2d`, `grid3d` or an .npz file. Times are milliseconds for
the set-up and one solve: the least of some rounds, in a warm process. Ours starts from a converted
matrix, and includes the estimate. The peer is cuDSS through nvmath-python if ours is, and otherwise
SciPy's `splu`, both by default and with the symmetric ordering where ours uses that.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
import suite
import systems
from scipy.sparse.linalg import splu

from sellgpu import SELLMatrix
from sellgpu._matrix import stored_of
from sellgpu.linalg._preconditioners.direct import cudss, direct, direct_costs
from sellgpu.linalg._preconditioners.direct.fill import estimate_fill


def load(name: str, unknowns: float) -> sp.csr_array:
    if name.endswith(".npz"):
        a = sp.csr_array(sp.load_npz(name))
        if a.diagonal().any():
            return a
        links = abs(a) + abs(a.T)  # A graph stands for its Laplacian.
        return sp.csr_array(sp.diags_array(links.sum(axis=1) + 1e-3) - links)
    if name.startswith("grid"):
        return suite.grid(suite.side_for(unknowns, dim := int(name[4])), dim, box=False)
    return getattr(systems, name)(unknowns, np.random.default_rng(0)).a


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return (time.perf_counter() - start) * 1e3, result


def one_round(a: sp.csr_array, backend_name: str) -> dict[str, float]:
    backend = stored_of(A := SELLMatrix(a, backend=backend_name)).backend
    b = backend.asarray(host_b := a @ np.random.default_rng(0).random(a.shape[0]))
    estimate, costs = timed(lambda: direct_costs(A))
    set_up, M = timed(lambda: direct(A))
    solve, x = timed(lambda: backend.to_host(M @ b))
    found = {"estimate": estimate, "ours": estimate + set_up + solve}
    factors, csc = M._set_ups.current(M._orientation).factors, a.tocsc()
    if cudss.is_usable_on(backend):
        import cudss as peer

        found["cuDSS"] = 1e3 * peer.solve(a, host_b)[1]
    else:
        found["splu"] = timed(lambda: splu(csc).solve(host_b))[0]
        if factors._analysis.is_strong:
            best = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
            found["symmetric"] = timed(lambda: splu(csc, "MMD_AT_PLUS_A", **best).solve(host_b))[0]
    return found | {
        "refresh": timed(M.refresh)[0],
        "entries: estimated / true": estimate_fill(A).entries / factors.entries,
        "set-up: model": 1e3 * costs.set_up * costs.product_seconds,
        "residual": np.linalg.norm(host_b - a @ x) / np.linalg.norm(host_b),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=["helmholtz", "oseen"], metavar="NAME")
    parser.add_argument("--unknowns", type=float, default=1e6)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    for name in args.names:
        a = load(name, args.unknowns)
        rounds = [one_round(a, args.backend) for _ in range(args.rounds)]
        figures = (f"{key} {min(found[key] for found in rounds):.3g}" for key in rounds[0])
        print(f"{Path(name).stem}, {a.shape[0]} unknowns:", "; ".join(figures), flush=True)


if __name__ == "__main__":
    main()
