"""What tracing must know of a function's syntax: its local names, and which are live where.

A name is live at a point if some way on from there may read it before it is assigned.
"""

import ast
import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, cast

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_JUMPS = (ast.Break, ast.Continue, ast.Return, ast.Raise)

Names = frozenset[str]


def in_scope(node: ast.AST) -> Iterator[Any]:
    """A node and those within it, but not within a nested function or a comprehension's own names."""
    yield node
    if isinstance(node, _FUNCTIONS):
        return
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.comprehension) and child is node.target):
            yield from in_scope(child)


def assigned_in(*nodes: ast.AST) -> Names:
    names = set()
    for node in (each for root in nodes for each in in_scope(root)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(getattr(node, "name", None), str):  # a definition, a handler or a pattern
            names.add(node.name)
    return frozenset(names)


def read_in(*nodes: ast.AST | None) -> Names:
    everything = [each for root in nodes if root for each in ast.walk(root)]
    updated = [node.target for node in everything if isinstance(node, ast.AugAssign)]
    named = [node for node in everything if isinstance(node, ast.Name)]
    return frozenset(node.id for node in named if not isinstance(node.ctx, ast.Store) or node in updated)


def always_jumps(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return always_jumps(last.body) and always_jumps(last.orelse)
    return isinstance(last, _JUMPS)


def with_tails_moved(block: list[ast.stmt]) -> list[ast.stmt]:
    """The same statements, where what follows ``if x: continue`` and the like is its ``else``."""
    for position, s in enumerate(block):
        rest = block[position + 1 :]
        if isinstance(s, ast.If) and rest and always_jumps(s.body) != always_jumps(s.orelse):
            moved = copy.copy(s)
            moved.body, moved.orelse = (
                arm if always_jumps(arm) else arm + rest for arm in (s.body, s.orelse)
            )
            return [*block[:position], moved]
    return block


@dataclass
class Liveness:
    """Of one statement.

    Attributes
    ----------
    after : the names that are live when it ends, or where a jump within it lands
    at_head : for a loop, those that are live at the start of a turn
    """

    after: Names
    at_head: Names = frozenset()


@dataclass(eq=False)
class Scope:
    """One function.

    Attributes
    ----------
    shared : the local names that nested functions can see, which are always live
    """

    definition: Any
    body: list[ast.stmt] = field(init=False)
    liveness: dict[ast.AST, Liveness] = field(default_factory=dict)

    def __post_init__(self) -> None:
        node = self.definition
        self.body = (
            [ast.copy_location(ast.Return(node.body), node.body)]
            if isinstance(node, ast.Lambda)
            else node.body
        )
        inner = [each for statement in self.body for each in in_scope(statement)]
        self.globals, self.nonlocals = (
            frozenset(name for each in inner if isinstance(each, kind) for name in each.names)
            for kind in (ast.Global, ast.Nonlocal)
        )
        parameters = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        self.locals = (assigned_in(*self.body) | parameters) - self.globals - self.nonlocals
        self.shared = read_in(*[each for each in inner if isinstance(each, _FUNCTIONS)])
        self.is_generator = any(isinstance(each, ast.Yield | ast.YieldFrom | ast.Await) for each in inner)
        if read_in(*self.body) & {"locals", "vars", "eval", "exec"}:
            self.shared = self.locals
        self._moved: dict[int, tuple[list[ast.stmt], list[ast.stmt]]] = {}
        self._analyse(self.body, self.shared, frozenset(), frozenset(), self.shared)

    def moved(self, block: list[ast.stmt]) -> list[ast.stmt]:
        """`with_tails_moved`, with the liveness of the statement that it makes."""
        if id(block) not in self._moved:
            moved = with_tails_moved(block)
            if moved is not block:
                self.liveness[moved[-1]] = Liveness(self.after(block))
            self._moved[id(block)] = block, moved
        return self._moved[id(block)][1]

    def after(self, block: list[ast.stmt]) -> Names:
        return self.liveness[block[-1]].after

    def _analyse(
        self, block: list[Any], live: Names, on_break: Names, on_continue: Names, always: Names
    ) -> Names:
        """From the names that are live after a block, those that are live before it."""
        kinds = {type(node) for s in block for node in in_scope(s)}
        landing = (on_break if ast.Break in kinds else frozenset()) | (
            on_continue if ast.Continue in kinds else frozenset()
        )
        for s in reversed(block):
            self.liveness[s] = Liveness(live | landing | always)
            live = self._before(s, live, on_break, on_continue, always) | always
        return live

    def _before(self, s: Any, live: Names, on_break: Names, on_continue: Names, always: Names) -> Names:
        jumps = on_break, on_continue
        match s:
            case ast.Assign() | ast.AnnAssign():
                targets = s.targets if isinstance(s, ast.Assign) else [s.target] if s.value else []
                return live - assigned_in(*targets) | read_in(s)
            case ast.Return() | ast.Raise():
                return read_in(s)
            case ast.Break() | ast.Continue():
                return on_break if isinstance(s, ast.Break) else on_continue
            case ast.If():
                arms = [self._analyse(arm, live, *jumps, always) for arm in (s.body, s.orelse)]
                return read_in(s.test).union(*arms)
            case ast.For() | ast.While():
                is_for, loop = isinstance(s, ast.For), cast(Any, s)
                leaving = self._analyse(s.orelse, live, *jumps, always)
                at_head = frozenset[str]()
                for _ in range(2):  # the second time, with what the next turn reads
                    at_head = self._analyse(s.body, at_head | leaving, live, at_head | leaving, always)
                    at_head = (
                        at_head - assigned_in(loop.target) | read_in(loop.target)
                        if is_for
                        else at_head | leaving | read_in(loop.test)
                    )
                self.liveness[s] = Liveness(self.liveness[s].after | leaving, at_head | always)
                return at_head | leaving | read_in(loop.iter if is_for else None)
        blocks = [getattr(s, name, []) for name in ("body", "orelse", "finalbody")]
        blocks += [part.body for part in (*getattr(s, "handlers", ()), *getattr(s, "cases", ()))]
        everything = live | read_in(s) | (on_break | on_continue if any(blocks) else frozenset())
        if not isinstance(s, _FUNCTIONS):
            for inner in blocks:  # an exception may lead anywhere
                self._analyse(
                    inner, everything, *jumps, everything if not isinstance(s, ast.With) else always
                )
        return everything
