"""`sellgpu config` says what works here, and how to get the rest."""

from __future__ import annotations

import argparse
import os
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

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
MPI_START_SECONDS = 20
OF_LAUNCHERS = re.compile(r"PMI_|PMIX_(?!MCA_)|OMPI_COMM_WORLD_|SLURM_")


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
    if installed["mpi4py"]:
        report.line("halos", halos := _way_of_halos())
        report.add(halos=halos)
    return Status.SUCCESS


def _way_of_halos() -> str:
    """Asks in another process: MPI answers only once started, and aborts if it cannot start."""
    script = Path(__file__).parents[1] / "mpi" / "_device_buffers.py"
    command = [sys.executable, "-P", str(script)]
    # With a launcher's variables, that process would try to join the job in place of this one.
    alone = {name: value for name, value in os.environ.items() if not OF_LAUNCHERS.match(name)}
    try:
        done = subprocess.run(
            command, env=alone, capture_output=True, text=True, timeout=MPI_START_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"unknown: MPI has not started after {MPI_START_SECONDS} s"
    if done.returncode or not done.stdout:
        return "unknown: MPI does not start; `python -c 'from mpi4py import MPI'` shows why"
    return done.stdout.splitlines()[-1]


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
