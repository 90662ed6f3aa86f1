"""A copy of a function in which each loop is first offered to be compiled whole.

The loop itself stays, for when the offer is declined. So ``for x in xs: ...`` becomes

    outcome = begin(site, locals(), ...)
    outcome.keep(xs if outcome.is_pending() else ())
    if outcome.commit():
        x = outcome.get("x"), and so on for each name that the loop assigns
        return outcome.get(), if it ended by a return
    if not outcome.ends_by("break"):
        for x in outcome.rest(): ...
"""

import ast
import copy
import dis
from collections.abc import Callable
from functools import partial
from types import CodeType, FunctionType
from typing import Any
from weakref import finalize

import numpy as np

from autodiff.core.node import Node
from autodiff.core.progenitor import CONSTANT
from autodiff.core.spaces import space_of
from autodiff.numpy.function_copies import copy_function
from autodiff.reflection.source import codes_in, compile_like, source_of
from autodiff.staging.adapt.calls import Unhooked, callee
from autodiff.staging.loops.frames import scope_of
from autodiff.staging.loops.rows import CONSUMERS, on_rows
from autodiff.staging.loops.session import Outcome, Site, begin, session
from autodiff.staging.loops.syntax import assigned_in, in_scope

_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return, ast.Expr)
_MAKERS = ("zeros", "ones", "empty", "full", "arange")
_MARK = "\0staged "

_rewritten: dict[tuple[int, bool], tuple[CodeType | None, bool]] = {}
"""For each code object, its copy if it needs one, and whether it has loops but no source."""


def with_loops_offered(function: FunctionType) -> FunctionType:
    """The function itself if it has no loop, or if its source cannot be trusted."""
    current, code = session.get(), function.__code__
    if current is None:
        return function
    key = id(code), bool(current.loops.unsteady) or current.loops.keeps_all
    if key not in _rewritten:
        is_lost = code.co_name.isidentifier() and _has_loop(code) and source_of(function) is None
        _rewritten[key] = _rewrite(function, with_branches=key[1]), is_lost
        finalize(code, _rewritten.pop, key, None)
    new, is_lost = _rewritten[key]
    if is_lost:
        current.note_lost_source(code)
    return copy_function(function, new) if new else function


def _has_loop(code: CodeType) -> bool:
    return any("BACKWARD" in instruction.opname for instruction in dis.get_instructions(code))


def _rewrite(function: FunctionType, with_branches: bool) -> CodeType | None:
    code = function.__code__
    if not (
        with_branches
        or not CONSUMERS.isdisjoint(code.co_names)
        or any(map(_has_loop, (code, *codes_in(code))))
    ):
        return None
    source = source_of(function)
    if source is None or scope_of(source.definition).is_generator:
        return None
    copies: dict[int, Any] = {}
    writer = _Writer(source.definition, code, copies, with_branches)
    if isinstance(source.definition, ast.Lambda):
        statement, definition = _as_function(source.definition, code)
        copy.deepcopy(writer.scope.body, copies)
    else:
        statement = copy.deepcopy(source.statement, copies)
        definition = copies[id(source.definition)]
    definition.body = writer.block(writer.scope.body)
    if not writer.constants:
        return None
    module = compile_like([ast.fix_missing_locations(statement)], code)
    new = next(each for each in codes_in(module) if any(map(writer.is_mark, each.co_consts)))
    if new.co_freevars != code.co_freevars:
        return None
    return writer.filled(new, code)


def _as_function(node: ast.Lambda, code: CodeType) -> tuple[ast.stmt, Any]:
    """A lambda can hold no statement, so it becomes a function, within one that has its free variables."""
    outer: Any = ast.parse(f"def outer({', '.join(code.co_freevars)}):\n    def inner(): pass").body[0]
    inner = outer.body[0]
    inner.name, inner.args = code.co_name, node.args
    return outer, ast.copy_location(inner, node)


def _consumer(function: Any) -> Any:
    current = session.get()
    return Unhooked(_consume, function) if current and current.has_lists else function


def _ready_for_traced_values(array: Any) -> Any:
    """A new array of ints or truths, as one that a recording can follow. Those of floats already are."""
    current = session.get()
    is_plain = type(array) is np.ndarray and array.dtype.kind in "biu" and array.base is None
    is_new = is_plain and current and current.world.is_recording and not current.world.is_outside(array)
    return Node(array, CONSTANT, None, space_of(array)) if is_new else array


def _consume(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    result = on_rows(function, args, kwargs)
    return callee(function)(*args, **kwargs) if result is NotImplemented else result


class _Writer:
    """Writes the new body. What it calls are constants, which stand as marks until the code is compiled."""

    def __init__(self, definition: Any, code: CodeType, copies: dict[int, Any], with_branches: bool) -> None:
        self.scope, self.code, self.copies, self.with_branches = (
            scope_of(definition),
            code,
            copies,
            with_branches,
        )
        self.constants: dict[str, Any] = {}
        self.cells = (*code.co_cellvars, *code.co_freevars)

    def is_mark(self, constant: Any) -> bool:
        return type(constant) is str and constant in self.constants

    def filled(self, new: CodeType, old: CodeType) -> CodeType:
        """Nested functions keep their own code, by which their source is found."""

        def fill(constant: Any) -> Any:
            if isinstance(constant, CodeType):
                alike = [
                    each
                    for each in old.co_consts
                    if isinstance(each, CodeType) and _span(each) == _span(constant)
                ]
                return (
                    alike[0] if len(alike) == 1 and alike[0].co_freevars == constant.co_freevars else constant
                )
            return self.constants[constant] if self.is_mark(constant) else constant

        return new.replace(co_consts=tuple(map(fill, new.co_consts)))

    def call(self, function: Callable[..., Any], *args: Any) -> ast.Call:
        self.constants[mark := f"{_MARK}{len(self.constants)}"] = Unhooked(function)
        return ast.Call(
            ast.Constant(mark), [x if isinstance(x, ast.expr) else ast.Constant(x) for x in args], []
        )

    def is_site(self, s: ast.stmt) -> bool:
        if isinstance(s, ast.For | ast.While) or (isinstance(s, ast.If) and self.with_branches):
            return True
        nodes = list(in_scope(s)) if isinstance(s, _SIMPLE) else []
        names = {
            node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        }
        has_branch = any(isinstance(node, ast.IfExp | ast.BoolOp) for node in nodes) or names & {"min", "max"}
        return any(isinstance(node, ast.comprehension) for node in nodes) or bool(
            self.with_branches and has_branch
        )

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return [new for s in statements for new in self.statement(s)]

    def statement(self, s: Any) -> list[ast.stmt]:
        new = self.copies[id(s)]
        if isinstance(s, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return [new]
        for part in (s, *getattr(s, "handlers", ()), *getattr(s, "cases", ())):
            for name in ("body", "orelse", "finalbody"):
                if getattr(part, name, None):
                    setattr(self.copies[id(part)], name, self.block(getattr(part, name)))
        if isinstance(s, _SIMPLE):
            self.hook_consumers(new)
        if isinstance(s, ast.Assign) and self.makes_array_to_fill(s):
            new.value = ast.copy_location(self.call(_ready_for_traced_values, new.value), s.value)
        if not self.is_site(s):
            return [new]
        added = self.offered(s, new)
        nodes: list[Any] = [each for root in added for each in ast.walk(root)]
        for node in nodes:
            if "lineno" in node._attributes and not hasattr(node, "lineno"):
                ast.copy_location(node, s).end_lineno, node.end_col_offset = s.lineno, s.col_offset
        return added

    def makes_array_to_fill(self, s: ast.Assign) -> bool:
        """Whether it is like ``pivots = np.arange(n)``, and a loop then assigns to ``pivots[k]``."""
        loops = [
            node
            for each in self.scope.body
            for node in in_scope(each)
            if isinstance(node, ast.For | ast.While)
        ]
        subscripts = [node for loop in loops for node in in_scope(loop) if isinstance(node, ast.Subscript)]
        filled = {ast.unparse(node.value) for node in subscripts if isinstance(node.ctx, ast.Store)}
        maker = getattr(getattr(s.value, "func", None), "attr", None)
        return maker in _MAKERS and len(s.targets) == 1 and ast.unparse(s.targets[0]) in filled

    def hook_consumers(self, s: ast.stmt) -> None:
        """`sum` and its like can take the list that a loop has built as one array."""
        inner = {
            id(each)
            for node in ast.walk(s)
            if isinstance(node, ast.expr) and hasattr(node, "generators")
            for each in ast.walk(node)
        }
        for node in list(in_scope(s)):
            if isinstance(node, ast.Call) and node.args and id(node) not in inner:
                name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
                if name in CONSUMERS and isinstance(node.args[0], ast.Name | ast.Attribute | ast.Subscript):
                    node.func = ast.copy_location(self.call(_consumer, node.func), node.func)

    def offered(self, s: Any, new: Any) -> list[ast.stmt]:
        name = f".outcome{len(self.constants)}"

        def ask(method: Callable[..., Any], *args: Any) -> ast.Call:
            return self.call(method, ast.Name(name, ast.Load()), *args)

        def store(target: str, value: ast.expr) -> ast.stmt:
            return ast.Assign([ast.Name(target, ast.Store())], value)

        no_arguments = ast.arguments([], [], None, [], [], None, [])
        probe = ast.Lambda(
            no_arguments, ast.Tuple([ast.Name(cell, ast.Load()) for cell in self.cells], ast.Load())
        )
        site = Site(s, self.scope, self.code.co_filename)
        head = [store(name, self.call(partial(begin, site), self.call(locals), probe))]
        assigned = sorted(assigned_in(s) & self.scope.locals - {*self.cells})
        after: list[ast.stmt] = [
            ast.If(ask(Outcome.has, each), [store(each, ask(Outcome.get, each))], []) for each in assigned
        ]
        jumps = _jumps_out_of(s)
        for kind, jump in (
            (ast.Return, ast.Return(ask(Outcome.get))),
            (ast.Break, ast.Break()),
            (ast.Continue, ast.Continue()),
        ):
            after += (
                [ast.If(ask(Outcome.ends_by, kind.__name__.lower()), [jump], [])] if kind in jumps else []
            )
        commit = ast.If(ask(Outcome.commit), after or [ast.Pass()], [])
        if not site.is_loop:
            commit.orelse = [new]
            return [*head, commit]
        if isinstance(s, ast.For):
            items = ast.IfExp(ask(Outcome.is_pending), new.iter, ast.Tuple([], ast.Load()))
            head.append(ast.Expr(ask(Outcome.keep, items)))
            new.iter = ask(Outcome.rest)
        else:
            new.test = ast.BoolOp(ast.And(), [ask(Outcome.goes_on), new.test])
        return [*head, commit, ast.If(ask(Outcome.ends_by, "break"), [ast.Pass()], [new])]


def _span(code: CodeType) -> tuple:
    return code.co_name, code.co_firstlineno, frozenset(code.co_positions())


def _jumps_out_of(s: Any) -> set[type]:
    """The kinds of jump that can leave a statement. Those in the ``else`` of a loop are left to Python."""
    if isinstance(s, ast.For | ast.While):
        return {type(node) for inner in s.body for node in in_scope(inner)} & {ast.Return}
    if isinstance(s, ast.If):
        found = [_jumps_out_of(inner) | _jumps_in_else(inner) for inner in (*s.body, *s.orelse)]
        return set().union(*found)
    return {type(node) for node in in_scope(s)} & {ast.Return, ast.Break, ast.Continue}


def _jumps_in_else(s: ast.stmt) -> set[type]:
    return set().union(*map(_jumps_out_of, s.orelse)) if isinstance(s, ast.For | ast.While) else set()
