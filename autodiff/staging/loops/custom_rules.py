"""Functions with a rule of their own, in a traced loop.

A function of scalars whose rule is linear in its cotangent is traced, and so is the rule, which gives its
slopes. Any other is called through Python on each turn, and so is its rule.
"""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from autodiff.compiler.loops.analysis import sources_of
from autodiff.compiler.loops.arrays import View
from autodiff.compiler.loops.builder import is_same
from autodiff.compiler.loops.statements import Block, Let, Operand, Var, walk
from autodiff.core.progenitor import active
from autodiff.numpy.containers import flatten
from autodiff.reflection.reach import Reach
from autodiff.staging.loops.tracing import Tracing, leaves, mapped
from autodiff.staging.loops.values import FLOAT, Number, Unsupported, Value, dtype_of, is_number, scalar
from autodiff.transforms.custom.primitive import UserPrimitive


def has_custom_rule(function: Any) -> bool:
    module = getattr(function, "__globals__", {}).get("__name__")
    is_wrapper = module == "autodiff.transforms.custom.gradient" and hasattr(function, "__wrapped__")
    return is_wrapper or type(function) is UserPrimitive


def call_with_rule(t: Tracing, function: Any, args: list[Value], kwargs: dict[str, Value]) -> Value:
    if not t.tracer.is_innermost():
        raise Unsupported("it differentiates a function that has a custom rule")
    b, table, length, scope = t.b, dict(t.state.table), len(t.b.block), dict(t.b.scopes[-1])
    is_first_order = sum(each.differentiates for each in active()) <= 1
    if is_first_order and not kwargs and all(map(is_number, args)):
        try:
            return _traced(t, function, args)
        except (Unsupported, Exception):
            t.state.table, b.scopes[-1] = table, scope
            del b.block[length:]
    return _through_python(t, function, args, kwargs)


def _traced(t: Tracing, function: Any, args: list[Value]) -> Value:
    b = t.b
    if type(function) is not FunctionType:
        out = _through_python(t, function.__wrapped__, [_detached(t, x) for x in args], {})
        rule = t.world.read(function._rules, "vjp_rule")

        def pull(g: Value) -> Value:
            return t.call(rule, [g, out, *args], {})

    else:
        out, backward = t.call(vars(function)["__wrapped__"], args, {})

        def pull(g: Value) -> Value:
            return (
                shares if type(shares := t.call(backward, [g], {})) is tuple or len(args) > 1 else (shares,)
            )

    out = t.force(out)
    with b.apart() as trial:
        probe = Var(float)
        shares = [t.force(x) for x in pull(Number(probe, FLOAT))]
    operands = [0.0 if x is None else scalar(b, x) if is_number(x) else None for x in shares]
    if not (
        is_number(out)
        and dtype_of(out) == FLOAT
        and len(shares) == len(args)
        and _is_linear(trial, probe, operands)
    ):
        raise Unsupported("its rule is not linear in one number")
    result = b.apply("stop_gradient", scalar(b, out))
    for x, slope in zip(args, pull(FLOAT.type(1)), strict=True):
        if type(x) is Number and x.dtype.kind == "f" and slope is not None:
            result = b.apply("ruled", result, x.operand, scalar(b, t.force(slope)))
    t.has_custom_rules = True
    return Number(result, FLOAT)


def _detached(t: Tracing, x: Value) -> Value:
    is_float = type(x) is Number and x.dtype.kind == "f"
    return Number(t.b.apply("stop_gradient", x.operand), x.dtype, x.is_weak) if is_float else x


def _is_linear(block: Block, g: Var, results: Sequence[Operand]) -> bool:
    linear = {g}

    def is_so(x: Operand) -> bool:
        return x in linear if type(x) is Var else is_same(x, 0.0) or is_same(x, 0)

    for s in walk(block):
        if linear.isdisjoint(sources_of(s)):
            continue
        name, operands = (s.operation, s.operands) if type(s) is Let else ("", ())
        flags = [type(x) is Var and x in linear for x in operands]
        if not (
            (name in ("add", "subtract", "negative", "same") and all(map(is_so, operands)))
            or (name in ("multiply", "chain") and sum(flags) == 1)
            or (name == "divide" and not flags[1])
            or (name in ("select", "where") and all(map(is_so, operands[1:])))
        ):
            return False
        linear.add(s.var)
    return all(map(is_so, results))


def _through_python(
    t: Tracing, function: Callable[..., Any], args: list[Value], kwargs: dict[str, Value]
) -> Value:
    """It is called again by the backward loop, so it must be free of effects. Only a recording can tell."""
    if not t.world.is_recording:
        raise Unsupported("it calls a function with a custom rule, which may have effects")
    given = t.resolved(tuple(args)), {name: t.resolved(x) for name, x in kwargs.items()}
    structures: list[Any] = []

    def run(*arrays: Any) -> tuple:
        remaining = iter(arrays)
        positional, named = mapped(lambda x: next(remaining) if type(x) in (Number, View) else x, given)
        results, structure = flatten(function(*positional, **named))
        structures[:] = [structure]
        return tuple(results)

    t.world.note_opaque(function)
    t.untraced[id(function)] = Reach(function, thorough=True)
    values = [x for x in leaves(given) if type(x) in (Number, View)]
    results = t.tracer.call(run, values, getattr(function, "__name__", "a function"))
    return t.taken_from(structures[0].unflatten([t.tracer.node(x) for x in results]))
