"""Minimisers: at the answer, the Lagrangian is stationary and the active bounds and constraints hold."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, space_of
from autodiff.methods.implicit.inverse import Jacobian
from autodiff.numpy.conversion import as_array
from autodiff.scipy.optimize.answers import (
    Condition,
    answer_in,
    arguments_in,
    follow,
    function_in,
    is_followed,
    reach_in,
    with_fields,
)
from autodiff.scipy.plain_steps import writable
from autodiff.staging.adapt.calls import hooked
from autodiff.transforms.arguments import Function
from autodiff.transforms.special_points.inner_passes import pullback


class Constraint(NamedTuple):
    """``lower <= function(x, *args) <= upper``."""

    function: Function
    args: Sequence[Any]
    lower: Array
    upper: Array


def product(x: Array, A: Any) -> Array:
    return hooked(A.dot)(x) if sparse.issparse(A) or callable(A) else np.atleast_2d(as_array(A)) @ x


def limits_in(bounds: Any, are_pairs: bool = True) -> tuple[Array, Array]:
    """The lower and upper bounds, from a `Bounds`, a pair for each unknown, or one pair of arrays."""
    if bounds is None or isinstance(bounds, optimize.Bounds):
        return (-np.inf, np.inf) if bounds is None else (bounds.lb, bounds.ub)
    if not are_pairs:
        return bounds[0], bounds[1]
    lower, upper = zip(*bounds, strict=True) if len(bounds) else ([None], [None])
    return [-np.inf if x is None else x for x in lower], [np.inf if x is None else x for x in upper]


def _constraints_in(given: Mapping[str, Any]) -> Iterator[Constraint]:
    listed = given.get("constraints") or ()
    for each in listed if isinstance(listed, list | tuple) else [listed]:
        if isinstance(each, dict):
            upper = 0.0 if each["type"].lower() == "eq" else np.inf
            yield Constraint(hooked(each["fun"]), each.get("args", ()), 0.0, upper)
        elif isinstance(each, optimize.NonlinearConstraint):
            yield Constraint(hooked(each.fun), (), each.lb, each.ub)
        else:
            yield Constraint(product, [getattr(each, "A", np.eye(np.size(each.lb)))], each.lb, each.ub)
    for key, upper in (("eqcons", 0.0), ("ieqcons", np.inf)):  # the form that `fmin_slsqp` takes
        for function in [*given.get(key, ()), *filter(None, [given.get(f"f_{key}")])]:
            yield Constraint(hooked(function), arguments_in("fmin_slsqp", given), 0.0, upper)


class Minimum(Condition):
    """The unknowns are `x`, and then a multiplier for each constraint. `sides` covers bounds, then those."""

    def __init__(
        self,
        function: Function,
        args: tuple,
        bounds: Sequence[Array],
        constraints: Sequence[Constraint] = (),
    ) -> None:
        self.function, self.args = function, args
        self.constraints = [Constraint(np.copy, (), *bounds), *constraints]

    def objective(self, x: Array) -> Array:
        out = self.function(x, *self.args)
        brings_gradient = type(out) in (tuple, list) and len(out) > 1
        return np.sum(settle(out[0] if brings_gradient else out))

    def limited(self, x: Array) -> list[Array]:
        """The values that bounds and constraints limit, with their lower limits and their upper ones."""
        rows = []
        for function, args, *limits in self.constraints:
            values = np.ravel(as_array(function(x, *args)))
            rows.append([values, *[np.broadcast_to(np.ravel(as_array(y)), values.shape) for y in limits]])
        return [settle(np.concatenate(column)) for column in zip(*rows)]

    def is_followed_at(self, x: Array) -> bool:
        x = writable(np.copy(x)[()])
        return is_followed(self.objective(x), *self.limited(x))

    def forces(self, z: Array) -> Array:
        """The gradient of the Lagrangian, and then the multipliers. None pulls away from an active limit."""
        n = self.layout.size

        def lagrangian(x: Array) -> Array:
            total = self.objective(self.point(x))
            return total - z[n:] @ self.limited(self.point(x))[0][n:] if z.size > n else total

        x = settle(z[:n])
        (gradient,) = pullback(lagrangian, [x], [True])(np.float64(1.0), release=True)
        return np.concatenate([space_of(x).zeros() if gradient is None else gradient, z[n:]])

    def residual(self, z: Array, sides: Array) -> Array:
        values, lower, upper = self.limited(self.point(z))
        limits = np.where(sides < 0, lower, np.where(sides > 0, upper, 0.0))
        return np.where(sides == 0, self.forces(z), values - limits).astype(z.dtype)

    def starts(self, x: np.ndarray, scale: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        (values, lower, upper), n = self.limited(self.point(x)), len(x)
        scale, before = np.concatenate([scale, 1 + abs(values[n:])]), None
        for margin in (1e-8, 1e-5, 1e-3):  # some solvers stop short of the limits
            is_near = np.minimum(values - lower, upper - values) <= margin * scale
            sides = np.where(values - lower <= upper - values, -1, 1) * (is_near | (lower == upper))
            if before is not None and np.array_equal(sides, before):
                continue
            on_limits, before = np.where(sides < 0, lower, np.where(sides, upper, values)), sides
            z = np.concatenate([on_limits[:n], 0 * values[n:]]).astype(x.dtype)
            if np.any(is_active := sides[n:] != 0):
                forces, is_free = Jacobian(lambda z: settle(self.forces(z)), z), sides[:n] == 0
                normals = forces.matrix()[:n, n:][is_free][:, is_active]
                z[n:][is_active] = np.linalg.lstsq(normals, -forces.value[:n][is_free])[0]
            yield z, sides

    def revised(self, z: np.ndarray, sides: np.ndarray) -> np.ndarray:
        values, lower, upper = self.limited(self.point(z))
        slack = 1e-10 * abs(values)
        broken = (values > upper + slack).astype(int) - (values < lower - slack)
        if not sides.any():
            return broken
        forces = settle(self.forces(z))
        pulls_away = (sides * forces > 1e-10 * np.nanmax(abs(forces))) & (lower != upper)
        return np.where(sides == 0, broken, np.where(pulls_away, 0, sides))

    def fields(self, y: Array) -> dict[Any, Array]:
        """What the results of minimisers say of the answer."""
        (gradient,) = pullback(self.objective, [settle(y)], [True])(np.float64(1.0), release=True)
        slopes = {} if gradient is None else dict.fromkeys(("jac", "grad"), gradient)
        return {0: y, "x": y, **slopes, **dict.fromkeys((1, "fun"), self.objective(np.copy(y)[()]))}


def find_minimum(name: str, result: Any, given: Mapping[str, Any]) -> Any:
    inner = given.get("minimizer_kwargs") or {} if name == "basinhopping" else given
    function, x = function_in(given), answer_in(result)
    bounds = (given["x1"], given["x2"]) if name == "fminbound" else inner.get("bounds")
    limits = limits_in(bounds, are_pairs=name not in ("fminbound", "minimize_scalar"))
    method = inner.get("method")
    if isinstance(method, str) and method.lower() in _UNBOUNDED:  # SciPy warns, and ignores them
        limits = limits_in(None)
    constraints = (
        [] if isinstance(method, str) and method.lower() in _UNCONSTRAINED else _constraints_in(inner)
    )
    minimum = Minimum(function, arguments_in(name, inner), _with_whole(limits, x, given), list(constraints))
    if not minimum.is_followed_at(x):
        return None
    y = follow(name, minimum, x, given.get("x0", 1.0), reach_in(result, given))
    fields = minimum.fields(y)
    if method == "trust-constr":  # whose `jac` is that of the constraints
        fields.pop("jac", None)
    return with_fields(name, result, fields, y)


def _cost(x: Array, c: Array) -> Array:
    return np.ravel(as_array(c)) @ x


def linear_programme(name: str, result: Any, given: Mapping[str, Any]) -> Any:
    if (x := result.x) is None:
        return None
    bounds = (0, None) if given.get("bounds") is None else given["bounds"]
    pairs = [bounds] if len(bounds) == 2 and not np.iterable(bounds[0]) else bounds
    rows = {kind: (given.get(f"A_{kind}"), given.get(f"b_{kind}")) for kind in ("ub", "eq")}
    rows = {kind: (A, np.ravel(as_array(b))) for kind, (A, b) in rows.items() if A is not None}
    constraints = [
        Constraint(product, [A], -np.inf if kind == "ub" else b, b) for kind, (A, b) in rows.items()
    ]
    minimum = Minimum(_cost, (given["c"],), _with_whole(limits_in(pairs), x, given), constraints)
    if not minimum.is_followed_at(x):
        return None
    y = follow(name, minimum, x, 1.0, reach_in(result, given))
    gaps = {"slack" if kind == "ub" else "con": b - product(y, A) for kind, (A, b) in rows.items()}
    return with_fields(name, result, {"x": y, "fun": minimum.objective(y), **gaps}, y)


def _with_whole(limits: Sequence[Array], x: Array, given: Mapping[str, Any]) -> Sequence[Array]:
    """Bounds that hold still the unknowns that must be integers."""
    if given.get("integrality") is None:
        return limits
    return [np.where(np.asarray(given["integrality"]) == 1, x, as_array(limit)) for limit in limits]


_UNBOUNDED = "cg bfgs newton-cg dogleg trust-ncg trust-exact trust-krylov".split()
_UNCONSTRAINED = [*_UNBOUNDED, "nelder-mead", "powell", "l-bfgs-b", "tnc"]
