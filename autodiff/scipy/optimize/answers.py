"""The derivative of a solver's answer, from the condition that the answer meets.

SciPy finds the answer and gives its value. Newton's method then carries it on to the point that it stands
for, which shows that there is one. The implicit function theorem is applied there, so the derivative is
accurate however loose the solver's tolerance was.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from autodiff.compiler.tracing import Trace
from autodiff.core.errors import user_line
from autodiff.core.node import Node, layers
from autodiff.core.primitive import settle
from autodiff.core.progenitor import following
from autodiff.core.spaces import Array, space_of
from autodiff.methods.implicit.equations import Equations
from autodiff.methods.implicit.errors import SingularJacobianError
from autodiff.methods.implicit.inverse import Jacobian, factorise
from autodiff.methods.implicit.layout import Layout
from autodiff.methods.implicit.rules import solution
from autodiff.numpy.containers import flatten, map_leaves
from autodiff.numpy.conversion import holds_nodes
from autodiff.scipy.found_values import converged, with_derivative_of, without_derivative
from autodiff.scipy.plain_steps import as_plain, on_values, plain_arguments, under_transforms, writable
from autodiff.transforms.arguments import Function

_CALLBACKS = """f fun func F fprime fprime2 jac Dfun hess hessp fhess fhess_p callback loss f_eqcons f_ieqcons
fprime_eqcons fprime_ieqcons""".split()

# These take an `args` that is no tuple for one argument. The others spread a list or an array too.
_TUPLES_ONLY = """basinhopping bisect brenth brentq fsolve leastsq minimize minimize_scalar quad quad_vec
ridder root root_scalar toms748""".split()

# How far from the answer a solver may stop, relative to its size: if it reports success, if it does not say
# whether it ran out of steps, and if it reports failure.
_LOOSE, _UNSURE, _TIGHT = 0.1, 1e-3, 1e-5
_LIMITS = {"maxiter", "maxfev", "maxfun", "iter", "iter_lim"}


class Condition:
    """Equations that hold at an answer `x`. Their unknowns `z` are a real vector that starts with `x`.

    Attributes
    ----------
    layout : where `x` lies in `z`
    """

    layout: Layout

    def residual(self, z: Array, sides: Array) -> Array:
        """`sides` says which inequalities hold as equations: -1 at a lower limit, 1 at an upper one."""
        raise NotImplementedError

    def starts(self, x: np.ndarray, scale: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Guesses of `z` and `sides`, best first."""
        yield x, np.zeros(0, int)

    def revised(self, z: np.ndarray, sides: np.ndarray) -> np.ndarray:
        return sides

    def point(self, z: Array) -> Array:
        """`x` as the user's function takes it."""
        return writable(self.layout.unpack(z))


def _residual(condition: Condition, sides: Array, z: Array) -> Array:
    return settle(condition.residual(z, sides))


def _newton(condition: Condition, z: np.ndarray, sides: np.ndarray, scale: np.ndarray) -> tuple | None:
    """Where Newton's method settles, if it does. A noisy function lets its steps shrink only so far."""
    n, sizes = len(scale), []  # type: ignore[var-annotated]
    for _ in range(12):
        jacobian = Jacobian(partial(_residual, condition, sides), z)
        step = factorise(jacobian, condition.layout.eps).solve(np.asarray(jacobian.value, float), False, True)
        z = (z - step).astype(z.dtype)
        sizes.append(np.max(abs(step[:n]) / (abs(z[:n]) + 1e-5 * scale)))
        if not np.isfinite(z).all():
            return None
        if not np.array_equal(revised := condition.revised(z, sides), sides):
            sides, sizes = revised, []
        elif sizes[-1] <= max(1e-9, 100 * condition.layout.eps):
            return z, sides
        elif len(sizes) > 2 and sizes[-1] > 0.9 * sizes[-2]:
            break
    is_settled = sizes and (sizes[-1] <= 1e-2 * sizes[0] or np.all(abs(step[:n]) <= 1e-6 * scale))
    return (z, sides) if is_settled else None


def _refine(condition: Condition, x: Any, guess: Any, reach: Array) -> tuple[np.ndarray, np.ndarray, bool]:
    """The unknowns and sides at the answer near `x`, and whether there is one."""
    x = condition.layout.pack(as_plain(x), "The answer")
    scale = abs(x) + (min(np.max(abs(np.asarray(as_plain(guess))), initial=0), 1.0) or 1.0)
    reach, failure = as_plain(reach), None
    for start in condition.starts(x, scale):
        try:
            found = _newton(condition, *start, scale)
        except SingularJacobianError:  # which the derivative will raise again
            failure = failure or (*start, reach > _TIGHT)
            continue
        if found and np.all(abs(found[0][: len(x)] - x) <= reach * scale):
            return found[0], found[1], True
    return failure or (*start, False)


def is_followed(*values: Any) -> bool:
    """Whether a derivative may be asked of any of these. A Program may be differentiated later."""
    progenitors = [layer.progenitor for value in values for layer in layers(settle(value))]
    return any(progenitor.differentiates or isinstance(progenitor, Trace) for progenitor in progenitors)


def _failure(name: str) -> str:
    return (
        f"{name} did not converge to a smooth, isolated solution, so its result has no derivative "
        f"({user_line()}).\nCheck the solver's status, start closer or tighten its tolerances. A jump or a "
        "kink at the solution has this effect too."
    )


def _whatever_the_guess(name: str, x: Array, guess: Any, is_reached: Array) -> Array:
    """Only an answer that was reached is independent of the guess."""
    if not (holds_nodes([guess]) and is_followed(guess)):
        return x
    return x + 0 * converged(np.real(np.sum(settle(guess))), is_reached, message=_failure(name))


def follow(name: str, condition: Condition, x: Array, guess: Any, reach: Array) -> Array:
    """The answer near `x`, followed by whoever follows what the condition depends on."""
    condition.layout = Layout.of(x, "The answer")
    z, sides, is_found = on_values(_refine, condition, x, guess, reach)
    equations = Equations()
    captured = equations.record(partial(_residual, condition, sides), [z])
    message = _failure(name)
    # Whichever end a derivative enters by, this is what it hears first.
    captured = [converged(value, is_found, message=message) for value in captured]
    z = solution(z, *captured, equations=equations, eps=condition.layout.eps)
    z = _whatever_the_guess(name, converged(z, is_found, message=message), guess, is_found | (reach > _TIGHT))
    return condition.point(z)


def with_fields(name: str, result: Any, fields: Mapping[Any, Array], source: Array) -> Any:
    """SciPy's result, with the derivatives of `fields`, by name or position. Other floats have none."""
    leaves, structure = flatten(result)

    def followed(leaf: Any, path: tuple) -> Any:
        if (
            not isinstance(leaf, Node | float | complex | np.ndarray | np.inexact)
            or not space_of(leaf).inexact
        ):
            return leaf
        keys = [key for key in path if type(key) is str][-1:] or path or [0]
        if len(keys) == 1 and keys[0] in fields:
            return with_derivative_of(leaf, fields[keys[0]])
        if source is None:
            return leaf
        message = f"The result {keys[0]!r} of {name} has no derivative ({user_line()}).\nCompute it from x."
        return without_derivative(leaf, source, message=message)

    return structure.unflatten(list(map(followed, leaves, structure.paths())))


def answer_in(result: Any) -> Array:
    if isinstance(result, dict):
        return result["root" if "root" in result else "x"]
    return result[0] if type(result) is tuple else result


def reach_of(success: Array) -> Array:
    return np.where(success, _LOOSE, _TIGHT)[()]


def reach_in(result: Any, given: Mapping[str, Any]) -> Array:
    """How far from the answer the solver may have stopped."""
    for part in result if type(result) is tuple else [result]:
        if isinstance(part, dict) and (keys := [key for key in ("success", "converged") if key in part]):
            return reach_of(part[keys[0]])
    is_loose = any(np.any(x > 1e-4) for key, x in given.items() if key.endswith("tol") and x is not None)
    return _LOOSE if is_loose or _LIMITS.isdisjoint(given) else _UNSURE


def function_in(given: Mapping[str, Any]) -> Function:
    return next(given[key] for key in ("f", "func", "fun", "F") if key in given)


def arguments_in(name: str, given: Mapping[str, Any]) -> tuple:
    """What the solver of this name passes to the user's function, after the unknown."""
    args = given.get("args", ())
    if name in _TUPLES_ONLY:
        return args if isinstance(args, tuple) else (args,)
    return () if args is None else tuple(args) if np.iterable(args) else (args,)


def solver(theirs: Function, rule: Function, module: str = __package__) -> Function:
    """SciPy's solver, whose result goes through ``rule(name, result, given)`` under a transform.

    `given` holds the arguments by name. The rule returns None if nothing that it needs is followed.
    """
    name = theirs.__name__

    def search(given: dict[str, Any]) -> Any:
        return theirs(**plain_arguments(given, _CALLBACKS))

    def solve(given: dict[str, Any]) -> Any:
        result = on_values(search, given)
        followed = rule(name, result, given) if following() else None
        if followed is None and holds_nodes([guess := given.get("x0")]):
            x = _whatever_the_guess(name, answer_in(result), guess, reach_in(result, given) > _TIGHT)
            return with_fields(name, result, dict.fromkeys((0, "x", "root"), x), None)
        return map_leaves(writable, result) if followed is None else followed

    doc = f"SciPy's `{name}`, differentiated by the condition that its answer meets."
    return under_transforms(theirs, solve, _CALLBACKS, module, doc)
