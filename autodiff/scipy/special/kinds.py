"""How a special function becomes a primitive, and how one of SciPy's ufuncs finds it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import is_weak
from autodiff.numpy.dispatch import IMPLEMENTATIONS
from autodiff.primitives.batching import by_broadcasting
from autodiff.primitives.inner_passes import push
from autodiff.primitives.kinds import Elementwise, General, Rule, chain, or_zeros
from autodiff.primitives.shapes import cast


def _at_pole(out: Array, *args: Array) -> Array:
    return np.isinf(out)


class Special(Elementwise):
    """An elementwise function whose partials go by the names of its arguments. None means no derivative.

    A ufunc is registered for dispatch. Any other function is ours, and sees plain arrays of one shape
    in double precision, so it may choose a method for each element by its value.
    """

    def __init__(
        self,
        function: Rule,
        title: str | None = None,
        /,
        *,
        singular: Rule | None = None,
        in_powers: Rule | None = None,
        **partials: Rule | None,
    ) -> None:
        self.title, self.parameters = title or function.__name__.strip("_"), list(partials)
        if isinstance(function, np.ufunc):
            IMPLEMENTATIONS[function] = self._promoting
        else:
            function = _in_double_precision(function)
        super().__init__(
            function, *partials.values(), name=f"special_{self.title}", singular=singular or _at_pole
        )
        self.in_powers = in_powers

    def _partial(self, position: int) -> Rule:
        if self.partials[position] is None:
            raise LostDerivativeError(
                f"{self.title} has no derivative with respect to its argument {self.parameters[position]}, "
                f"which is tracked ({user_line()}).\nPass a plain value, or ad.stop_gradient of it, there."
            )
        return super()._partial(position)

    def _promoting(self, *args: Any) -> Array:
        """Call with the operands in one dtype, since a rule may compute with one of them alone."""
        operands = [settle(arg) for arg in args]
        typed = [k for k, x in enumerate(operands) if hasattr(x, "dtype") and not is_weak(x)]
        dtype = np.result_type(*[operands[k].dtype for k in typed], 0.0)
        for k in typed:
            if self.partials[k] is not None and operands[k].dtype != dtype:
                operands[k] = cast(operands[k], dtype=dtype) if len(typed) > 1 else operands[k]
        return self(*operands)


def _in_double_precision(function: Rule) -> Rule:
    def run(*args: Array) -> Array:
        dtype = np.result_type(*args, 0.0)
        arrays = np.broadcast_arrays(*[np.asarray(arg, np.promote_types(dtype, float)) for arg in args])
        with np.errstate(all="ignore"):
            result = function(*map(np.atleast_1d, arrays))
            return result.astype(dtype, copy=False).reshape(arrays[0].shape)[()]

    return run


def derivatives(function: Rule) -> Callable[[int], Special]:
    """The primitives for each order `n` of derivative, given ``function(n, x)`` that computes any of them.

    This is for functions whose rule, when written with the function itself, is a difference that cancels.
    """

    @cache
    def of_order(n: int) -> Special:
        title = f"{function.__name__.strip('_')}_{n}"
        return Special(lambda x: function(n, x), title, x=lambda out, x: of_order(n + 1)(x))

    return of_order


def with_tangent(ufunc: np.ufunc, jvp: Rule) -> None:
    """Register a ufunc by its JVP, as `General` takes it. This serves those with several results."""
    name = f"special_{ufunc.__name__.strip('_')}"
    IMPLEMENTATIONS[ufunc] = General(ufunc, jvp, name=name, batch=by_broadcasting)


def by_formula(ufunc: np.ufunc, formula: Rule) -> None:
    """Register a ufunc that equals a formula in other functions. Its value is still the ufunc's."""
    with_tangent(ufunc, lambda tangents, out, *args: push(formula, args, tangents)[1])


def by_inverse(ufunc: np.ufunc, function: Rule, position: int) -> None:
    """Register the ufunc that undoes `function` in the argument at `position`, while the others are held."""
    with_tangent(ufunc, partial(inverse_tangent, function, position))


def inverse_tangent(
    function: Rule, position: int, tangents: Sequence[Array], out: Array, *args: Array
) -> Array:
    """The JVP of such an inverse, by the implicit function theorem."""
    at = lambda items, item: [*items[:position], item, *items[position + 1 :]]
    slope = push(function, at(args, out), at([None] * len(args), np.ones_like(out)))[1]
    drift = push(function, at(args, out), at(tangents, None))[1]
    return chain(or_zeros(tangents[position], out) - drift, 1.0 / slope)
