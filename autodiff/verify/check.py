"""`check_grads`: a verdict on a function's derivatives, with no tolerance to guess."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from typing import Any

import numpy as np

from autodiff.core.errors import IndependentOutputWarning
from autodiff.core.progenitor import stop_recording
from autodiff.core.semantics import in_force
from autodiff.methods.workers import check_executor
from autodiff.primitives.conventions import choosing
from autodiff.transforms.arguments import check_function, name_of
from autodiff.transforms.vmap import refuse_batches
from autodiff.verify.culprit import find_fault
from autodiff.verify.judgement import FAIL, PASS
from autodiff.verify.mistakes import find_mistake
from autodiff.verify.orders import Checker
from autodiff.verify.point import Point
from autodiff.verify.progress import progress_bar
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
    modes = _check_options(f, args, gradient, order, modes, seed, executor)
    refuse_batches("check_grads", args)
    report = Report(name_of(f), seed=int(seed))
    ascent = choosing(complex="ascent") if in_force() else nullcontext()  # which the differences measure
    progress_shown = progress_bar(f"Checking {report.function}")
    # A verdict has no derivative, so to an outer differentiation the point is a constant.
    with stop_recording(), ascent, warnings.catch_warnings(), progress_shown as progress:
        point = Point(f, args, first_only=gradient is not None)
        function = point.bind(f)
        warnings.simplefilter("ignore", IndependentOutputWarning)
        warnings.simplefilter("ignore", RuntimeWarning)  # some steps leave the domain on purpose
        checker = Checker(order, modes, np.random.default_rng(seed), executor, progress)
        claimed = None if gradient is None else point.bind(gradient)
        report.findings = checker.run(function, point.inputs, report.function, claimed)
        report.calls = checker.calls
        if report.verdict == FAIL and gradient is None:
            report.fault = find_fault(function, point.inputs, checker)
        elif report.verdict == FAIL and checker.comparison and checker.given:
            report.mistake, calls = find_mistake(checker.given, checker.comparison)
            report.calls += calls
    if raise_on_failure and report.verdict != PASS:
        raise (GradientCheckError if report.verdict == FAIL else InconclusiveCheck)(report)
    return report


def check_whole(name: str, number: Any, least: int) -> None:
    if isinstance(number, bool) or not isinstance(number, (int, np.integer)) or number < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but it is {number!r}.")


def _check_options(
    f: Any, args: tuple, gradient: Any, order: Any, modes: Any, seed: Any, executor: Any
) -> tuple[str, ...]:
    check_function(f, "check_grads")
    if gradient is not None and not callable(gradient):
        raise TypeError(
            "gradient= takes a function. For a gradient g that you already have, pass lambda *_: g."
        )
    if not args:
        raise TypeError("check_grads needs the point to check at, as in check_grads(f, x).")
    check_whole("order", order, least=1)
    check_whole("seed", seed, least=0)
    if gradient is not None and order > 2:
        raise ValueError(
            "With gradient=, the check is of first order. For a Hessian, write "
            "check_grads(gradient, x, gradient=hessian)."
        )
    if executor is not None:
        check_executor(executor)
    chosen = tuple(modes) if isinstance(modes, Iterable) and not isinstance(modes, str) else (modes,)
    if not chosen or any(mode not in ("forward", "reverse") for mode in chosen):
        raise ValueError(f'modes must hold "forward", "reverse" or both, but it is {modes!r}.')
    return tuple(dict.fromkeys(chosen))
