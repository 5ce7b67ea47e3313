"""Runs `spectra_on_ranks.py` under mpiexec."""

from test_mpi import mpiexec


def test_spectra_on_ranks(real_backend):
    options = ["-xq", "-p", "no:cacheprovider", "-k", f"{real_backend}_ranks"]
    output = mpiexec(2, "-m", "pytest", *options, "tests/mpi/spectra_on_ranks.py")
    assert output.count(" passed") == 2, output
