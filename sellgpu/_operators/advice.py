"""What to use in place of the attributes of SciPy's sparse arrays that our operators lack."""

from __future__ import annotations

import scipy.sparse

# Each of these must stay missing. Other libraries take some, such as `astype`, `data` or `format`,
# for a sign that they have an array.
ADVICE = {
    name: advice
    for names, advice in {
        "astype asfptype": "use sellgpu.SELLMatrix(A, dtype=...)",
        "data": "read A.tocsr().data, and write with A.set_values",
        "getH": "use A.H",
        "mT": "use A.T",
        "get_shape": "use A.shape",
        "getrow": "use A[[i], :]",
        "getcol": "use A[:, [j]]",
        "todense": "use A.toarray()",
        "getnnz nnz size": "a SELLMatrix has nnz, and sellgpu.SELLMatrix(A) makes one",
        "count_nonzero": "use sellgpu.linalg.norm(A, 0, axis), or A.tocsr().count_nonzero()",
        "setdiag": "add a sparse diagonal matrix to A, or use A.set_values",
        "eliminate_zeros resize": "call it before the conversion",
        "check_format has_canonical_format has_sorted_indices prune sort_indices sorted_indices "
        "sum_duplicates": "the conversion checks and sorts the entries, and sums duplicates",
    }.items()
    for name in names.split()
}
OF_SPARSE_ARRAYS = {*dir(scipy.sparse.csr_array((1, 1))), *dir(scipy.sparse.coo_array((1, 1)))}


def missing_attribute(owner: object, name: str) -> AttributeError:
    """Returns Python's usual error, with advice if a sparse array has that attribute."""
    message = f"{type(owner).__name__!r} object has no attribute {name!r}"
    if name in ADVICE:
        return AttributeError(f"{message}; {ADVICE[name]}")
    if name in OF_SPARSE_ARRAYS and not name.startswith("_"):
        return AttributeError(f"{message}; use A.tocsr().{name}, which is on the host")
    return AttributeError(message, name=name, obj=owner)
