"""Builds the extension modules with CMake. Everything else is in pyproject.toml."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CMakeBuild(build_ext):
    def run(self) -> None:
        source = Path(__file__).resolve().parent
        package = source / "sellgpu" if self.inplace else Path(self.build_lib, "sellgpu").resolve()
        # A module left by an earlier build must not outlive SELLGPU_CUDA=off.
        (package / self.get_ext_filename("_cuda")).unlink(missing_ok=True)
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_INSTALL_PREFIX": package,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
            "SELLGPU_CUDA": os.environ.get("SELLGPU_CUDA", "auto").lower(),
            "SELLGPU_WERROR": os.environ.get("SELLGPU_WERROR", "off"),
        }
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(os.cpu_count() or 1)
        with tempfile.TemporaryDirectory() as build:
            definitions = [f"-D{name}={value}" for name, value in settings.items()]
            subprocess.run(["cmake", "-S", source, "-B", build, *definitions], check=True)
            subprocess.run(["cmake", "--build", build, "--parallel", jobs], check=True)
            subprocess.run(["cmake", "--install", build, "--strip"], check=True)


setup(ext_modules=[Extension("sellgpu._cpu", sources=[])], cmdclass={"build_ext": CMakeBuild})
