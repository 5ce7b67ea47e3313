"""What Python writes into memory must be what the kernels read. A C++ compiler is the judge."""

import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
from simt.building import HERE, KERNELS

from sellgpu._steps import sweep
from sellgpu.linalg import _bicgstab, _cg, _gmres, _lsmr, _lsqr, _minres, _state, _sweeps
from sellgpu.vector._call import TERM

WIDE_TYPES = {"double": np.dtype(np.float64), "complex128": np.dtype(np.complex128)}
PREAMBLE = """
#include <type_traits>
#include "simt.hpp"
#include "steps/vector_steps.cuh"
{solvers}
using namespace sell;
template <class T>
constexpr char kind = std::is_same_v<T, bool> ? 'b' : std::is_same_v<T, double> ? 'f'
                    : std::is_same_v<T, complex128> ? 'c' : 'i';
"""


def claims_about(struct, dtype):
    yield f"sizeof({struct}) == {dtype.itemsize}"
    for name, (field, offset) in dtype.fields.items():
        yield f"offsetof({struct}, {name}) == {offset}"
        yield f"sizeof({struct}::{name}) == {field.itemsize}"
        yield f"kind<decltype({struct}::{name})> == '{field.base.kind}'"


def claims():
    for solver in (_bicgstab, _cg, _gmres, _lsmr, _lsqr, _minres):
        for name, wide in WIDE_TYPES.items():
            struct = solver.STATE.name.replace("<W>", f"<{name}>")
            yield from claims_about(struct, _state.layout(solver.STATE, wide))
    yield from claims_about("Job", sweep.JOB)
    yield from claims_about("LinearCombination<float>::Term", TERM)
    for member in (*_state.Status, *sweep.Stage):
        yield f"k{member.name.title().replace('_', '')} == {member.value}"
    yield f"kHistory == {_state.HISTORY}"
    yield f"kGroup == {_gmres.GROUP}"
    yield f"kMostColumns == {sweep.MOST_COLUMNS} && kColumnThreads == {sweep.COLUMN_THREADS}"
    yield f"kMostVectors == {sweep.MOST_VECTORS}"
    yield f"SquaresByClass<float>::kScale == 0x1p{_sweeps.CLASS_EXPONENT}"


def test_python_and_cpp_agree():
    headers = sorted(Path(KERNELS, "solvers").glob("*.cuh"))
    source = PREAMBLE.format(solvers="\n".join(f'#include "{path}"' for path in headers))
    source += "".join(f'static_assert({claim}, "{claim}");\n' for claim in claims())
    compiler = [
        *shlex.split(os.environ.get("CXX", "c++")),
        "-std=c++17",
        "-fsyntax-only",
        "-Wno-invalid-offsetof",
    ]
    command = [*compiler, f"-I{HERE}", f"-I{KERNELS}", "-xc++", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
