"""Vector operations on arrays and tensors, after SUNDIALS' N_Vector. Each is one pass.

A vector argument may also be a stack ``(..., n)`` or a list of vectors, and a factor a sequence.
They broadcast against each other as in NumPy, and all go in one launch.

Every function takes two more keywords. `backend` is "cuda", "cupy" or "cpu"; by default the
work is done on the device that the vectors are on. `policy` is a `ThreadDirect`, `GridStride` or
`BlockReduce`, and sets the launch geometry.

Results are of the kind given. So a reduction of CuPy arrays or tensors is one of those, and stays
on the device until it is read. Sums are in double precision, and give the same bits every time.
"""

from .._steps.policies import BlockReduce, GridStride, ThreadDirect
from ._elementwise import (
    abs,
    add_const,
    compare,
    constraint_mask,
    divide,
    fill,
    inv_test,
    linear_sum,
    multiply,
    reciprocal,
    scale,
)
from ._fused import linear_combination, scale_add_multi, vdot_multi
from ._reductions import l1_norm, max_norm, min, min_quotient, vdot, wl2_norm, wrms_norm, wsqr_sum

__all__ = [
    "BlockReduce",
    "GridStride",
    "ThreadDirect",
    "abs",
    "add_const",
    "compare",
    "constraint_mask",
    "divide",
    "fill",
    "inv_test",
    "l1_norm",
    "linear_combination",
    "linear_sum",
    "max_norm",
    "min",
    "min_quotient",
    "multiply",
    "reciprocal",
    "scale",
    "scale_add_multi",
    "vdot",
    "vdot_multi",
    "wl2_norm",
    "wrms_norm",
    "wsqr_sum",
]

# Pickles name a class or a function by its module, which must not be a private one.
for _name in __all__:
    globals()[_name].__module__ = __name__
