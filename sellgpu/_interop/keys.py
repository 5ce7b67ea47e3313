"""Integer keys that stand for operators in traced graphs, which cannot hold Python objects."""

from __future__ import annotations

import itertools
import os
import weakref
from typing import Any

# A graph that may be saved has this added to its keys, so that no other process knows them.
THIS_PROCESS = (int.from_bytes(os.urandom(3)) + 1) << 38

_next_key = itertools.count(2)  # Compilers specialise a graph on 0 and 1.
_owners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def new_key(owner: object) -> int:
    """Returns a key that is never used again. It does not keep `owner` alive."""
    _owners[key := next(_next_key)] = owner
    return key


def owner_of(key: int) -> Any:
    owner = _owners.get(key - THIS_PROCESS if key > THIS_PROCESS else key)
    if owner is None:
        raise RuntimeError(
            "the sellgpu operator that this graph was traced with does not exist: a graph holds no "
            "matrix, so keep the operator in a variable, and trace again in each process"
        )
    return owner
