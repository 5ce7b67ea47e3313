"""Turns an expression into a flat list of launches.

A *value* is a vector that has to exist in memory: the result, the output of a product's right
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
from .factors import UNIT, Factor, largest_exponent
from .interface import ONE, ZERO, Launch, LinearMap, prepare_identity
from .scaling import choose_exponents, has_extreme_factors
from .workspace import Vectors, Workspace

X, OUT = 0, 1  # the registers that the caller provides


class Instruction(NamedTuple):
    """target = weight * linear_map @ source, plus the old target unless it `starts` that."""

    linear_map: LinearMap | None  # None is the identity
    length: int
    source: int
    target: int
    weight: complex
    starts: bool


class Program(NamedTuple):
    instructions: list[Instruction]
    lengths: list[int]  # of the registers after X and OUT

    def prepare(self, workspace: Workspace) -> Launch:
        launches: dict[tuple[LinearMap | None, int], Launch] = {}
        steps = []
        for linear_map, length, source, target, weight, starts in self.instructions:
            if (key := (linear_map, length)) not in launches:
                launches[key] = (
                    linear_map.prepare(workspace)
                    if linear_map
                    else prepare_identity(workspace, length)
                )
            steps.append((launches[key], source, target, weight, starts))
        temporaries = [workspace.vectors(length) for length in self.lengths]

        def launch(x: Vectors, y: Vectors, out: Vectors, alpha: complex, beta: complex) -> None:
            registers: list[Vectors] = [x, out, *temporaries]
            for run, source, target, weight, starts in steps:
                addend, kept = (y, beta) if target == OUT else (None, ZERO)
                if not starts:
                    addend, kept = registers[target], ONE
                scale = alpha * weight if target == OUT else weight
                run(registers[source], addend, registers[target], scale, kept)

        return launch


class Application:
    """A node applied to x, if `source` is None, or to the result of another application."""

    def __init__(self, node: Node, source: Application | None, length: int) -> None:
        self.node, self.source, self.length = node, source, length
        self.parts: list[tuple[Factor, Application]] = []  # it is their weighted sum
        self.is_value = False


# The weight of each map and source in a value. None stands for the identity, and for x.
Weights: TypeAlias = dict[tuple[LinearMap | None, Application | None], Factor]
Flow: TypeAlias = dict[Application, Weights]  # each value comes after its sources


class Term(NamedTuple):
    linear_map: LinearMap | None
    source: Value | None  # None is x
    weight: complex


class Value:
    """It holds the sum of its terms, which is its true result times `2 ** -exponent`."""

    def __init__(self, length: int, terms: list[Term], exponent: int = 0) -> None:
        self.length, self.terms, self.exponent = length, terms, exponent
        self.sources = [term.source for term in terms if term.source]
        self.depth: int = 1 + max((source.depth for source in self.sources), default=0)

    def order_terms(self, uses: Counter[Value]) -> None:
        """Puts the deepest first, so that few values wait in memory (Sethi and Ullman, 1970).

        The powers in a polynomial build on each other, and would then all wait. So a sum of many
        values that have other uses starts with the shallowest.
        """
        is_polynomial = len({source for source in self.sources if uses[source] > 1}) > 2
        self.terms.sort(key=lambda t: t.source.depth if t.source else 0, reverse=not is_polynomial)


def _apply_to_x(root: Node, from_left: bool, most: int) -> Application | None:
    """Finds the applications in `root @ x` or in `x @ root`, unless there are more than `most`."""
    found: dict[tuple[Node, Application | None], Application] = {}
    pending: list[Application] = []

    def apply(node: Node, source: Application | None) -> Application:
        if known := found.get((node, source)):
            known.is_value |= not isinstance(node, Leaf)
            return known
        found[node, source] = new = Application(node, source, node.shape[from_left])
        pending.append(new)
        return new

    result = apply(root, None)
    while pending:
        if len(found) > most:
            return None
        application = pending.pop()
        node, source = application.node, application.source
        if isinstance(node, Composed):
            last, first = reversed(node.parts) if from_left else node.parts
            between = apply(first, source)
            between.is_value = True
            application.parts = [(UNIT, apply(last, between))]
        else:
            factor = node.factor if isinstance(node, Scaled) else UNIT
            application.parts = [(factor, apply(part, source)) for part in node.parts]
    return result


def _weights(value: Application) -> Weights:
    weights: Weights = {}
    pending = [(UNIT, value)]
    while pending:
        weight, part = pending.pop()
        key: tuple[LinearMap | None, Application | None]
        if part.is_value and part is not value:
            key = None, part
        elif isinstance(part.node, Leaf):
            key = part.node.linear_map, part.source
        else:
            pending += [(weight.times(factor), below) for factor, below in reversed(part.parts)]
            continue
        weights[key] = weights[key].plus(weight) if key in weights else weight
    return weights


def _flow_to(result: Application) -> Flow:
    weights: Flow = {}

    def sources(application: Application) -> list[Application]:
        weights[application] = _weights(application)
        return [source for _, source in weights[application] if source]

    return {application: weights[application] for application in parts_first(result, sources)}


def _reversed_flow(flow: Flow, result: Application) -> Flow:
    """Turns the flow of `x @ root` into that of `root @ x`, which ends in `result`."""
    start, *values = reversed(flow)
    turned: Flow = {value: {} for value in (*values, result)}
    for value, weights in flow.items():
        for (linear_map, source), weight in weights.items():
            turned[source or result][linear_map, None if value is start else value] = weight
    return turned


def _shortest_flow(root: Node) -> Flow:
    """A shared part is applied once only if all its users give it the same vector.

    In `B + B @ A` they do not, and such a recurrence would double its cost with each step. From
    the left they do, and a flow can be reversed at no cost (Tellegen's principle).
    """
    most = 2 * sum(1 for _ in parts_first(root, lambda node: node.parts))
    while True:
        if result := _apply_to_x(root, False, most):
            return _flow_to(result)
        if result := _apply_to_x(root, True, most):
            return _reversed_flow(_flow_to(result), Application(root, None, root.shape[0]))
        most *= 4


def _fold(flow: Flow, dtype: DType, exponents: dict[Application, int] | None) -> Value:
    """The result's value, with weights that kernels for `dtype` can take.

    `exponents` are those of the other values, if they have been chosen already.
    """
    result = next(reversed(flow))
    values: dict[Application | None, Value] = {}
    for application, weights in flow.items():
        terms = []
        for (linear_map, origin), weight in weights.items():
            source = values.get(origin)
            terms.append((linear_map, source, weight.shifted(source.exponent if source else 0)))
        # A value whose weights are all out of range leaves their size to those who use it.
        exponent = max((weight.exponent for *_, weight in terms if weight.mantissa), default=0)
        if abs(exponent) <= largest_exponent(dtype):
            exponent = 0
        if exponents:
            exponent = exponents[application]
        if application is result:
            exponent = 0
        length, folded = application.length, []
        for linear_map, source, weight in terms:
            *steps, last = weight.shifted(-exponent).in_steps(dtype)
            for step in steps:
                linear_map, source = None, Value(length, [Term(linear_map, source, step)])
            folded.append(Term(linear_map, source, last))
        values[application] = Value(length, folded, exponent)
    return values[result]


def _schedule(result: Value) -> Program:
    """Computes each value when it is first needed, and reuses its register after the last need."""
    values = list(parts_first(result, lambda value: value.sources))
    uses = Counter(source for value in values for source in value.sources)
    for value in values:
        value.order_terms(uses)
    program = Program([], [])
    registers: dict[Value | None, int] = {None: X, result: OUT}
    free: defaultdict[int, list[int]] = defaultdict(list)
    path = [(result, 0)]  # values under way, each with its next term
    while path:
        value, index = path.pop()
        if index == len(value.terms):
            continue
        linear_map, source, weight = value.terms[index]
        if source and source not in registers:
            path += [(value, index), (source, 0)]
            continue
        if value not in registers:
            if not free[value.length]:
                program.lengths.append(value.length)
                free[value.length].append(OUT + len(program.lengths))
            registers[value] = free[value.length].pop()
        program.instructions.append(
            Instruction(
                linear_map, value.length, registers[source], registers[value], weight, index == 0
            )
        )
        if source:
            uses[source] -= 1
            if not uses[source]:
                free[source.length].append(registers[source])
        path.append((value, index + 1))
    return program


class CompiledExpression(LinearMap):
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
        """If it `is_bounded`, a product that is far denser than its factors is refused."""
        return evaluate(self.backend, self.root, is_bounded)

    def diagonal(self, k: int = 0, is_bounded: bool = False) -> Array:
        return diagonal_of(self.backend, self.root, k, is_bounded)
