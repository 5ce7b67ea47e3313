"""Compiles the shim. Its parts are built side by side, and kept until their own sources change."""

import fcntl
import hashlib
import importlib.util
import os
import re
import shlex
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import pybind11
import pytest

import sellgpu
from sellgpu._sell.launch_plan import BLOCKYS

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
KERNELS = Path(sellgpu.__file__).parent / "_kernels"
FOLDERS = [HERE, ROOT / "csrc", KERNELS]
LISTS = ROOT / "csrc" / "lists"
BUILT = ROOT / "build" / "simt"
COMPILER = [
    *shlex.split(os.environ.get("CXX", "c++")),
    *["-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"],
    *shlex.split(os.environ.get("SELLGPU_SIMT_FLAGS", "")),
]
# Each is a source and its flags, as in CMakeLists.txt.
PARTS = [
    *([f"cuda/{name}.cu"] for name in ("strips", "kernels")),
    *(["cuda/list.cu", f'-DSELL_LIST="lists/{path.name}"'] for path in sorted(LISTS.glob("*.hpp"))),
    *(["cuda/products.cu", f"-DSELL_BLOCKY={blocky}"] for blocky in BLOCKYS),
    ["module.cpp", f"-isystem{pybind11.get_include()}", f"-isystem{sysconfig.get_path('include')}"],
]


@cache
def module():
    BUILT.mkdir(parents=True, exist_ok=True)
    with (BUILT / "lock").open("w") as lock, ThreadPoolExecutor(os.cpu_count()) as pool:
        fcntl.flock(lock, fcntl.LOCK_EX)
        objects = list(pool.map(lambda part: compile_part(*part), PARTS))
        built = make(sysconfig.get_config_var("EXT_SUFFIX"), objects, ["-shared", *objects])
    spec = importlib.util.spec_from_file_location("_simt", built)
    shim = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(shim)
    return shim


def compile_part(name, *flags):
    texts = {}
    for source in ("simt.hpp", name, *re.findall(r'SELL_LIST="(.+?)"', " ".join(flags))):
        read_with_includes(source, texts)
    arguments = ["-c", "-xc++", "-include", "simt.hpp", *(f"-I{folder}" for folder in FOLDERS)]
    return make(".o", (texts, flags, pybind11.__version__), [*arguments, *flags, locate(name)])


def locate(name):
    return next(folder / name for folder in FOLDERS if (folder / name).exists())


def read_with_includes(name, texts):
    if name not in texts:
        texts[name] = locate(name).read_text("utf-8")
        for included in re.findall(r'^#include "(.+)"', texts[name], re.MULTILINE):
            read_with_includes(included, texts)


def make(suffix, inputs, arguments):
    """Runs the compiler, unless it has been run on these very inputs."""
    target = BUILT / (hashlib.sha256(repr((COMPILER, inputs)).encode()).hexdigest()[:16] + suffix)
    if not target.exists():
        partial = target.with_suffix(".part")
        if subprocess.run([*COMPILER, *arguments, "-o", partial]).returncode:
            pytest.exit("the SIMT shim does not compile")  # or every test would try again
        partial.rename(target)
    return target
