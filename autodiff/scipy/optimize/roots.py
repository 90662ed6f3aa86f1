"""Root finders: the residual is zero at the answer."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.forward import Forward
from autodiff.core.node import primal
from autodiff.core.primitive import settle
from autodiff.core.progenitor import following, isolated
from autodiff.core.spaces import Array, space_of
from autodiff.core.tape import Tape
from autodiff.fastpath.scalar_forward import ScalarForward
from autodiff.methods.implicit.inverse import DENSE, Jacobian
from autodiff.numpy.loading import load
from autodiff.reflection.closures import Closure, with_closure
from autodiff.scipy.found_values import with_derivative_of, without_derivative
from autodiff.scipy.optimize.answers import (
    Condition,
    answer_in,
    arguments_in,
    follow,
    function_in,
    is_followed,
    reach_in,
    reach_of,
    with_fields,
)
from autodiff.scipy.optimize.fitting import Squares
from autodiff.scipy.plain_steps import on_values, writable
from autodiff.transforms.arguments import Function


class _Root(Condition):
    def __init__(
        self, function: Function, args: tuple, has_slope: bool = False, is_fixed: bool = False
    ) -> None:
        self.function, self.args, self.has_slope, self.is_fixed = function, args, has_slope, is_fixed

    def __call__(self, x: Array) -> Array:
        out = self.function(x, *self.args)
        out = settle(out[0] if self.has_slope else out)
        return out - x if self.is_fixed else out

    def residual(self, z: Array, sides: Array) -> Array:
        out = self(x := self.point(z))
        return self.layout.pack(np.reshape(out, np.shape(x)), "The residual")


def _push(root: _Root, x: Array, v: Array) -> tuple[Array, Array]:
    with ScalarForward() as forward:
        (value,), (tangent,) = forward.unwrap([root(forward.pair(x.copy(), v))])
    return value, np.float64(0) if tangent is None else tangent


def _linearised(root: _Root, x: Array, v: Array, is_coupled: bool) -> tuple[Array, Function] | None:
    """The residual, and what divides by the Jacobian. `v` tests that uncoupled equations are so."""
    if is_coupled:
        jacobian = Jacobian(root, x)
        matrix = jacobian.matrix()
        is_regular = np.isfinite(matrix).all() and np.linalg.cond(matrix) < 1e8
        return (jacobian.value, partial(np.matmul, np.linalg.inv(matrix))) if is_regular else None
    value, slopes = _push(root, x, space_of(x).ones())
    is_diagonal = not x.ndim or np.allclose(_push(root, x, v)[1], slopes * v, 1e-12, 0)
    return (value, lambda r: r / slopes) if is_diagonal else None


def _simple_root(root: _Root, x: Array, is_coupled: bool) -> tuple[Array, Function] | None:
    """`x` to all its digits, and what divides by the Jacobian there, if it is plainly a simple root."""
    v = x * (1.5 + np.cos(np.arange(x.size)).reshape(x.shape) / 2) if x.ndim else x
    for tolerance, reach in ((1e-14, 1e-6), (1e-11, 0.0)):  # after a step, rounding is all that is left
        if (found := _linearised(root, x, v, is_coupled)) is None:
            return None
        value, divide = found
        error = (abs(step := divide(value)) / abs(x)).max()
        if error < tolerance:
            drift = divide(_push(root, x + 1e-6 * v, v)[1] + 0 * value) - v
            return (x, divide) if (abs(drift) < 1e-3 * abs(x)).all() else None
        if not error < reach:
            break
        x = x - step
    return None


def _first_order(root: _Root, x: Array, residual: Array, is_coupled: bool) -> Array | None:
    """A shortcut for a real root under a single derivative. None where it does not apply."""
    stack, space = following(), space_of(x)
    if len(stack) != 1 or not isinstance(stack[0], Tape | Forward) or space.dtype != float:
        return None
    if (
        space_of(residual) != space
        or not space.size
        or (is_coupled and (space.ndim > 1 or space.size > DENSE))
    ):
        return None
    if (found := on_values(_simple_root, root, start := np.asarray(x)[()], is_coupled)) is None:
        return None
    residual = residual if found[0] is start else root(_copied(found[0]))
    return x - found[1](residual - primal(residual))


def _copied(x: Array) -> Array:
    return writable(x.copy()) if isinstance(x, np.ndarray) else x


def _is_step(root: _Root, x: Array, residual: Array) -> bool:
    """Whether a bracket has closed in on the step of a function such as ``1 if x > a else -1``."""
    return residual != 0 and any(root(x + sign * 1e-6 * (abs(x) + 1e-6)) == residual for sign in (-1, 1))


def _margin(x: Array, root: _Root) -> Array:
    """By how much the comparison behind a step holds. The step moves with the root of that."""
    return load("autodiff.scipy.integrate.switches").nearest_margin(root, x)[0]


def _on_other_step(name: str, given: Mapping[str, Any], x: Array, closure: Closure) -> Array:
    """A root on the step of a rounding or a search. If a tracked value moves that, it has no derivative."""
    values, place = closure.take_values(), primal(x)
    xtol, rtol = (primal(given.get(key) or 0.0) for key in ("xtol", "rtol"))
    gap = 2 * (xtol + 1e-11 + (rtol + 1e-6) * abs(place))

    def residual(x: float, *values: Array) -> Array:
        with closure.holding(values) as (function, args):
            return np.float64(1) * function(x, *args)

    jumps, plain = load("autodiff.scipy.integrate.switches").jumps, list(map(primal, values))
    with isolated():
        moves = any(jumps(residual, [place - gap, place + gap], lambda x: plain, [True] * len(plain)))
    message = (
        f"{name} stopped at a jump that comes from no comparison, so its result has no derivative "
        f"({user_line()}).\nWrite the step with < or >, or interpolate across it."
    )
    return without_derivative(x, sum(np.sum(np.real(v)) for v in values), message=message) if moves else x


def find_root(name: str, result: Any, given: Mapping[str, Any]) -> Any:
    has_slope = any(not callable(x) and x for x in map(given.get, ("jac", "fprime", "fprime2")))
    root = _Root(function_in(given), arguments_in(name, given), has_slope, name == "fixed_point")
    x = answer_in(result)
    if not is_followed(residual := root(_copied(x))):
        if not (("a" in given or "bracket" in given) and _is_step(root, x, residual)):
            return None
        if is_followed(_margin(primal(x), root)):
            answer = y = root_near(name, _margin, (root,), x, reach_in(result, given) >= reach_of(True))
        else:
            answer = y = with_closure(partial(_on_other_step, name, given, x), (root.function, root.args))
        if not is_followed(y):
            return None
    elif (y := _first_order(root, x, residual, name != "newton" and np.ndim(x) > 0)) is not None:
        answer = y
    else:
        guess = next((given[key] for key in ("x0", "xin", "b", "bracket") if given.get(key) is not None), 1.0)
        condition = root if np.size(residual) == np.size(x) else Squares(root, (), {})
        answer = with_derivative_of(x, y := follow(name, condition, x, guess, reach_in(result, given)))
    # What the function leaves behind in the user's objects must follow the answer too.
    residual = root(_copied(y))
    if result is x:
        return answer
    return with_fields(name, result, {0: y, "x": y, "root": y, "fun": residual, "fvec": residual}, y)


def root_near(name: str, function: Function, args: tuple, x: Array, success: Array = True) -> Array:
    """A known root of ``function(x, *args)``, followed by whoever follows what that depends on."""
    root = _Root(function, args)
    return (
        with_derivative_of(x, follow(name, root, x, x, reach_of(success)))
        if is_followed(root(_copied(x)))
        else writable(x)
    )
