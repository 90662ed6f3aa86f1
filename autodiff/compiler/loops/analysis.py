"""What depends on what in a block of statements. Order is ignored, so a Memory is one thing throughout."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from autodiff.compiler.loops.statements import (
    Block,
    Call,
    Check,
    If,
    Let,
    Load,
    Loop,
    Pop,
    Push,
    Statement,
    Store,
    Var,
    blocks_of,
    operands_of,
    read_by,
    walk,
    written_by,
)
from autodiff.core.primitive import REGISTRY

Edges = dict[Any, list[Any]]


def reached(edges: Edges, starts: Iterable[Any]) -> set[Any]:
    found = set(starts)
    pending = list(found)
    while pending:
        fresh = set(edges.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found


def results_of(statement: Statement) -> list[Any]:
    """The Vars and the memory that a statement sets itself."""
    if type(statement) is Loop:
        return [statement.counter, statement.turns]
    return [statement.var] if type(statement) in (Let, Load, Pop) else list(written_by(statement))


def sources_of(statement: Statement) -> list[Any]:
    return [*[x for x in operands_of(statement) if type(x) is Var], *read_by(statement)]


def _passes_slope(statement: Let, position: int) -> bool:
    if statement.operation in ("detach", "graft"):
        return position == 1
    if statement.operation == "ruled":
        return position < 2
    primitive: Any = REGISTRY.get(statement.operation)
    if primitive is None or not primitive.differentiable:
        return primitive is None
    return primitive.partials[position] is None or primitive.formula(position) != 0.0


def _slope_edges(block: Block) -> list[tuple[Any, Any]]:
    edges = []
    for statement in walk(block):
        if type(statement) is Let:
            pairs = enumerate(statement.operands if statement.var.kind is float else ())
            floats = [(k, x) for k, x in pairs if type(x) is Var and x.kind is float]
            edges += [(x, statement.var) for k, x in floats if _passes_slope(statement, k)]
        elif type(statement) in (Load, Store, Call):
            targets = [x for x in results_of(statement) if x.kind is float]
            edges += [(x, y) for x in sources_of(statement) if x.kind is float for y in targets]
    return edges


def varied(block: Block, inputs: Iterable[Any]) -> set[Any]:
    """The Vars and the memory that a derivative reaches from these inputs."""
    edges: Edges = defaultdict(list)
    for source, target in _slope_edges(block):
        edges[source].append(target)
    return reached(edges, inputs)


def useful(block: Block, outputs: Iterable[Any]) -> set[Any]:
    """The Vars and the memory from which a derivative reaches these outputs."""
    edges: Edges = defaultdict(list)
    for source, target in _slope_edges(block):
        edges[target].append(source)
    return reached(edges, outputs)


def moved_by(block: Block, inputs: Iterable[Any]) -> set[Any]:
    """The floats whose value follows these inputs, also where no derivative does."""
    edges: Edges = defaultdict(list)
    for statement in walk(block):
        for source in sources_of(statement):
            edges[source] += [result for result in results_of(statement) if result.kind is float]
    return reached(edges, inputs)


def without_dead_code(block: Block, outputs: Iterable[Any]) -> Block:
    """Only the statements that the outputs need, or that have an effect."""
    needs: Edges = defaultdict(list)
    roots = list(outputs)

    def note(statements: Block, parent: Statement) -> None:
        for statement in statements:
            needs[statement] += [*sources_of(statement), parent]
            for result in results_of(statement):
                needs[result].append(statement)
            kind = type(statement)
            if kind in (Check, Call, Push, Pop) or (kind is Loop and statement.stop):
                roots.append(statement)
            for inner in blocks_of(statement):
                note(inner, statement)

    note(block, None)
    return _keep(block, reached(needs, roots))


def _keep(block: Block, live: set[Any]) -> Block:
    kept = []
    for s in block:
        if s not in live:
            continue
        if type(s) is If:
            s = If(s.test, _keep(s.then, live), _keep(s.otherwise, live))
        elif type(s) is Loop:
            s = replace(s, body=_keep(s.body, live))
        kept.append(s)
    return kept
