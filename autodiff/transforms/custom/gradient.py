"""`custom_gradient`: a function that returns its own backward function beside its output."""

import inspect
from collections.abc import Iterator, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from autodiff.core.blocks import Block, block
from autodiff.core.errors import user_line
from autodiff.core.node import Node, primal
from autodiff.core.primitive import settle
from autodiff.core.progenitor import active, isolated
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.reflection.functions import closure_variables
from autodiff.reflection.reach import Reach
from autodiff.reflection.side_effects import SideEffects
from autodiff.transforms.arguments import Function, check_function, name_of
from autodiff.transforms.custom.captures import check_captured_slopes, replace_outputs
from autodiff.transforms.custom.quick_call import Quick, QuickCall, copied, is_real, plain_arguments
from autodiff.transforms.custom.rule_state import RuleState, SimpleState
from autodiff.transforms.custom.user_code import (
    Body,
    Call,
    CustomRuleError,
    UserCode,
    is_batched,
    is_differentiated,
)


class _Rerun(Body):
    def write(self, variable: Variable, value: Array) -> bool:
        raise RuntimeError("it assigns to a Variable, which a second run would do again")


class _Call(Call):
    """A call whose body has run once, on plain values. The Variables that it read follow its arguments.

    If the fast path has made that run already, `first` has its result and the Variables that it read.
    """

    def __init__(
        self,
        body: Function,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        first: tuple[Any, dict] | None = None,
    ) -> None:
        super().__init__(name_of(body), args, kwargs)
        self.body = body
        # Under another transform the body may run again, which must be as if for the first time.
        may_run_again = first is None and (len(active()) > 1 or is_batched(self.leaves))
        self.before = (
            SideEffects(Reach((body, kwargs, [x for x in self.leaves if not hasattr(x, "dtype")])))
            if may_run_again
            else None
        )
        with Body(tracked=False) as run:
            result, reads = first or (body(*self.rebuild(list(map(primal, self.leaves))), **self.kwargs), {})
            run.reads.update(reads)
            out, self.backward = self._checked(result)
            self.arrays = self.accept(out)
        captured = [variable.value for variable in closure_variables(self.backward).values()]
        if any(map(is_differentiated, (*self.arrays, *captured))):
            raise CustomRuleError(
                f"The custom_gradient {self.name} closes over a tracked value, for which its rule gives no "
                f"cotangent ({user_line()}).\nPass that value as an argument, or use ad.stop_gradient on it."
            )
        self.read = list(run.reads)
        self.variables = [v for v, value in run.reads.items() if v.trainable or is_differentiated(value)]
        self.takes_variables = _takes_variables(self.backward)
        if self.variables and not self.takes_variables:
            raise TypeError(
                f"{self.name} reads Variables, but its backward function has no `variables` parameter.\n"
                "Write `def backward(g, variables)` and return `cotangents, [one per variable]`."
            )
        self.leaves += run.reads.values()
        self.ran_on = [primal(leaf) for leaf in self.leaves if isinstance(leaf, Node)]
        self.is_checked = False
        self.has_drawn = bool(self.before and self.before.has_drawn())

    def _as_before(self) -> Block:
        """A block for another run of the body, which draws the same numbers and leaves no trace."""
        if self.before and (self.has_drawn or self.before.state.has_changed()):
            return self.before.undone()
        return Block()

    def _checked(self, result: Any) -> tuple[Any, Function]:
        if not (isinstance(result, tuple) and len(result) == 2 and callable(result[1])):
            raise TypeError(
                f"{self.name} is a custom_gradient, so it must return (output, backward function)."
            )
        return result

    def _block(self, kind: type[Body], leaves: Sequence[Any], *vectors: Any) -> Body:
        known = dict(zip(self.read, leaves[len(leaves) - len(self.read) :], strict=True))
        return kind(any(isinstance(value, Node) for value in (*leaves, *vectors)), known)

    def _is_first(self, operands: Sequence[Array]) -> bool:
        return all(given is first for given, first in zip(operands, self.ran_on, strict=True))

    def _rerun(self, operands: Sequence[Array]) -> tuple[list[Any], Any, tuple[Array, ...], Function]:
        """The body's arguments, its output, the arrays in that, and its backward function."""
        leaves = self.fill(operands)
        with self._block(_Rerun, leaves):
            args = self.rebuild(leaves)
            result, backward = self._checked(self.body(*args, **self.kwargs))
            return args, result, self.accept(result), backward

    def run(self, operands: Sequence[Array]) -> tuple[Array, ...]:
        """The outputs at these operands."""
        if self._is_first(operands):
            return self.arrays
        with self._as_before():
            return self._rerun(operands)[2]

    @block
    def _probe(self, operands: Sequence[Array]) -> Iterator[tuple[Any, Function]]:
        with self._as_before():
            yield self._rerun(operands)[1::2]

    def _backward_at(self, operands: Sequence[Array], out: Sequence[Array]) -> Function:
        """A backward function whose captures are tracked as the operands and the outputs are."""
        args, result, arrays, backward = self._rerun(operands)
        for again, first in zip(arrays, out, strict=True):
            if not np.allclose(primal(again), primal(first), rtol=1e-5, atol=1e-12, equal_nan=True):
                raise RuntimeError("it gave another output when it ran again")
        replace_outputs(backward, args, result, self.output(out))
        return backward

    def pull(self, g: Sequence[Array], out: Sequence[Array], operands: Sequence[Array]) -> list[Array]:
        if self._is_first(operands):
            return self._pull(self.backward, g, out, operands)
        if not self.is_checked and any(moving := list(map(is_differentiated, operands))):
            with isolated():
                check_captured_slopes(self._probe, list(map(primal, operands)), moving)
            self.is_checked = True
        with self._as_before():
            return self._pull(self._backward_at(operands, out), g, out, operands)

    def _pull(self, backward: Function, g: Sequence[Array], out: Array, operands: Array) -> list[Array]:
        with self._block(Body, self.fill(operands), *g):
            keywords = {"variables": list(self.variables)} if self.takes_variables else {}
            result = backward(self.cotangent(g, out), **keywords)
        return self.accept_cotangents(result, operands)

    def accept_cotangents(self, result: Any, operands: Sequence[Array]) -> list[Array]:
        """The checked cotangents of the operands, from what the backward function returned."""
        result, of_variables = self._split(result) if self.takes_variables else (result, {})
        if self.count == 1 and not (self.has_lone_array and type(result) is tuple):
            result = (result,)
        elif self.count == 0 and result is None:
            result = ()
        parts = self.spread(result, self.body) + [of_variables.get(id(v)) for v in self.read]
        return self.shares(parts, operands)

    def _split(self, result: Any) -> tuple[Any, dict[int, Any]]:
        sequences = (tuple, list)
        is_pair = isinstance(result, sequences) and len(result) == 2 and isinstance(result[1], sequences)
        if is_pair and len(result[1]) == len(self.variables):
            return result[0], dict(zip(map(id, self.variables), result[1], strict=True))
        if not self.variables:
            return result, {}
        raise ValueError(
            f"The backward function of {self.name} must return `cotangents, [one per variable]`, with a list "
            f"of {len(self.variables)} for the Variables that the body read."
        )


def _is_simple(result: Any) -> bool:
    """Whether a body has returned one real array, and a backward function that takes only its cotangent."""
    is_pair = type(result) is tuple and len(result) == 2 and callable(result[1])
    return is_pair and is_real(result[0]) and not _takes_variables(result[1])


def _takes_variables(backward: Function) -> bool:
    code = getattr(backward, "__code__", None)
    if code is not None and not hasattr(backward, "__wrapped__"):
        return "variables" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    try:
        return "variables" in inspect.signature(backward).parameters
    except (TypeError, ValueError):
        return False


class CustomGradient(UserCode):
    """The primitive behind one decorated function."""

    inline = True

    def __init__(self, name: str) -> None:
        super().__init__(lambda *operands, call: call.run(operands), name, register=False)

    def pull(self, g: Sequence[Array], out: Sequence[Array], args: Sequence[Array], call: Any) -> list[Array]:
        return call.pull(g, out, args)


def custom_gradient(f: Function) -> Function:
    """Decorate a function that returns ``(output, backward)``, so that `backward` is its derivative.

    The body sees plain arrays, so it may call any code. ``backward(g)`` returns one cotangent per
    positional argument, in a tuple when there are several. If the body reads Variables, the form is
    ``backward(g, variables)``, and it returns ``cotangents, [one per variable]``.

    When `backward` is itself differentiated, the body runs again on tracked values, so that what it
    captured is tracked too. A captured output keeps the custom rule, but any other captured value has the
    derivative of the code that computed it. Forward mode needs a `backward` that can be tracked and is
    linear in `g`.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> @ad.custom_gradient
    ... def clip_gradient(x):
    ...     return x, lambda g: np.clip(g, -1, 1)
    >>> print(ad.grad(lambda x: 5 * clip_gradient(x))(2.0))
    1.0
    """
    check_function(f, "custom_gradient")
    quick = Quick(primitive := CustomGradient(name_of(f)))

    @wraps(f)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        first = None
        if not kwargs and (simple := plain_arguments(args)):
            (tape, values), run = simple, Body(tracked=False)
            try:  # a `with` statement, at less cost. If Ctrl-C skips its end, that of the tape follows.
                run.begin()
                first = f(*map(copied, values)), run.reads
            finally:
                run.end(None)
            run.review()
            if not run.reads and _is_simple(first[0]):
                out, backward = copied(first[0][0]), first[0][1]
                state: Any = SimpleState(backward)
                if state.is_complete or not (state := RuleState(backward, (f, args))).has_nodes:
                    make_general = partial(_Call, f, kwargs={}, first=((out, backward), {}))
                    return QuickCall(values, backward, state, make_general).record(tape, quick, args, out)
        call = _Call(f, args, kwargs, first)
        if call.ran_on:
            call.state = RuleState(call.backward, (f, args, kwargs))
        arrays = primitive(*(operands := call.take_operands()), call=call)
        primitive.check_output(arrays, operands, call)
        return call.output([settle(array) for array in arrays])

    return wrapper
