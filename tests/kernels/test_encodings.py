"""An encoding is described in `encodings.cuh`, and code that has not learnt it does not compile."""

import os
import re
import shutil
import subprocess

import pytest
import runtime_compiler
from simt.building import HERE, KERNELS, ROOT

from sellgpu._sell.slice_layout import Encoding

CXX = [os.environ.get("CXX", "c++"), "-std=c++17"]
LIST = "#define SELL_FOR_EACH_ENCODING(DO)"
DEVICE_CODE = """
#include "product/block_product.cuh"
#include "product/product.cuh"
#include "sell/encode.cuh"
#include "sell/fill.cuh"
using namespace sell;
"""
INSTANTIATIONS = [
    "product<float, float, 2>",
    "block_product<float, float, 2, 1>",
    "entries_to_sell<float>",
    "entries_to_csr<float>",
]
CPU_CODE = """
#include "cpu/host.hpp"
#include "cpu/lane_sums.hpp"
#include "cpu/row_sums.hpp"
using namespace sell::cpu;
void sum(Piece<float> piece, RowSums<float> rows) {
  LaneSums<float>::of(piece, rows.x);
  rows.sum(piece);
}
"""
NEW_INDICES, NEW_VALUES = "New, ValuePerSlot", "Diagonals, New"
DEVICE_FILES = dict.fromkeys(
    [NEW_INDICES, NEW_VALUES], frozenset({"encode.cuh", "fill.cuh", "readers.cuh"})
)
CPU_FILES = {NEW_INDICES: {"lane_sums.hpp", "row_sums.hpp"}, NEW_VALUES: {"slab_values.hpp"}}


# Each of these returns a compiler's errors. Warnings are off, so that none of them can help.


def run(command, source, kernels):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    (kernels.parent / "use.cu").write_text(source)
    result = subprocess.run(
        [*command, "-w", f"-I{kernels}", f"-I{ROOT / 'csrc'}", "use.cu"],
        cwd=kernels.parent,
        capture_output=True,
        text=True,
        env={**os.environ, "LC_ALL": "C"},
    )
    assert result.returncode
    return result.stderr


def instantiated():
    uses = (f"auto use{i} = &{name};\n" for i, name in enumerate(INSTANTIATIONS))
    return DEVICE_CODE + "".join(uses)


def for_cpu(kernels):
    return run([*CXX, "-fsyntax-only", "-xc++"], CPU_CODE, kernels)


def for_simt(kernels):
    shim = f"-include{HERE / 'simt.hpp'}"
    return run([*CXX, "-fsyntax-only", "-xc++", shim], instantiated(), kernels)


def with_nvcc(kernels):
    return run(["nvcc", "-std=c++17", "-ptx"], instantiated(), kernels)


def with_nvrtc(kernels):
    with pytest.raises(runtime_compiler.CompileError) as caught:
        runtime_compiler.compile_to_ptx(DEVICE_CODE, INSTANTIATIONS, 90, "-w", f"-I{kernels}")
    return str(caught.value)


@pytest.mark.parametrize(
    ("errors_of", "files"),
    [
        (for_cpu, CPU_FILES),
        (for_simt, DEVICE_FILES),
        (with_nvcc, DEVICE_FILES),
        (with_nvrtc, DEVICE_FILES),
    ],
    ids=["cpu", "simt", "nvcc", "nvrtc"],
)
@pytest.mark.parametrize("kinds", [NEW_INDICES, NEW_VALUES])
def test_a_new_kind_is_an_error_in_every_file_that_must_learn_it(tmp_path, errors_of, files, kinds):
    kernels = shutil.copytree(KERNELS, tmp_path / "kernels")
    header = kernels / "sell" / "encodings.cuh"
    added = f"struct New {{}};\n{LIST} DO(kNew, {kinds})"
    header.write_text(header.read_text("utf-8").replace(LIST, added), "utf-8")
    errors = errors_of(kernels)
    assert files[kinds] <= set(re.findall(r"(\w+\.\w+)[:(][\d:)]+ error", errors)), errors
    assert "New" in errors


def test_python_has_the_encodings_of_the_kernels(tmp_path):
    (tmp_path / "list.cpp").write_text("""
#include <cstdio>
#include "cpu/host.hpp"
#include "sell/encodings.cuh"
using namespace sell;
#define PRINT(name, ...) printf(#name " %d\\n", int(Encoding::name));
int main() { SELL_FOR_EACH_ENCODING(PRINT) }
""")
    includes = [f"-I{KERNELS}", f"-I{ROOT / 'csrc'}"]
    subprocess.run([*CXX, *includes, "list.cpp", "-o", "list"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "list", text=True).splitlines() == [
        f"k{each.name.title().replace('_', '')} {each.value}" for each in Encoding
    ]
