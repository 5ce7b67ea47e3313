"""Runs `multigrid_on_ranks.py` under mpiexec."""

import simt
from test_mpi import mpiexec


def test_multigrid_on_ranks(real_backend):
    if real_backend == "cpu":
        simt.module()  # The ranks use it, and must not spend their time on its build.
    options = ["-xq", "-p", "no:cacheprovider", "-k", f"{real_backend}_ranks"]
    output = mpiexec(3, "-m", "pytest", *options, "tests/mpi/multigrid_on_ranks.py")
    assert output.count(" passed") == 3, output
