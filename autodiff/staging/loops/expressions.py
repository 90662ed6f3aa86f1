"""Tracing expressions from their syntax trees."""

import ast
import builtins
from collections.abc import Callable, Sequence
from typing import Any

from autodiff.compiler.loops.statements import Operand
from autodiff.staging.loops import calls, containers, objects, text
from autodiff.staging.loops.containers import Comprehension
from autodiff.staging.loops.frames import JUMP, NO_JUMP, Closure, Frame, scope_of
from autodiff.staging.loops.lists import Listing, Rows
from autodiff.staging.loops.state import Place
from autodiff.staging.loops.syntax import Liveness, assigned_in
from autodiff.staging.loops.tracing import Tracing
from autodiff.staging.loops.values import UNBOUND, Unsupported, Value, weak


class Expressions(Tracing):
    def assign(self, target: ast.expr, value: Value, frame: Frame) -> None:
        raise NotImplementedError

    def for_each(
        self, turns: Any, body: Callable[[Value], None], frame: Frame, liveness: Liveness
    ) -> Operand:
        raise NotImplementedError

    def call(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        return calls.call(self, function, list(args), kwargs)

    def evaluate(self, node: Any, frame: Frame) -> Value:
        return self.force(self.lazily(node, frame))

    def lazily(self, node: Any, frame: Frame) -> Value:
        """The value of an expression, which may still be a `Choice`."""
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                place = frame.place(node.id)
                is_built_in = type(place.holder) is dict and self.state.get(place) is UNBOUND
                return vars(builtins)[node.id] if is_built_in else self.variable(place)
            case ast.BinOp():
                left, right = self.evaluate(node.left, frame), self.evaluate(node.right, frame)
                return self.made_by(node, objects.binary(self, type(node.op), left, right))
            case ast.UnaryOp() if not isinstance(node.op, ast.Not):
                return objects.unary(self, type(node.op), self.evaluate(node.operand, frame))
            case ast.UnaryOp():
                return weak(self.test(node, frame))
            case ast.Subscript():
                found = containers.item(
                    self, self.evaluate(node.value, frame), self.evaluate(node.slice, frame)
                )
                return self.made_by(node, found)
            case ast.Slice():
                return slice(
                    *[part and self.evaluate(part, frame) for part in (node.lower, node.upper, node.step)]
                )
            case ast.Attribute():
                return objects.attribute(self, self.evaluate(node.value, frame), frame.mangled(node.attr))
            case ast.Call():
                return self.made_by(node, self.call_expression(node, frame))
            case ast.Tuple():
                return tuple(self.spread(node.elts, frame))
            case ast.List():
                return self.new_list(self.spread(node.elts, frame), node)
            case ast.Dict():
                return self.state.born(self.pairs(node.keys, node.values, frame))
            case ast.Compare():
                return self.compare(self.lazily(node.left, frame), node, 0, frame)
            case ast.BoolOp():
                return self.boolean(node, 0, frame)
            case ast.IfExp():
                arms = (lambda: self.lazily(node.body, frame)), (lambda: self.lazily(node.orelse, frame))
                return self.branch(self.test(node.test, frame), *arms)
            case ast.NamedExpr() if frame.parent is None or frame.scope is not frame.parent.scope:
                self.assign(node.target, value := self.lazily(node.value, frame), frame)
                return value
            case ast.Lambda():
                return self.define(node, frame)
            case ast.ListComp():
                return self.collect(Comprehension(node, frame), node)
            case ast.DictComp():
                pair = ast.copy_location(ast.Tuple([node.key, node.value]), node)
                pairs = self.collect(Comprehension(ast.ListComp(pair, node.generators), frame), node)
                return self.state.born({self.known(k): v for k, v in containers.items_of(self, pairs)})
            case ast.JoinedStr():
                return text.joined(self, [self.formatted(part, frame) for part in node.values])
            case ast.Set():
                return frozenset(self.known(tuple(self.spread(node.elts, frame))))
        raise Unsupported(f"it has the expression `{ast.unparse(node)[:40]}`")

    def made_by(self, node: ast.expr, value: Value) -> Value:
        """A list that an operation has just made goes by the expression, should it have to be in memory."""
        is_fresh = type(value) is containers.NewList
        return self.new_list(value, node) if is_fresh else value

    def spread(self, nodes: Sequence[ast.expr], frame: Frame) -> list[Value]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += containers.items_of(self, self.evaluate(node.value, frame))
            else:
                values.append(self.lazily(node, frame))
        return values

    def pairs(self, keys: Sequence[Any], nodes: Sequence[ast.expr], frame: Frame) -> dict[Any, Value]:
        found: dict[Any, Value] = {}
        for key, node in zip(keys, nodes, strict=True):
            if key is None:
                found |= self.state.contents(self.evaluate(node, frame))
            else:
                key = key if type(key) is str else self.known(self.evaluate(key, frame))
                found[key] = self.lazily(node, frame)
        return found

    def call_expression(self, node: ast.Call, frame: Frame) -> Value:
        function = self.evaluate(node.func, frame)
        if function is super and not node.args:
            first = frame.scope.definition.args.args[0].arg
            return super(self.variable(frame.place("__class__")), self.variable(frame.place(first)))
        if node.args and isinstance(node.args[0], ast.GeneratorExp):
            args = [Comprehension(node.args[0], frame), *self.spread(node.args[1:], frame)]
        else:
            args = self.spread(node.args, frame)
        kwargs = self.pairs(
            [each.arg for each in node.keywords], [each.value for each in node.keywords], frame
        )
        outer, self.site, self.caller = self.site, (*self.site, node), frame.caller(node.lineno)
        try:
            return self.call(function, args, kwargs)
        finally:
            self.site = outer

    def define(self, node: ast.FunctionDef | ast.Lambda, frame: Frame) -> Closure:
        defaults = [self.lazily(default, frame) for default in node.args.defaults]
        pairs = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
        named = {each.arg: self.lazily(default, frame) for each, default in pairs if default}
        return self.state.born(Closure(scope_of(node), frame.function, frame, defaults, named))

    def formatted(self, node: Any, frame: Frame) -> Value:
        if isinstance(node, ast.Constant):
            return node.value
        spec = self.evaluate(node.format_spec, frame) if node.format_spec else ""
        return text.formatted(self, self.evaluate(node.value, frame), node.conversion, spec)

    # Truths
    def test(self, node: ast.expr, frame: Frame) -> Operand:
        """The truth of an expression."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return self.b.negate(self.test(node.operand, frame))
        if not isinstance(node, ast.BoolOp):
            return objects.truth(self, self.lazily(node, frame))
        is_and, result = isinstance(node.op, ast.And), self.test(node.values[0], frame)
        for part in node.values[1:]:
            arms = (lambda part=part: weak(self.test(part, frame))), (lambda: not is_and)
            result = objects.truth(self, self.branch(result, *(arms if is_and else arms[::-1])))
        return result

    def boolean(self, node: ast.BoolOp, position: int, frame: Frame) -> Value:
        value = self.lazily(node.values[position], frame)
        if position == len(node.values) - 1:
            return value
        arms = (lambda: self.boolean(node, position + 1, frame)), (lambda: value)
        return self.branch(
            objects.truth(self, value), *(arms if isinstance(node.op, ast.And) else arms[::-1])
        )

    def compare(self, left: Value, node: ast.Compare, position: int, frame: Frame) -> Value:
        right = self.lazily(node.comparators[position], frame)
        result = objects.compare(self, type(node.ops[position]), left, right)
        if position == len(node.ops) - 1:
            return result
        arms = (lambda: self.compare(right, node, position + 1, frame)), (lambda: result)
        return self.branch(objects.truth(self, result), *arms)

    # Comprehensions
    def fold(
        self, items: Value, start: Value, step: Callable[[Value, Value], Value], counts: Any = None
    ) -> Value:
        """The last of ``total = step(total, item)``, over a comprehension or anything that `for` takes.

        The list `counts` is given the number of turns of each loop, or None where some are skipped.
        """
        counts = [] if counts is None else counts
        is_lazy = type(items) is Comprehension
        parent, clauses = (items.frame, items.node.generators) if is_lazy else (self.frame, [])
        names = assigned_in(*[clause.target for clause in clauses])
        frame = self.state.born(Frame(parent.scope, names, parent.function, {}, parent, parent.site))
        total = Place(frame, ".total")
        self.state.set(total, start)
        self.state.set(Place(frame, JUMP), NO_JUMP)

        def add(item: Value) -> None:
            self.state.set(total, step(self.state.get(total), item))

        def run_clause(position: int) -> None:
            if position == len(clauses):
                return add(self.lazily(items.node.elt, frame))
            clause = clauses[position]
            outer = assigned_in(*[each.target for each in clauses[:position]])

            def turn(item: Value) -> None:
                self.assign(clause.target, item, frame)
                wanted = not clause.ifs or self.test(ast.BoolOp(ast.And(), clause.ifs), frame)
                self.branch(wanted, lambda: run_clause(position + 1), lambda: None, frame.is_live(outer))

            turns = containers.turns_of(self, self.evaluate(clause.iter, frame if position else parent))
            counts.append(None if clause.ifs else turns.count)
            self.for_each(turns, turn, frame, Liveness(outer, outer))

        if is_lazy:
            run_clause(0)
        else:
            counts.append((turns := containers.turns_of(self, items)).count)
            self.for_each(turns, add, frame, Liveness(frozenset()))
        return self.state.get(total)

    def collect(self, items: Value, node: Any) -> Value:
        """``list(items)``. If it is in memory and its length is known, that length is fixed."""
        found, counts = self.new_list([], node), []  # type: tuple[Value, list[Operand]]
        self.fold(items, None, lambda _, item: containers.append(self, found, item), counts)
        plan = self.plans.get((*self.site, node))
        is_known = plan and not plan.is_one_of_several and len(counts) == 1 and type(counts[0]) is int
        return Listing(Rows(found.rows.form, counts[0]), found.columns) if is_known else found
