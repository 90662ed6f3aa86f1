"""`primitive`: a function that we cannot look into, with rules that its author supplies."""

from collections.abc import Sequence
from functools import partial, update_wrapper
from types import MethodType
from typing import Any

import numpy as np

from autodiff.core.node import layers
from autodiff.core.primitive import settle
from autodiff.core.progenitor import Bearing
from autodiff.core.spaces import Array, space_of
from autodiff.numpy.containers import flatten, flatten_like
from autodiff.primitives.kinds import vjp_from_jvp
from autodiff.primitives.transposition import NotLinearError
from autodiff.transforms.arguments import Function, check_function, name_of
from autodiff.transforms.boundary import check_vector, derivative_space, numeric, release
from autodiff.transforms.custom.answers import answered
from autodiff.transforms.custom.rule_state import RuleState
from autodiff.transforms.custom.user_code import Body, Call, CustomRuleError, UserCode, is_batched, item_key


class _Rules(UserCode):
    """The primitive behind one `UserPrimitive`."""

    def __init__(self, fn: Function) -> None:
        super().__init__(self._run, name_of(fn), register=False)
        self.fn = fn
        self.vjp_rule: Function | None = None
        self.jvp_rule: Function | None = None

    def _run(self, *operands: Array, call: Call) -> tuple[Array, ...]:
        with Body(tracked=False) as block:
            ask = partial(self.fn, *call.rebuild(call.fill(operands)), **call.kwargs)
            arrays = call.accept(answered(self.fn, operands, ask))
        if call.read_by_rules and call.state and call.state.state.has_changed():
            call.item_states[item_key(operands)] = RuleState(call.read_by_rules)
        return block.plain_results(arrays, self.name, "argument")

    def _check_rules(self) -> None:
        if self.vjp_rule is None and self.jvp_rule is None:
            raise CustomRuleError(
                f"The primitive {self.name} has no derivative. Give it one with defvjp or defjvp."
            )

    def pull(self, g: Sequence[Array], out: Sequence[Array], args: Sequence[Array], call: Any) -> list[Array]:
        rule: Any = self.vjp_rule
        result = rule(call.cotangent(g, out), call.output(out), *call.rebuild(call.fill(args)), **call.kwargs)
        return call.shares(call.spread(result, self.fn), args)

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        self._check_rules()
        if self.vjp_rule is not None:
            return super().vjp(g, out, args, options, tracked)
        try:
            return vjp_from_jvp(self, g, out, args, options, tracked, check=True)
        except NotLinearError as error:
            raise CustomRuleError(
                f"{self.name} has no reverse mode. That needs a JVP rule that can be tracked and is "
                f"linear in its tangents, but {error}.\nUse forward mode, or add a rule with defvjp."
            ) from error

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        self._check_rules()
        if self.jvp_rule is None:
            return super().jvp(tangents, out, args, options)
        return self.apply(self.push, tangents, out, args, options["call"])

    def push(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], call: Any) -> list[Array]:
        """Run the user's forward rule."""
        rule: Any = self.jvp_rule
        leaves = call.fill(args)
        given = dict(zip(call.places, tangents, strict=True))
        filled = [_zero(leaf) if given.get(k) is None else settle(given[k]) for k, leaf in enumerate(leaves)]
        result = rule(tuple(call.rebuild(filled)), call.output(out), *call.rebuild(leaves), **call.kwargs)
        what = f"The tangent that the rule of {self.name} returns"
        parts = flatten_like(call.outputs.structure, result, what)
        parts = [part for part, present in zip(parts, call.outputs.values, strict=True) if present]
        pairs = zip(parts, map(space_of, out), strict=True)
        return [
            release(check_vector(t, space, what)) if t is not None and space.inexact else None
            for t, space in pairs
        ]


def _zero(leaf: Any) -> Array:
    space = derivative_space(numeric(leaf))
    return space and space.zeros()[()]


class UserPrimitive:
    """A function with derivative rules of its own. See `primitive`."""

    def __init__(self, fn: Function) -> None:
        update_wrapper(self, fn, updated=())
        self._rules = _Rules(fn)

    def __call__(self, *args: Any, **options: Any) -> Any:
        call = Call(self._rules.name, args, options)
        operands, rules = call.take_operands(), (self._rules.vjp_rule, self._rules.jvp_rule)
        if not (operands and any(rules)):
            return call.output([settle(array) for array in self._rules(*operands, call=call)])
        # The arrays among the arguments are copies already, but an object such as `self` is not.
        given = [*call.leaves, *flatten(call.kwargs)[0]] if options else call.leaves
        read = rules, *[leaf for leaf in given if type(leaf) is not np.ndarray]
        if is_batched(operands):
            call.state, call.read_by_rules = RuleState(read), read
        recorders = [
            layer.progenitor for x in operands for layer in layers(x) if layer.progenitor.transparent
        ]
        before = RuleState(read).state if recorders else None
        arrays = self._rules(*operands, call=call)
        for recorder in recorders if before and before.has_changed() else ():
            recorder.notice(f"what {self._rules.name} stores for its rule", Bearing.REPLAY)
        call.state, call.read_by_rules = call.state or RuleState(read), None
        self._rules.check_output(arrays, operands, call)
        return call.output([settle(array) for array in arrays])

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return repr(self._rules)

    def defvjp(self, rule: Function) -> Function:
        """Set ``rule(g, out, *args, **options)``. It returns a tuple: a cotangent or None per argument."""
        check_function(rule, "defvjp")
        self._rules.vjp_rule = rule
        return rule

    def defjvp(self, rule: Function) -> Function:
        """Set ``rule(tangents, out, *args, **options)``, which returns the tangent of the output.

        `tangents` is a tuple, with zeros for the arguments that are not tracked.
        """
        check_function(rule, "defjvp")
        self._rules.jvp_rule = rule
        return rule


def primitive(fn: Function) -> UserPrimitive:
    """Make a primitive of a function that only ever sees plain arrays: C, SciPy or numba code will do.

    Give it a rule with `defvjp` or `defjvp`. Either one gives the other mode too, if it can be tracked
    and is linear in its cotangent or tangents. Keyword arguments are not differentiated.

    Examples
    --------
    >>> import math, numpy as np, autodiff as ad
    >>> erf = ad.primitive(math.erf)
    >>> @erf.defvjp
    ... def _(g, out, x):
    ...     return (g * 2 / np.sqrt(np.pi) * np.exp(-x * x),)
    >>> print(round(ad.grad(ad.grad(erf))(1.0), 6))
    -0.830215
    """
    check_function(fn, "primitive")
    return UserPrimitive(fn)
