"""`check_grads`: a verdict on a function's derivatives, with no tolerance to guess."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np

from autodiff.core.containers import flatten, map_leaves
from autodiff.core.errors import IndependentOutputWarning
from autodiff.transforms.arguments import check_function, name_of, parameter_names
from autodiff.transforms.boundary import Leaves, release
from autodiff.verify.coordinates import Coordinates
from autodiff.verify.culprit import find_fault
from autodiff.verify.judgement import FAIL, PASS
from autodiff.verify.orders import Checker
from autodiff.verify.report import GradientCheckError, InconclusiveCheck, Report


def check_grads(
    f: Callable[..., Any],
    *args: Any,
    gradient: Callable[..., Any] | None = None,
    order: int = 2,
    modes: Sequence[str] = ("forward", "reverse"),
    raise_on_failure: bool = True,
    seed: int = 0,
    executor: Executor | None = None,
) -> Report:
    """Check the derivatives of `f` at `args` against finite differences.

    Parameters
    ----------
    f : callable
    *args
        The point. All its real and complex numbers are moved, and never changed in place. Integers are
        held as they are, unless there is nothing else.
    gradient : callable, optional
        Takes the same arguments, and returns the gradient or the Jacobian for the first. Then both are
        black boxes that see plain arrays, and the check is of first order.
    order : int
        The highest order to check.
    modes : sequence of "forward" and "reverse"
    raise_on_failure : bool
        Whether any verdict but "pass" raises `GradientCheckError` or `InconclusiveCheck`.
    seed : int
        The same seed gives the same report.
    executor : concurrent.futures.Executor, optional
        Spreads the finite differences over its workers.

    Returns
    -------
    Report
        Its `verdict` is "pass", "fail" or "inconclusive", and its text explains.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> ad.check_grads(np.log, 1e-7).verdict
    'pass'
    >>> ad.check_grads(np.sin, 1.0, gradient=lambda x: 1.0005 * np.cos(x), raise_on_failure=False).verdict
    'fail'
    """
    __tracebackhide__ = True
    modes = _check_options(f, args, gradient, order, modes)
    moved = [0] if gradient else [k for k, arg in enumerate(args) if _has_inexact(arg)] or range(len(args))
    names = parameter_names(f)
    labels = [names[k] if k < len(names) else f"args[{k}]" for k in moved]
    leaves = Leaves.of_input(tuple(args[k] for k in moved))
    if not gradient and any(map(_has_inexact, args)):
        _hold_integers(leaves)

    def at(function: Callable[..., Any]) -> Callable[[Any], Any]:
        def call(chosen: Sequence[Any]) -> Any:
            given = dict(zip(moved, map_leaves(release, chosen), strict=True))
            return function(
                *[given[k] if k in given else map_leaves(release, arg) for k, arg in enumerate(args)]
            )

        return call

    inputs, checker = (
        Coordinates(leaves, labels),
        Checker(order, modes, np.random.default_rng(seed), executor),
    )
    report = Report(name_of(f), seed=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", IndependentOutputWarning)
        warnings.simplefilter("ignore", RuntimeWarning)  # some steps leave the domain on purpose
        report.findings = checker.run(at(f), inputs, name_of(f), gradient and at(gradient))
        report.calls = checker.calls
        if report.verdict == FAIL and not gradient:
            report.fault = find_fault(at(f), inputs, checker)
    if raise_on_failure and report.verdict != PASS:
        raise (GradientCheckError if report.verdict == FAIL else InconclusiveCheck)(report)
    return report


def _check_options(f: Any, args: tuple, gradient: Any, order: Any, modes: Any) -> tuple[str, ...]:
    check_function(f, "check_grads")
    if gradient is not None and not callable(gradient):
        raise TypeError(
            "gradient= takes a function. For a gradient g that you already have, pass lambda *_: g."
        )
    if not args:
        raise TypeError("check_grads needs the point to check at, as in check_grads(f, x).")
    if isinstance(order, bool) or not isinstance(order, (int, np.integer)) or order < 1:
        raise ValueError(f"order must be a whole number of at least 1, but it is {order!r}.")
    chosen = (modes,) if isinstance(modes, str) else tuple(dict.fromkeys(modes))
    if not chosen or not set(chosen) <= {"forward", "reverse"}:
        raise ValueError(f'modes must hold "forward", "reverse" or both, but it is {modes!r}.')
    return chosen


def _is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, (float, complex)) or getattr(getattr(leaf, "dtype", None), "kind", "") in (
        "f",
        "c",
    )


def _has_inexact(argument: Any) -> bool:
    return any(map(_is_inexact, flatten(argument)[0]))


def _hold_integers(leaves: Leaves) -> None:
    """Beside real numbers, an integer is more likely a count or an index than a point."""
    for k, leaf in enumerate(leaves.leaves):
        if not _is_inexact(leaf):
            leaves.values[k] = leaves.spaces[k] = None
