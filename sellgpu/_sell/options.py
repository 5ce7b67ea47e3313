"""The keyword options of `SELLMatrix`, and their checks."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from .._backends import check_backend_name
from .._base.checks import at_least, bad_value, check_value_type, flag, listed, one_of
from .._base.types import VALUE_TYPES, DType
from .launch_plan import BLOCKYS
from .plan import SLICE_HEIGHTS


@dataclass(frozen=True)
class Options:
    """What the user asked for, as plain Python values; None leaves the choice to sellgpu."""

    backend: str | None = None
    blocky: int | None = None
    chunks_per_block: int | None = None
    slice_height: int | None = None
    sigma: int | None = None
    compress: bool | None = None
    storage_dtype: str | None = None
    device: int | None = None
    threads: int | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    def placement(self) -> Options:
        """Keeps only those that say where a matrix runs."""
        return Options(backend=self.backend, device=self.device, threads=self.threads)

    def over(self, inherited: Options, dtype: DType | None) -> Options:
        """Fills the gaps from another matrix's options, as far as those suit a new `dtype`."""
        stored = inherited.storage_dtype
        if stored is not None and dtype is not None and not np.can_cast(stored, dtype):
            inherited = replace(inherited, storage_dtype=None)
        return replace(inherited, **self.given())


def parse_options(given: Mapping[str, object]) -> Options:
    for name in given:
        if name not in _CHECKS:
            (nearest,) = difflib.get_close_matches(name.lower(), ["dtype", *_CHECKS], n=1, cutoff=0)
            raise TypeError(f"unknown option {name!r}; did you mean {nearest!r}?")
    return Options(**{k: _CHECKS[k](k, value) for k, value in given.items() if value is not None})


def storage_type(dtype: DType, asked: str | None) -> DType:
    """Returns the stored values' type. For a complex matrix, a real type names a precision."""
    if asked is None:
        return dtype
    stored = np.result_type(asked, np.complex64) if dtype.kind == "c" else np.dtype(asked)
    if not np.can_cast(stored, dtype):
        good = [t.name for t in VALUE_TYPES if t.kind == dtype.kind and np.can_cast(t, dtype)]
        raise bad_value("storage_dtype", asked, f"{listed(good)} for a {dtype} matrix")
    return stored


_CHECKS: dict[str, Callable[[str, object], Any]] = {
    "backend": check_backend_name,
    "blocky": one_of(BLOCKYS),
    "chunks_per_block": at_least(1),
    "slice_height": one_of(SLICE_HEIGHTS),
    "sigma": at_least(1),
    "compress": flag,
    "storage_dtype": lambda name, value: check_value_type(name, value).name,
    "device": at_least(0),
    "threads": at_least(1),
}
