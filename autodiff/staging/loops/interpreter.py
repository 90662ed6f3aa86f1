"""Tracing the statements of a loop, and of the functions that it calls, from their syntax trees.

Python cannot be made to run both arms of an ``if``, so the trees are walked here. What is known is simply
computed, and what depends on the turn or on the data becomes statements of the routine.
"""

import ast
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff.compiler.loops.arrays import View
from autodiff.compiler.loops.builder import bounds
from autodiff.compiler.loops.statements import LARGEST, Operand, Var
from autodiff.staging.loops import containers, objects
from autodiff.staging.loops.containers import Turns, turns_of
from autodiff.staging.loops.expressions import Expressions
from autodiff.staging.loops.flow import ListChangesLength, Needs
from autodiff.staging.loops.frames import (
    BREAK,
    CONTINUE,
    EXHAUSTED,
    JUMP,
    NO_JUMP,
    RESULT,
    RETURN,
    Closure,
    Frame,
)
from autodiff.staging.loops.list_plans import Restart
from autodiff.staging.loops.state import Place
from autodiff.staging.loops.syntax import Liveness, assigned_in
from autodiff.staging.loops.values import UNBOUND, Unsupported, Value, scalar, weak

_MOST_STATEMENTS, _DEEPEST_CALLS = 30_000, 24
_FEW_TURNS, _MOST_UNROLLED = 8, 200


class Interpreter(Expressions):
    statements = 0
    outermost_turns = 0
    was_true_loop = False
    """Of the loop that was traced last."""

    # Functions
    def invoke(self, closure: Closure, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        if closure.scope.is_generator:
            raise Unsupported("it calls a generator")
        if len(self.site) > _DEEPEST_CALLS:
            raise Unsupported("it calls a function that calls itself")
        frame, reason = self.state.born(closure.frame(self.site)), self.b.reason
        for name, value in (closure.bind(args, kwargs) | {JUMP: NO_JUMP}).items():
            self.state.set(
                Place(frame, name), self.state.born(value) if _is_keywords(closure, name) else value
            )
        self.execute(closure.scope.body, frame)
        has_returned = self.b.compare("equal", self.jump(frame), RETURN)
        result = self.branch(has_returned, lambda: self.variable(Place(frame, RESULT)), lambda: None)
        self.state.table = {
            place: x for place, x in self.state.table.items() if not _is_temporary(place, frame)
        }
        self.b.reason = reason
        return result

    def jump(self, frame: Frame) -> Operand:
        return scalar(self.b, self.state.get(Place(frame, JUMP)))

    def set_jump(self, frame: Frame, code: Operand) -> None:
        self.state.set(Place(frame, JUMP), weak(code))

    # Statements
    def execute(self, block: list[ast.stmt], frame: Frame, start: int = 0) -> None:
        """What follows a statement that may have jumped is traced as an arm of its own."""
        moved = frame.scope.moved(block)
        for position in range(start, len(moved)):
            self.statement(moved[position], frame)
            goes_on = self.b.compare("equal", self.jump(frame), NO_JUMP)
            if goes_on is not True:
                if position + 1 < len(moved):

                    def rest(position: int = position) -> None:
                        self.set_jump(frame, NO_JUMP)
                        self.execute(block, frame, position + 1)

                    self.branch(goes_on, rest, lambda: None, frame.is_live(frame.scope.after(block)))
                return

    def locate(self, node: Any, frame: Frame) -> None:
        self.b.reason = f"{os.path.basename(frame.function.__code__.co_filename)}, line {node.lineno}"

    def statement(self, s: ast.stmt, frame: Frame) -> None:
        self.locate(s, frame)
        self.statements += 1
        if self.statements > _MOST_STATEMENTS:
            raise Unsupported("its body is too long")
        match s:
            case ast.Assign():
                value = self.lazily(s.value, frame)
                for target in s.targets:
                    self.assign(target, value, frame)
            case ast.AnnAssign() if s.value:
                self.assign(s.target, self.lazily(s.value, frame), frame)
            case ast.AugAssign():
                self.update(s, frame)
            case ast.Expr():
                self.lazily(s.value, frame)
            case ast.If():
                arms = partial(self.execute, s.body, frame), partial(self.execute, s.orelse, frame)
                is_check = any(
                    isinstance(arm[-1], ast.Break | ast.Raise) for arm in (s.body, s.orelse) if arm
                )
                test = self.check(s.test, frame) if is_check else self.test(s.test, frame)
                self.branch(test, *arms, frame.is_live(frame.scope.liveness[s].after))
            case ast.Match():
                self.match(self.lazily(s.subject, frame), s, 0, frame)
            case ast.For() | ast.While():
                where, code = self.b.reason, self.loop_statement(s, frame)
                self.inner_loops[where] = self.was_true_loop
                self.finish_loop(s, frame, code)
            case ast.Return():
                self.state.set(Place(frame, RESULT), s.value and self.lazily(s.value, frame))
                self.set_jump(frame, RETURN)
            case ast.Break() | ast.Continue():
                self.set_jump(frame, BREAK if isinstance(s, ast.Break) else CONTINUE)
            case ast.Raise():
                raise RuntimeError("The program raises here.")
            case ast.Assert():
                self.b.check(self.test(s.test, frame))
            case ast.FunctionDef() if not s.decorator_list:
                self.state.set(frame.place(s.name), self.define(s, frame))
            case ast.Try() if not s.finalbody:  # whatever would raise stops the run, and is left to Python
                self.execute(s.body, frame)
                goes_on = self.b.compare("equal", self.jump(frame), NO_JUMP)
                self.branch(goes_on, partial(self.execute, s.orelse, frame), lambda: None)
            case ast.With() if all(self.only_silences(item, frame) for item in s.items):
                self.execute(s.body, frame)
            case ast.Delete() if all(isinstance(target, ast.Name) for target in s.targets):
                for target in s.targets:
                    self.assign(target, UNBOUND, frame)
            case ast.Pass() | ast.Global() | ast.Nonlocal() | ast.AnnAssign():
                pass
            case _:
                raise Unsupported(
                    f"it has a `{ast.unparse(s).split()[0].rstrip(':')}` statement of this kind"
                )

    def match(self, subject: Value, s: ast.Match, position: int, frame: Frame) -> None:
        if position == len(s.cases):
            return
        case, fits = s.cases[position], False
        for pattern in case.pattern.patterns if isinstance(case.pattern, ast.MatchOr) else [case.pattern]:
            if case.guard or not (isinstance(pattern, ast.MatchValue) or ast.unparse(pattern) == "_"):
                raise Unsupported("it has a `match` on more than plain values")
            value = self.evaluate(pattern.value, frame) if isinstance(pattern, ast.MatchValue) else subject
            is_equal = value is subject or objects.truth(self, objects.compare(self, ast.Eq, subject, value))
            fits = self.b.logical("or", fits, is_equal)
        arms = partial(self.execute, case.body, frame), partial(self.match, subject, s, position + 1, frame)
        self.branch(fits, *arms, frame.is_live(frame.scope.liveness[s].after))

    def check(self, node: ast.expr, frame: Frame) -> Operand:
        """The truth of a test that only ends a loop or guards an error."""
        outer, self.b.only_checks = self.b.only_checks, True
        try:
            return self.test(node, frame)
        finally:
            self.b.only_checks = outer

    def only_silences(self, item: ast.withitem, frame: Frame) -> bool:
        call = item.context_expr
        if (
            item.optional_vars
            or not isinstance(call, ast.Call)
            or self.evaluate(call.func, frame) is not np.errstate
        ):
            return False
        return all(self.evaluate(keyword.value, frame) == "ignore" for keyword in call.keywords)

    def assign(self, target: ast.expr, value: Value, frame: Frame) -> None:
        if type(value) is Turns:
            raise Unsupported("it keeps an iterator")
        match target:
            case ast.Name():
                self.state.set(frame.place(target.id), value)
            case ast.Attribute():
                objects.set_attribute(
                    self, self.evaluate(target.value, frame), frame.mangled(target.attr), value
                )
            case ast.Subscript():
                containers.set_item(
                    self, self.evaluate(target.value, frame), self.evaluate(target.slice, frame), value
                )
            case ast.Tuple() | ast.List():
                stars = [k for k, each in enumerate(target.elts) if isinstance(each, ast.Starred)]
                items = containers.items_of(self, self.force(value), None if stars else len(target.elts))
                for k in stars:
                    end = len(items) - (len(target.elts) - k - 1)
                    items[k:end] = [self.new_list(items[k:end], target)]
                for each, item in zip(target.elts, items, strict=True):
                    self.assign(each.value if isinstance(each, ast.Starred) else each, item, frame)

    def update(self, s: ast.AugAssign, frame: Frame) -> None:
        target = s.target
        if isinstance(target, ast.Name):
            old, store = (
                self.evaluate(ast.Name(target.id), frame),
                partial(self.state.set, frame.place(target.id)),
            )
        elif isinstance(target, ast.Attribute):
            where = self.evaluate(target.value, frame), frame.mangled(target.attr)
            old, store = (
                self.force(objects.attribute(self, *where)),
                partial(objects.set_attribute, self, *where),
            )
        else:
            where = self.evaluate(target.value, frame), self.evaluate(target.slice, frame)
            old, store = self.force(containers.item(self, *where)), partial(containers.set_item, self, *where)
        new = objects.in_place(self, type(s.op), old, self.evaluate(s.value, frame))
        is_view = isinstance(target, ast.Subscript) and type(where[0]) is type(new) is View
        if not (is_view and new.buffer is where[0].buffer):  # or it is already where it belongs
            store(new)

    # Loops
    def loop_statement(self, s: ast.For | ast.While, frame: Frame, is_outermost: bool = False) -> Operand:
        """The jump that ended the loop, if one did. The outermost is a true loop, or is left to Python."""
        liveness, assigned = frame.scope.liveness[s], assigned_in(*s.body)
        if isinstance(s, ast.For):
            self.flow.has_outermost |= is_outermost
            turns = turns_of(self, self.evaluate(s.iter, frame))
            if is_outermost:
                self.flow.has_outermost = False
                self.outermost_turns = 0 if type(turns.count) is Var else turns.count
                if _is_written_out(turns):
                    raise Unsupported("it is short")

            def body(item: Value) -> None:
                self.assign(s.target, item, frame)
                self.execute(s.body, frame)

            return self.for_each(turns, body, frame, liveness, assigned)

        def turn(number: Operand, is_sure: bool) -> Operand:
            self.locate(s, frame)
            goes_on = self.check(s.test, frame)
            if is_sure:
                self.b.check(goes_on)
            arms = partial(self.execute, s.body, frame), partial(self.set_jump, frame, EXHAUSTED)
            self.branch(is_sure or goes_on, *arms, frame.is_live(liveness.at_head))
            return self.end_turn(frame)

        def attempt() -> Operand:
            return self.flow.loop(LARGEST, turn, self.needs(frame, liveness, assigned))

        return self.or_unrolled(attempt, partial(self.unroll_while, turn), False)

    def finish_loop(self, s: ast.For | ast.While, frame: Frame, code: Operand) -> None:
        b, has_returned = self.b, self.b.compare("equal", code, RETURN)
        self.set_jump(frame, b.select(has_returned, RETURN, NO_JUMP))
        if s.orelse:
            has_run_out = b.negate(b.logical("or", has_returned, b.compare("equal", code, BREAK)))

            def otherwise() -> None:
                self.set_jump(frame, NO_JUMP)
                self.execute(s.orelse, frame)

            self.branch(has_run_out, otherwise, lambda: None, frame.is_live(frame.scope.liveness[s].after))

    def end_turn(self, frame: Frame) -> Operand:
        jump = self.jump(frame)
        self.set_jump(frame, NO_JUMP)
        return self.b.select(self.b.compare("less", CONTINUE, jump), jump, NO_JUMP)

    def needs(self, frame: Frame, liveness: Liveness, assigned: Any) -> Needs:
        at_head, result = frame.is_live(liveness.at_head), Place(frame, RESULT)
        likely = [frame.place(name) for name in sorted(assigned)]
        return Needs(lambda place: place != result and at_head(place), frame.is_live(liveness.after), likely)

    def for_each(
        self,
        turns: Turns,
        body: Callable[[Value], None],
        frame: Frame,
        liveness: Liveness,
        assigned: Any = (),
    ) -> Operand:
        def turn(number: Operand, is_sure: bool = False) -> Operand:
            body(turns.item(number))
            turns.check_length()
            return self.end_turn(frame)

        def unroll() -> Operand:
            code: Value = NO_JUMP
            for number in range(turns.count):
                goes_on = self.b.compare("equal", scalar(self.b, code), NO_JUMP)
                arms = (lambda number=number: weak(turn(number))), (lambda code=code: code)
                code = self.branch(goes_on, *arms, frame.is_live(liveness.at_head | liveness.after))
            self.was_true_loop = False
            return scalar(self.b, code)

        def attempt() -> Operand:
            return self.flow.loop(turns.count, turn, self.needs(frame, liveness, assigned))

        is_known = type(turns.count) is not Var
        is_few = is_known and turns.count <= _FEW_TURNS
        if _is_written_out(turns):
            return unroll()
        return self.or_unrolled(
            attempt, unroll if is_known and turns.count <= _MOST_UNROLLED else None, is_few
        )

    def unroll_while(self, turn: Callable[[Operand, bool], Operand]) -> Operand:
        for number in range(_MOST_UNROLLED):
            code = turn(number, False)
            if bounds(code)[0] != bounds(code)[1]:
                break
            if code:
                self.was_true_loop = False
                return code
        raise Unsupported("the number of its turns depends on the data")

    def or_unrolled(
        self, attempt: Callable[[], Operand], unroll: Callable[[], Operand] | None, is_few: bool
    ) -> Operand:
        """A short loop that cannot be a true one is written out, within the loop around it."""
        b, table, length = self.b, dict(self.state.table), len(self.b.block)
        scope, is_outermost = dict(b.scopes[-1]), b.block is self.flow.root and not self.flow.has_outermost
        try:
            if not self.tracer.is_innermost():
                raise Unsupported("it differentiates a function that has a long loop of its own")
            try:
                code, self.was_true_loop = attempt(), True
                return code
            except ListChangesLength as change:
                raise self.plan_growth(change) from None
        except (Unsupported, Restart) as problem:
            if unroll is None or is_outermost or (type(problem) is Restart and not is_few):
                raise
            self.state.table, b.scopes[-1], reason = table, scope, b.reason
            del b.block[length:]
            try:
                return unroll()
            except Unsupported:
                if not self.tracer.is_innermost():
                    raise
                b.reason = reason
                raise problem from None


def _is_written_out(turns: Turns) -> bool:
    return type(turns.count) is not Var and turns.count <= (_FEW_TURNS if turns.is_of_objects else 1)


def _is_keywords(closure: Closure, name: str) -> bool:
    return getattr(closure.scope.definition.args.kwarg, "arg", None) == name


def _is_temporary(place: Place, frame: Frame) -> bool:
    """Whether nothing can read a place once its function has returned."""
    return place.holder is frame and place.key not in frame.scope.shared
