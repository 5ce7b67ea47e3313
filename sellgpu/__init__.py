"""Sparse matrix-vector products on the GPU, as a drop-in SciPy `LinearOperator`."""

import sys

try:
    from . import _cpu  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"sellgpu in {__path__[0]} has no working compiled module. In a source checkout, run "
        "`pip install -e .`, or start Python in another folder."
    ) from error

from . import jax as jax  # `import *` must not hide JAX or PyTorch, so __all__ leaves them out.
from . import linalg, vector
from . import torch as torch
from ._assembly.assembler import Assembler
from ._assembly.elements import element_matrices
from ._assembly.stacking import block_array, hstack, vstack
from ._config import backends, show_config
from ._io import load, save
from ._matrix import SELLMatrix
from ._version import __version__

# Users' pickles name these modules.
sys.modules["sellgpu._stored"] = sys.modules["sellgpu._sell.stats"]
sys.modules["sellgpu._elements"] = sys.modules[element_matrices.__module__]
del sys

__all__ = [
    "Assembler",
    "SELLMatrix",
    "__version__",
    "backends",
    "block_array",
    "element_matrices",
    "hstack",
    "linalg",
    "load",
    "save",
    "show_config",
    "vector",
    "vstack",
]
