"""The implicit function theorem, as two primitives with one rule.

If ``F(y, p) = 0`` defines y, then ``dy = -A⁻¹ (∂F/∂p) dp`` with ``A = ∂F/∂y``. That gives the derivative of
`solution`. It calls `linear_solve`, whose result is defined by an equation too, ``A y - b = 0``. So
the same rule differentiates that, and every order follows.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff.core.primitive import settle
from autodiff.core.snapshots import same_bits, snapshot
from autodiff.core.spaces import Array
from autodiff.methods.implicit.equations import Equations
from autodiff.methods.implicit.inverse import invert
from autodiff.methods.implicit.plain import Opaque, unobserved
from autodiff.primitives.shapes import copy
from autodiff.transforms.special_points.inner_passes import pullback, push


class _Implicit(Opaque):
    """A function whose output is defined by ``condition(out, *args) = 0``."""

    differentiable = True

    def condition(self, out: Array, *args: Array, **options: Any) -> Array:
        raise NotImplementedError

    def divide(self, b: Array, flip: bool, out: Array, args: Sequence[Array], options: dict) -> Array:
        """Solve with the Jacobian of the condition in `out`, or with its transpose if `flip` is set."""
        raise NotImplementedError

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        _, change = push(partial(self.condition, out, **options), list(map(settle, args)), tangents)
        return self.divide(-change, False, out, args, options)

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        adjoint = self.divide(-g, True, out, args, options)
        pull = pullback(partial(self.condition, out, **options), list(map(settle, args)), tracked)
        return pull(settle(adjoint), release=True)


class _Solution(_Implicit):
    def condition(self, out: Array, *args: Array, **options: Any) -> Array:
        return options["equations"](out, *args[1:])

    def divide(self, b: Array, flip: bool, out: Array, args: Sequence[Array], options: dict) -> Array:
        return linear_solve(b, out, *args[1:], transposed=flip, **options)


class _LinearSolve(_Implicit):
    def condition(self, out: Array, *args: Array, **options: Any) -> Array:
        b, x, *captured = args

        def residual(x: Array) -> Array:
            return options["equations"](x, *captured)

        if options["transposed"]:
            return pullback(residual, [x], [True])(settle(out), release=True)[0] - b
        return push(residual, [x], [out])[1] - b

    def divide(self, b: Array, flip: bool, out: Array, args: Sequence[Array], options: dict) -> Array:
        return self(b, *args[1:], **options | {"transposed": options["transposed"] != flip})

    def is_linear(self, tracked: tuple[bool, ...]) -> bool:
        return not any(tracked[1:])


def _solve(b: Array, *point: Array, equations: Equations, eps: float, transposed: bool) -> np.ndarray:
    memo = equations.memo  # every row of a Jacobian, and every order, solves with the same matrix
    with unobserved():
        if memo is None or not all(same_bits(np.asarray(x), np.asarray(y)) for x, y in zip(point, memo[0])):
            point = tuple(map(snapshot, point))
            equations.memo = memo = point, invert(equations, point, eps)
        size = float(np.max(np.abs(b)))
        if not 0 < size < np.inf:
            return np.full_like(point[0], 0.0 if size == 0 else np.nan)
        return (size * memo[1].solve(np.asarray(b, float) / size, transposed)).astype(point[0].dtype)


solution = _Solution(lambda x, *captured, equations, eps: copy(x), "solution")
"""``solution(x, *captured, equations=, eps=)`` is `x`, as the function of the rest that keeps it a root."""

linear_solve = _LinearSolve(_solve, "solution_adjoint")
"""``linear_solve(b, x, *captured, equations=, eps=, transposed=)`` solves with the Jacobian at `x`."""
