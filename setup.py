"""Builds the extension modules with CMake. Everything else is in pyproject.toml."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# The lines of our own messages, and those with which Make or Ninja start on a file.
PROGRESS = re.compile(
    r"-- sellgpu: (.*)|(\[.*?\]) Building \w+ object CMakeFiles/(\S+)\.dir/(\S+)\.o"
)


def cmake(*arguments: object) -> None:
    """Runs it. pip hides the output of a build, so progress also goes straight to the terminal."""
    command = ["cmake", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace") as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            if (progress := PROGRESS.match(line)) and not sys.stdout.isatty():
                # The line may hold pip's spinner. A job with no terminal has only pip's own output.
                with contextlib.suppress(OSError), Path("/dev/tty").open("w") as terminal:
                    print("\r\033[K  sellgpu:", *filter(None, progress.groups()), file=terminal)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)


def kept_pybind11(build: Path) -> Path:
    """Returns the CMake folder of a copy of pybind11 that stays in place.

    pip installs it in a new folder for each build, which would make its headers look changed.
    """
    installed = Path(pybind11.__file__).parent
    kept = build / f"pybind11-{pybind11.__version__}"
    if not kept.exists():
        shutil.copytree(installed, kept.with_name("copying"), dirs_exist_ok=True).rename(kept)
    return kept / Path(pybind11.get_cmake_dir()).relative_to(installed)


class CMakeBuild(build_ext):
    def run(self) -> None:
        source = Path(__file__).resolve().parent
        package = source / "sellgpu" if self.inplace else Path(self.build_lib, "sellgpu").resolve()
        # A module left by an earlier build must not outlive SELLGPU_CUDA=off.
        (package / self.get_ext_filename("_cuda")).unlink(missing_ok=True)
        build = source / "build" / f"cmake-{sys.implementation.cache_tag}"
        # The objects are kept, but the compilers and their settings are found anew each time.
        (build / "CMakeCache.txt").unlink(missing_ok=True)
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_INSTALL_PREFIX": package,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": kept_pybind11(build),
            "SELLGPU_CUDA": os.environ.get("SELLGPU_CUDA", "auto").lower(),
            "SELLGPU_WERROR": os.environ.get("SELLGPU_WERROR", "off"),
        }
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(os.cpu_count() or 1)
        cmake("-S", source, "-B", build, *(f"-D{name}={value}" for name, value in settings.items()))
        cmake("--build", build, "--parallel", jobs)
        cmake("--install", build, "--strip")


setup(ext_modules=[Extension("sellgpu._cpu", sources=[])], cmdclass={"build_ext": CMakeBuild})
