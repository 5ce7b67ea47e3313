"""Chooses the matrix or the vector that is meant, among the named arrays of a file."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import scipy.sparse

from .._csr.given_order import GivenOrder
from .._sell.options import Options

SUFFIX = r"(\.(mtx|mm|rb|txt|csv|tsv|dat|bin|npy|npz|mat|gz|bz2|xz))"
# This matches b, Problem.b, rhs.txt and bcsstk_b.mtx. A capital B is usually a matrix, and a
# variable like u_b has b for a subscript.
RIGHT_SIDE_NAME = re.compile(rf"((^|[./:])b|[-_]b{SUFFIX}|(^|[-_./:])(?i:rhs1?)){SUFFIX}*$")
SOLUTION_NAME = re.compile(rf"(?i)(^|[-_./:])(x0?|u|sol|solution){SUFFIX}*$")
MOST_NAMES_SHOWN = 12


class Unread(NamedTuple):
    """An array of which only the header has been read, since it may not be the one wanted."""

    shape: tuple[int, ...]
    is_sparse: bool
    read: Callable[[], Any]


class Variable(NamedTuple):
    array: Any  # It is sparse, dense or `Unread`, or None for something that holds no numbers.
    options: Options = Options()
    # The file does not mark a symmetric matrix, of which it might hold one of these triangles.
    unmarked_triangles: tuple[str, ...] = ()
    read_order: Callable[[int], GivenOrder] | None = None  # It takes the number of entries.


# A part of a variable has a name like s.A or c{1}. The only array of a format without names has "".
Variables: TypeAlias = dict[str, Variable]


@dataclass(frozen=True)
class Request:
    """What a caller wants from a file: a vector if `length` is given, and otherwise a matrix."""

    name: str | None = None
    length: int | None = None
    petsc_dtype: str | None = field(default=None, compare=False)
    is_dense: bool = False  # whether a table of text has the matrix's rows, whatever its shape

    def fits(self, array: Any) -> bool:
        """Return whether `array` is a vector of the right length, or has rows and columns."""
        if array is None:
            return False
        if self.length is None:
            return len(array.shape) == 2 and min(array.shape) > 1
        return array.shape in ((self.length,), (self.length, 1), (1, self.length))


def named(arrays: dict[str, Any]) -> Variables:
    return {name: Variable(array) for name, array in arrays.items()}


def choose(variables: Variables, request: Request) -> Variable:
    """Return the variable that is meant, or raise if that is open to doubt."""
    arrays = {name: each.array for name, each in variables.items() if each.array is not None}
    if request.name is not None:
        if request.name in arrays:
            return variables[request.name]
        held = f"it holds {listed(variables)}" if any(variables) else "its array has no name"
        raise ValueError(f"it has no array named {request.name!r}; {held}")
    if list(arrays) == [""]:
        return variables[""]

    if request.length is None:
        kind, names = "matrices", _matrices(arrays)
    else:
        kind, names = "vectors", _vectors(arrays, request)
    if not names:
        wanted = "matrix" if request.length is None else f"vector of {request.length} numbers"
        shapes = (f"{name} {arrays[name].shape}" if name in arrays else name for name in variables)
        raise ValueError(f"it has no {wanted}; it holds {listed(shapes)}")
    if len(names) > 1:
        raise several(kind, names)
    return variables[names[0]]


def several(kind: str, names: list[str]) -> ValueError:
    return ValueError(
        f"it has several {kind}: {listed(names)}; choose one by adding its name to the file's, "
        f"as in {'FILE:' + names[0]!r}"
    )


def listed(names: Iterable[str]) -> str:
    """Return the first few names, in a form that is fit for a message."""
    names = [name if name.isprintable() else repr(name) for name in names] or ["nothing"]
    return ", ".join(names[:MOST_NAMES_SHOWN] + ["..."] * (len(names) > MOST_NAMES_SHOWN))


def _matrices(arrays: dict[str, Any]) -> list[str]:
    """Prefer a matrix to a vector, then a variable to a part of one, then sparse to dense."""
    if suitesparse := list(filter(_is_suitesparse_matrix, arrays)):
        return suitesparse
    sparse = [name for name, array in arrays.items() if _is_sparse(array)]
    if any(map(str.isidentifier, sparse)):  # Even with one row, it comes before a dense part.
        arrays = {name: arrays[name] for name in arrays if name.isidentifier() or name in sparse}
    ranks = {
        name: (sum(length > 1 for length in array.shape), *_preference(name, array))
        for name, array in arrays.items()
        if len(array.shape) == 2
    }
    return _best(ranks)


def _vectors(arrays: dict[str, Any], request: Request) -> list[str]:
    """Prefer the usual names of a right-hand side, unless a file of vectors leaves no doubt."""
    fitting = [name for name, array in arrays.items() if request.fits(array)]
    matrices = [name for name, array in arrays.items() if _may_be_solved_with(name, array)]
    preferred = _best({name: _preference(name, arrays[name]) for name in fitting})
    variables = [name for name in fitting if name.isidentifier() and not SOLUTION_NAME.search(name)]
    if not matrices:
        fitting = preferred
    # The only variable that fits is meant, even if some struct holds a matrix.
    is_system = any(name.isidentifier() or _is_suitesparse_matrix(name) for name in matrices)
    if len(preferred) == 1 and not is_system and (not matrices or preferred[0] in variables):
        return preferred
    # A b of the wrong shape is an error, and no reason to take another vector.
    usual = [name for name in arrays if RIGHT_SIDE_NAME.search(name)]
    if usual := [name for name in usual if math.prod(arrays[name].shape) > 1]:
        # A field such as options.b may be anything, so it does not overrule a variable.
        are_fields = all(name.endswith(".b") and name != "Problem.b" for name in usual)
        return variables + usual if are_fields else usual
    if len(fitting) == 1 and SOLUTION_NAME.search(fitting[0]):
        raise ValueError(
            f"its only vector seems to be the solution; to take it, write {'FILE:' + fitting[0]!r}"
        )
    return fitting


def _is_suitesparse_matrix(name: str) -> bool:
    return name.rpartition(":")[2] == "Problem.A"


def _may_be_solved_with(name: str, array: Any) -> bool:
    """Return whether this is a matrix, and no mere table in a struct, such as a mesh's nodes."""
    return Request().fits(array) and (any(_preference(name, array)) or len(set(array.shape)) == 1)


def _preference(name: str, array: Any) -> tuple[bool, bool]:
    return name.isidentifier(), _is_sparse(array)


def _is_sparse(array: Any) -> bool:
    return array.is_sparse if isinstance(array, Unread) else scipy.sparse.issparse(array)


def _best(ranks: dict[str, Any]) -> list[str]:
    highest = max(ranks.values(), default=None)
    return [name for name, rank in ranks.items() if rank == highest]
