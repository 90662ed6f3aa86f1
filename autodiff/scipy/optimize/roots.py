"""Root finders: the residual is zero at the answer."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autodiff.core.forward import Forward
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.core.tape import Tape
from autodiff.fastpath.scalar_forward import ScalarForward
from autodiff.scipy.optimize.answers import (
    Condition,
    answer_in,
    arguments_in,
    follow,
    is_followed,
    success_in,
    with_fields,
)
from autodiff.scipy.optimize.fitting import Squares
from autodiff.scipy.plain_steps import following, known, on_values, writable

Function = Callable[..., Any]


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


def _slope(root: _Root, x: float) -> tuple[Array, Array]:
    with ScalarForward() as forward:
        (value,), (slope,) = forward.unwrap([root(forward.pair(np.float64(x), np.float64(1.0)))])
    return value, slope or 0.0


def _regular_slope(root: _Root, x: float) -> float | None:
    """The slope at `x`, if that is plainly a simple root to all the digits that a derivative needs."""
    value, slope = _slope(root, x)
    if not (isinstance(value, float) and abs(value) <= 1e-10 * abs(slope * x) < np.inf and slope and x):
        return None
    return slope if abs(_slope(root, x * (1 + 1e-6))[1] - slope) <= 1e-3 * abs(slope) else None


def _first_order(root: _Root, x: Any, residual: Array) -> Array | None:
    """A shortcut for one real unknown under a single derivative. None where it does not apply."""
    stack = following()
    if isinstance(x, float) and len(stack) == 1 and isinstance(stack[0], Tape | Forward):
        if slope := on_values(_regular_slope, root, x):
            return known(x, residual * (-1 / slope))
    return None


def _copied(x: Array) -> Array:
    return writable(x.copy()) if isinstance(x, np.ndarray) else x


def find_root(name: str, result: Any, given: Mapping[str, Any]) -> Any:
    has_slope = any(given.get(key) is True for key in ("jac", "fprime", "fprime2"))
    function = next(given[key] for key in ("f", "func", "fun", "F") if key in given)
    root, x = _Root(function, arguments_in(given), has_slope, name == "fixed_point"), answer_in(result)
    if not is_followed(residual := root(_copied(x))):
        return None
    if (y := _first_order(root, x, residual)) is None:
        guess = next((given[key] for key in ("x0", "xin", "b", "bracket") if given.get(key) is not None), 1.0)
        condition = root if np.size(residual) == np.size(x) else Squares(root, (), {})
        y = follow(name, condition, x, guess, success_in(result))
    # What the function leaves behind in the user's objects must follow the answer too.
    residual = root(_copied(y))
    if result is x:
        return known(x, y)
    return with_fields(name, result, {0: y, "x": y, "root": y, "fun": residual, "fvec": residual}, y)


def root_near(name: str, function: Function, args: tuple, x: Array, success: Array = True) -> Array:
    """A known root of ``function(x, *args)``, followed by whoever follows what that depends on."""
    root = _Root(function, args)
    return known(x, follow(name, root, x, x, success)) if is_followed(root(_copied(x))) else writable(x)
