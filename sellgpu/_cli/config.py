"""`sellgpu config` says what works here, and how to get the rest."""

from __future__ import annotations

import argparse
import platform
from importlib import metadata

import numpy as np
import scipy

from .._backends import Backend
from .._config import show_config, survey
from .._version import __version__
from .report import Report, Status

OPTIONAL = {
    "h5py": "MATLAB 7.3 files",
    "matplotlib": "--plot",
    "mpi4py": "sellgpu.mpi",
}


def declare(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace, report: Report) -> Status:
    if report.as_json:
        backends = {
            name: {"works": True, "hardware": found.describe()}
            if isinstance(found, Backend)
            else {"works": False, "reason": str(found)}
            for name, found in survey().items()
        }
        versions = {
            "sellgpu": __version__,
            "python": platform.python_version(),
            "numpy": np.__version__,
            "scipy": scipy.__version__,
        }
        report.add(versions=versions, backends=backends)
    else:
        show_config()
        print()

    installed = {package: _version(package) for package in OPTIONAL}
    for package, purpose in OPTIONAL.items():
        if version := installed[package]:
            report.line(package, f"{version}, for {purpose}")
        else:
            report.line(package, f"missing; for {purpose}, run `pip install {package}`")
    report.add(optional=installed)
    return Status.SUCCESS


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
