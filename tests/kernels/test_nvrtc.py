"""The `cupy` back end's compilations, which NVRTC can do with no GPU."""

import re

import runtime_compiler
import simt

from sellgpu import _kernels
from sellgpu._kernels.modules import MODULES, members

# CUDA's pow for doubles tests the range of an exponent by reading its high word as a float.
POWER = re.compile(r"(?ms)^\.func [^\n]*__internal_accurate_pow\(.*?^\}")


def compile_to_ptx(names, architecture):
    return runtime_compiler.compile_to_ptx(_kernels.source(names[0]), names, architecture)


def sample_of(names):
    """A product takes seconds to compile, so it gets each pair of types and each shape once."""
    if "product<" not in names[0]:
        return names
    by_types = {}
    for name in names:
        by_types.setdefault(tuple(name.split(",")[:2]), []).append(name)
    return [shapes[i % len(shapes)] for i, shapes in enumerate(by_types.values())]


def test_every_kernel_compiles_for_every_type_and_keeps_subnormals():
    by_source = {}
    for name in simt.module().kernels:
        by_source.setdefault(_kernels.source(name), []).append(name)
    for names in map(sample_of, by_source.values()):
        ptx = compile_to_ptx(names, 90)
        assert ptx.count(".entry") == len(names)
        assert not re.search(r"\.ftz\S*\.f32", POWER.sub("", ptx))


def test_the_files_of_a_module_compile_together():
    for module in MODULES:
        source = _kernels.source(*members(module, "float64"))
        runtime_compiler.compile_to_ptx(source, [], 90)


def test_the_oldest_gpu_gets_no_newer_instructions():
    light_without_tables = ["product<float64,float64,16,true,false>"]
    assert "griddepcontrol" in compile_to_ptx(light_without_tables, 90)
    assert "griddepcontrol" not in compile_to_ptx(light_without_tables, 75)


SUMS_OF_STEPS = {
    "CgAlpha": 1, "CgResidual": 1, "CgAdvance": 0, "BicgstabDirection": 0, "BicgstabUpdate": 2,
    "MinresUpdate": 1, "GmresProject": 8,
}  # fmt: skip


def test_solvers_update_single_precision_vectors_without_doubles():
    """A batch takes 2 instructions for each sum, and the loop of its slow path has up to 3."""
    source = _kernels.source("sweep<" + "<".join(SUMS_OF_STEPS) + "<")
    source += """template <class S> __global__ void batch(const S* step, Job job, Sums<S>* sums) {
        run_step<8>(*step, job, threadIdx.x, 32, *sums, [] {});
    }"""
    names = [f"batch<{step}<float32>>" for step in SUMS_OF_STEPS]
    kernels = runtime_compiler.compile_to_ptx(source, names, 75).split(".entry")[1:]
    for step, sums in SUMS_OF_STEPS.items():
        (ptx,) = (kernel for kernel in kernels if step in kernel.split("(")[0])
        doubles = re.findall(r"\b(?:cvt|add|sub|mul|fma|div|setp)\S*\.f64", ptx)
        assert 2 * sums <= len(doubles) <= 5 * sums, step
