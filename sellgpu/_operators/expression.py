"""Sums, products and multiples of operators, as a graph whose nodes may be shared.

Nothing here recurses, so an expression can have any depth.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from .interface import LinearMap
from .ranks import Collective
from .weights import Weight

T = TypeVar("T")

TRANSPOSED, CONJUGATED = 1, 2


class Node:
    """An immutable node of an expression, which is compared by identity."""

    # Its transposes and conjugates that are still in use, by their flags. They all share this.
    orientations: weakref.WeakValueDictionary[int, Node] | None = None
    flags = 0

    def __init__(self, dtype: Any, shape: tuple[int, int], *parts: Node) -> None:
        self.dtype, self.shape, self.parts = dtype, shape, parts
        collectives = [part.collective for part in parts if part.collective]
        self.collective: Collective | None = (
            reduce(Collective.joined, collectives) if collectives else None
        )


class Leaf(Node):
    """An operator that is not an expression, such as a matrix."""

    def __init__(self, operator: Any, linear_map: LinearMap) -> None:
        """`operator` is the public object, which has a transpose and can be pickled."""
        super().__init__(linear_map.dtype, linear_map.shape)
        self.operator, self.linear_map = operator, linear_map
        self.collective = linear_map.collective


class Scaled(Node):
    """`part * number`, or `part / number` if it `divides`."""

    def __init__(self, part: Node, number: Any, divides: bool = False) -> None:
        """`number` is kept as it was given, since its type decides the dtype."""
        with np.errstate(all="ignore"):
            dtype = np.result_type(part.dtype, 1 / number if divides else number)
        super().__init__(dtype, part.shape, part)
        self.number, self.divides = number, divides
        self.weight = Weight.of(number).reciprocal() if divides else Weight.of(number)


class Sum(Node):
    """`first + second`."""

    def __init__(self, first: Node, second: Node) -> None:
        if first.shape != second.shape:
            raise ValueError(f"cannot add operators of shapes {first.shape} and {second.shape}")
        super().__init__(np.result_type(first.dtype, second.dtype), first.shape, first, second)


class Composed(Node):
    """`outer @ inner`."""

    def __init__(self, outer: Node, inner: Node) -> None:
        if outer.shape[1] != inner.shape[0]:
            raise ValueError(f"cannot multiply operators of shapes {outer.shape} and {inner.shape}")
        shape = (outer.shape[0], inner.shape[1])
        super().__init__(np.result_type(outer.dtype, inner.dtype), shape, outer, inner)


def parts_first(root: T, parts_of: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """Yields everything that `root` leads to in post-order: once each, and after its parts."""
    seen, path = {id(root)}, [(root, iter(parts_of(root)))]
    while path:
        for part in path[-1][1]:
            if id(part) not in seen:
                seen.add(id(part))
                path.append((part, iter(parts_of(part))))
                break
        else:
            yield path.pop()[0]


def rebuild(root: Node, build: Callable[..., T]) -> list[T]:
    """The results of `build(node, *results for its parts)` for all nodes. The root's is last."""
    results: dict[Node, T] = {}
    for node in parts_first(root, lambda node: node.parts):
        results[node] = build(node, *(results[part] for part in node.parts))
    return list(results.values())


def flipped(root: Node, conjugate: bool, flip_leaf: Callable[[Leaf], Node]) -> Node:
    """The transpose or the adjoint. Known ones are reused, or `B + B.T` would double in size."""
    change = TRANSPOSED | CONJUGATED if conjugate else TRANSPOSED
    results: dict[Node, Node] = {}

    def parts_to_flip(node: Node) -> tuple[Node, ...]:
        if known := node.orientations and node.orientations.get(node.flags ^ change):
            results[node] = known
        return () if known else node.parts

    for node in parts_first(root, parts_to_flip):
        if isinstance(node, Leaf):
            results[node] = flip_leaf(node)
        elif node not in results:
            parts = [results[part] for part in node.parts]
            new: Node
            if isinstance(node, Scaled):
                number = node.number.conjugate() if conjugate else node.number
                new = Scaled(parts[0], number, node.divides)
            else:
                new = Sum(*parts) if isinstance(node, Sum) else Composed(*reversed(parts))
            if node.orientations is None:
                node.orientations = weakref.WeakValueDictionary({node.flags: node})
            new.orientations, new.flags = node.orientations, node.flags ^ change
            results[node] = node.orientations[new.flags] = new
    return results[root]
