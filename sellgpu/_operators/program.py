"""Turns an expression into a flat list of launches.

A vector is *stored* if it has to exist in memory: the result, the output of a product's right
side, or that of a part that is used more than once. Each is a sum of terms, and all the scalar
factors above a term are folded into one weight.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple, TypeAlias

from .._backends import Backend
from .._base.types import Array, DType
from .._csr.arrays import Csr
from .diagonals import diagonal_of
from .entries import evaluate
from .expression import Composed, Leaf, Node, Scaled, parts_first
from .interface import ONE, ZERO, Launch, LazyMap, LinearMap, prepare_identity
from .scaling import choose_exponents, has_extreme_factors
from .weights import UNIT, Weight, largest_exponent
from .workspace import Vectors, Workspace

X, OUT = 0, 1  # the registers that the caller provides
MOST_NESTED = 16  # moderate factors, whose product is still in range


class Instruction(NamedTuple):
    """target = weight * linear_map @ source, plus the old target unless it `overwrites`."""

    linear_map: LinearMap | None  # None is the identity
    length: int
    source: int
    target: int
    weight: complex
    overwrites: bool


class Program(NamedTuple):
    """Instructions on numbered vectors, the *registers*."""

    instructions: list[Instruction]
    lengths: list[int]  # of the registers after X and OUT

    def prepare(self, workspace: Workspace) -> Launch:
        launches: dict[tuple[LinearMap | None, int], Launch] = {}
        calls = []
        for linear_map, length, source, target, weight, overwrites in self.instructions:
            if (key := (linear_map, length)) not in launches:
                launches[key] = (
                    linear_map.prepare(workspace)
                    if linear_map
                    else prepare_identity(workspace, length)
                )
            calls.append((launches[key], source, target, weight, overwrites))
        temporaries = [workspace.vectors(length) for length in self.lengths]

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            registers: list[Vectors] = [x, out, *temporaries]
            for run, source, target, weight, overwrites in calls:
                addend, kept = (y, beta) if target == OUT else (None, ZERO)
                if not overwrites:
                    addend, kept = registers[target], ONE
                scale = alpha * weight if target == OUT else weight
                run(registers[source], addend, registers[target], scale, kept)

        return launch


class Application:
    """A node applied to x, if `source` is None, or to the result of another application."""

    def __init__(self, node: Node, source: Application | None, length: int) -> None:
        self.node, self.source, self.length = node, source, length
        self.parts: list[tuple[Weight, Application]] = []  # it is their weighted sum
        self.is_stored = False


# The weight of each map and source in a vector. None stands for the identity, and for x.
WeightedSum: TypeAlias = dict[tuple[LinearMap | None, Application | None], Weight]
Dataflow: TypeAlias = dict[Application, WeightedSum]  # each vector comes after its sources


class Term(NamedTuple):
    """`weight * linear_map @ source`."""

    linear_map: LinearMap | None
    source: StoredVector | None  # None is x
    weight: complex


class StoredVector:
    """A vector in memory: the sum of its terms, which is its true value times `2 ** -exponent`."""

    def __init__(self, length: int, terms: list[Term], exponent: int = 0) -> None:
        self.length, self.terms, self.exponent = length, terms, exponent
        self.sources = [term.source for term in terms if term.source]
        self.depth: int = 1 + max((source.depth for source in self.sources), default=0)

    def order_terms(self, uses: Counter[StoredVector]) -> None:
        """Puts the deepest first, so that few vectors wait in memory (Sethi and Ullman, 1970).

        The powers in a polynomial build on each other, and would then all wait. So a sum of many
        vectors that have other uses starts with the shallowest.
        """
        is_polynomial = len({source for source in self.sources if uses[source] > 1}) > 2
        self.terms.sort(key=lambda t: t.source.depth if t.source else 0, reverse=not is_polynomial)


def _apply_to_x(root: Node, from_left: bool, limit: int) -> Application | None:
    """Finds the applications in `root @ x` or `x @ root`, unless there are more than `limit`."""
    found: dict[tuple[Node, Application | None], Application] = {}
    pending: list[Application] = []

    def apply(node: Node, source: Application | None) -> Application:
        if known := found.get((node, source)):
            known.is_stored |= not isinstance(node, Leaf)
            return known
        found[node, source] = new = Application(node, source, node.shape[from_left])
        pending.append(new)
        return new

    result = apply(root, None)
    while pending:
        if len(found) > limit:
            return None
        application = pending.pop()
        node, source = application.node, application.source
        if isinstance(node, Composed):
            last, first = reversed(node.parts) if from_left else node.parts
            between = apply(first, source)
            between.is_stored = True
            application.parts = [(UNIT, apply(last, between))]
        else:
            factor = node.weight if isinstance(node, Scaled) else UNIT
            application.parts = [(factor, apply(part, source)) for part in node.parts]
    return result


def _weights(vector: Application) -> WeightedSum:
    weights: WeightedSum = {}
    pending = [(UNIT, vector)]
    while pending:
        weight, part = pending.pop()
        key: tuple[LinearMap | None, Application | None]
        if part.is_stored and part is not vector:
            key = None, part
        elif isinstance(part.node, Leaf):
            key = part.node.linear_map, part.source
        else:
            pending += [(weight.times(factor), below) for factor, below in reversed(part.parts)]
            continue
        weights[key] = weights[key].plus(weight) if key in weights else weight
    return weights


def _flow_to(result: Application) -> Dataflow:
    weights: Dataflow = {}

    def sources(application: Application) -> list[Application]:
        weights[application] = _weights(application)
        return [source for _, source in weights[application] if source]

    return {application: weights[application] for application in parts_first(result, sources)}


def _reversed_flow(flow: Dataflow, result: Application) -> Dataflow:
    """Turns the flow of `x @ root` into that of `root @ x`, which ends in `result`."""
    start, *vectors = reversed(flow)
    turned: Dataflow = {vector: {} for vector in (*vectors, result)}
    for vector, weights in flow.items():
        for (linear_map, source), weight in weights.items():
            turned[source or result][linear_map, None if vector is start else vector] = weight
    return turned


def _shortest_flow(root: Node) -> Dataflow:
    """A shared part is applied once only if all its users give it the same vector.

    In `B + B @ A` they do not, and such a recurrence would double its cost with each term. From
    the left they do, and a flow can be reversed at no cost (Tellegen's principle).
    """
    limit = 2 * sum(1 for _ in parts_first(root, lambda node: node.parts))
    while True:
        if result := _apply_to_x(root, False, limit):
            return _flow_to(result)
        if result := _apply_to_x(root, True, limit):
            return _reversed_flow(_flow_to(result), Application(root, None, root.shape[0]))
        limit *= 4


def _fold(flow: Dataflow, dtype: DType, exponents: dict[Application, int] | None) -> StoredVector:
    """Returns the result's vector, with weights that kernels for `dtype` can take.

    `exponents` are those of the other vectors, if they have been chosen already.
    """
    result = next(reversed(flow))
    vectors: dict[Application | None, StoredVector] = {}
    for application, weights in flow.items():
        terms = []
        for (linear_map, origin), weight in weights.items():
            source = vectors.get(origin)
            terms.append((linear_map, source, weight.shifted(source.exponent if source else 0)))
        # If all of a vector's weights are out of range, its users take over their exponent.
        exponent = max((weight.exponent for *_, weight in terms if weight.mantissa), default=0)
        if abs(exponent) <= largest_exponent(dtype):
            exponent = 0
        if exponents:
            exponent = exponents[application]
        if application is result:
            exponent = 0
        length, folded = application.length, []
        for linear_map, source, weight in terms:
            *extremes, last = weight.shifted(-exponent).split(dtype)
            # A lazy map multiplies its own factors by this one, and the product must be in range.
            is_large = abs(weight.log2 - exponent) > largest_exponent(dtype) / MOST_NESTED
            if isinstance(linear_map, LazyMap) and is_large:
                extremes.insert(0, ONE)
            for factor in extremes:
                linear_map, source = None, StoredVector(length, [Term(linear_map, source, factor)])
            folded.append(Term(linear_map, source, last))
        vectors[application] = StoredVector(length, folded, exponent)
    return vectors[result]


def _schedule(result: StoredVector) -> Program:
    """Computes each vector when it is first needed, and reuses its register after the last need."""
    vectors = list(parts_first(result, lambda vector: vector.sources))
    uses = Counter(source for vector in vectors for source in vector.sources)
    for vector in vectors:
        vector.order_terms(uses)
    program = Program([], [])
    registers: dict[StoredVector | None, int] = {None: X, result: OUT}
    free: defaultdict[int, list[int]] = defaultdict(list)
    path = [(result, 0)]  # vectors under way, each with its next term
    while path:
        vector, index = path.pop()
        if index == len(vector.terms):
            continue
        linear_map, source, weight = vector.terms[index]
        if source and source not in registers:
            path += [(vector, index), (source, 0)]
            continue
        if vector not in registers:
            if not free[vector.length]:
                program.lengths.append(vector.length)
                free[vector.length].append(OUT + len(program.lengths))
            registers[vector] = free[vector.length].pop()
        program.instructions.append(
            Instruction(
                linear_map, vector.length, registers[source], registers[vector], weight, index == 0
            )
        )
        if source:
            uses[source] -= 1
            if not uses[source]:
                free[source.length].append(registers[source])
        path.append((vector, index + 1))
    return program


class CompiledExpression(LazyMap):
    """An expression as a `LinearMap`, with a `Program` for each dtype."""

    def __init__(self, root: Node, backend: Backend) -> None:
        super().__init__(backend, root.dtype, root.shape)
        self.root, self.collective = root, root.collective
        self._programs: dict[DType, Program] = {}

    def prepare(self, workspace: Workspace) -> Launch:
        dtype = workspace.dtype
        if (program := self._programs.get(dtype)) is None:
            flow, exponents = _shortest_flow(self.root), None
            if has_extreme_factors(flow, dtype):
                exponents = choose_exponents(flow, dtype, lambda m: m.infinity_norm(workspace))
            program = _schedule(_fold(flow, dtype, exponents))
            if exponents is None:  # Otherwise it depends on the matrices' values.
                self._programs[dtype] = program
        return program.prepare(workspace)

    def entries(self, is_bounded: bool = False) -> Csr:
        return evaluate(self.backend, self.root, is_bounded)

    def diagonal(self, k: int = 0, is_bounded: bool = False) -> Array:
        return diagonal_of(self.backend, self.root, k, is_bounded)
