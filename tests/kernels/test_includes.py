"""The folders of the kernel files are layers."""

import re
from pathlib import Path

import pytest

from sellgpu import _kernels

KERNELS = Path(_kernels.__file__).parent
FOLDERS_BELOW = {
    "core": [],
    "csr": ["core"],
    "sell": ["core", "csr"],
    "product": ["core", "csr", "sell"],
    "steps": ["core"],
    "solvers": ["core", "csr", "steps"],
    "precondition": ["core", "csr", "sell"],
    "multigrid": ["core", "csr", "sell", "precondition"],
    "spectra": ["core"],
    "assembly": ["core"],
}


def test_every_kernel_file_is_in_a_layer():
    folders = {path.parent.relative_to(KERNELS).as_posix() for path in KERNELS.rglob("*.cuh")}
    assert folders == set(FOLDERS_BELOW)


@pytest.mark.parametrize("folder", FOLDERS_BELOW)
def test_files_include_only_from_their_own_folder_or_a_lower_one(folder):
    for path in (KERNELS / folder).glob("*.cuh"):
        for included in re.findall(r'#\s*include\s*["<](.+)[">]', path.read_text("utf-8")):
            assert Path(included).parent.as_posix() in (folder, *FOLDERS_BELOW[folder]), path
