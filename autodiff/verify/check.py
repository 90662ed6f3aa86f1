"""`check_grads`: a verdict on a function's derivatives, with no tolerance to guess."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from autodiff.core.errors import IndependentOutputWarning
from autodiff.core.progenitor import stop_recording
from autodiff.core.semantics import in_force
from autodiff.methods.workers import check_executor
from autodiff.numpy.containers import flatten
from autodiff.primitives.conventions import choosing
from autodiff.transforms.arguments import Argnums, Function, check_function, is_integer, locate_all, name_of
from autodiff.transforms.vmap import refuse_batches
from autodiff.verify.black_boxes import BlackBoxChecker, GivenForms
from autodiff.verify.claims import Malformed
from autodiff.verify.comparison import Runner
from autodiff.verify.culprit import find_fault
from autodiff.verify.judgement import FAIL, PASS
from autodiff.verify.orders import Checker, WrongCall
from autodiff.verify.point import Point
from autodiff.verify.progress import progress_bar
from autodiff.verify.report import GradientCheckError, InconclusiveCheck, Report
from autodiff.verify.sampled import Sampled

_MODES = {"gradient": "reverse", "vjp": "reverse", "jvp": "forward"}
_TENSORS = (
    "This library does not differentiate PyTorch or JAX code. Give its derivative with gradient= or vjp=."
)


def check_grads(
    f: Function,
    *args: Any,
    gradient: Function | Literal[True] | None = None,
    vjp: Function | None = None,
    jvp: Function | None = None,
    hessian: Function | None = None,
    hvp: Function | None = None,
    argnums: Argnums | None = None,
    order: int | None = None,
    modes: Sequence[str] = ("forward", "reverse"),
    raise_on_failure: bool = True,
    seed: int = 0,
    executor: Executor | None = None,
) -> Report:
    """Check the derivatives of `f` at `args` against finite differences.

    They are this library's, unless you give your own. Then all the functions are black boxes, which see
    the kind of array that the point has: NumPy's, PyTorch's or JAX's.

    Parameters
    ----------
    f : callable
    *args
        The point. All its real and complex numbers are moved, and never changed in place. Integers are
        held as they are, unless there is nothing else.
    gradient : callable or True, optional
        Takes the same arguments, and returns the gradient or the Jacobian, which may be flat, sparse or a
        LinearOperator. True says that `f` returns its value and its gradient.
    vjp, jvp, hvp : callable, optional
        Called as ``(v, *args)``, they return v times the Jacobian, the Jacobian times v, and the Hessian
        times v. A `vjp` and a `jvp` are also held to the dot-product test.
    hessian : callable, optional
        Takes the same arguments as `f`.
    argnums : int, str or a tuple of them, optional
        The arguments that move. For a tuple, your derivatives are tuples too. By default yours are for the
        first argument, and this library's for all.
    order : int, optional
        The highest order to check: by default 2, or the highest among the derivatives that you give.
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
    given = {"gradient": gradient, "vjp": vjp, "jvp": jvp, "hessian": hessian, "hvp": hvp}
    given = {name: form for name, form in given.items() if form is not None and form is not False}
    modes = _check_options(f, args, order, modes, seed, executor)
    _check_forms(given, order, modes)
    positions = None if argnums is None else _positions(f, args, argnums)
    refuse_batches("check_grads", args)
    report = Report(name_of(f), seed=int(seed))
    ascent = choosing(complex="ascent") if in_force() else nullcontext()  # which the differences measure
    progress_shown = progress_bar(f"Checking {report.function}")
    # A verdict has no derivative, so to an outer differentiation the point is a constant.
    with stop_recording(), ascent, warnings.catch_warnings(), progress_shown as progress:
        warnings.simplefilter("ignore", IndependentOutputWarning)
        warnings.simplefilter("ignore", RuntimeWarning)  # some steps leave the domain on purpose
        checker = Checker(order or 2, modes, np.random.default_rng(seed), Runner(executor, progress))
        if given:
            _check_given(report, checker, f, args, given, positions, isinstance(argnums, (tuple, list)))
        else:
            _check_engine(report, checker, f, Point(f, args, positions, is_black_box=False))
    if raise_on_failure and report.verdict != PASS:
        raise (GradientCheckError if report.verdict == FAIL else InconclusiveCheck)(report)
    return report


def _check_engine(report: Report, checker: Checker, f: Function, point: Point) -> None:
    function = point.bind(f)
    report.findings = checker.run(function, point.inputs, report.function)
    report.calls = checker.calls
    if report.verdict == FAIL:
        report.fault = find_fault(function, point.inputs, checker)
    elif point.has_tensors and not any(finding.entries for finding in report.findings):
        report.findings = [replace(finding, advice=_TENSORS) for finding in report.findings]


def _check_given(
    report: Report,
    checker: Checker,
    f: Function,
    args: tuple,
    given: dict[str, Any],
    positions: list[int] | None,
    is_tuple: bool,
) -> None:
    def bound(positions: Sequence[int], is_tuple: bool) -> tuple[Callable[[Any], Any], Point, GivenForms]:
        point = Point(f, args, positions, is_black_box=True)
        point.inputs.is_lone_argument = not is_tuple
        function, forms = point.bind(f), dict[str, Function]()
        for name, form in given.items():
            forms[name] = point.bind_product(form) if name in ("vjp", "jvp", "hvp") else point.bind(form)
        if given.get("gradient") is True:
            both = function

            def gradient(x: Any) -> Any:
                checker.calls += 1
                return _pair(both(x), f)[1]

            function, forms["gradient"] = lambda x: _pair(both(x), f)[0], gradient
        return function, point, GivenForms(**forms)

    function, point, forms = bound(positions or [0], is_tuple)
    if positions is None and len(args) > 1 and given.keys() <= {"gradient", "vjp"}:
        if _is_for_every_argument(function, point, forms, checker):
            function, point, forms = bound(range(len(args)), True)
    boxes = BlackBoxChecker(checker, forms)
    boxes.run(function, point.inputs, report.function)
    report.findings, report.mistake, report.calls = boxes.findings, boxes.mistake, checker.calls


def _pair(result: Any, f: Function) -> Sequence[Any]:
    if not (isinstance(result, (tuple, list)) and len(result) == 2):
        kind = type(result).__name__ + (f" of {len(result)}" if isinstance(result, (tuple, list)) else "")
        raise WrongCall(
            f"With gradient=True, {name_of(f)} must return (value, gradient), but it returned a {kind}."
        )
    return result


def _is_for_every_argument(
    function: Callable[[Any], Any], point: Point, forms: GivenForms, checker: Checker
) -> bool:
    """Whether the derivative is a tuple with a part for each argument, and cannot be that of the first."""
    x = point.inputs.argument(point.inputs.point)
    try:
        checker.calls += 1
        sampled = Sampled(function, point.inputs, "")
        ones = np.ones(sampled.outputs.size)
        try:
            forms.claim(forms.names(1)[0], sampled)(ones)
        except Malformed:
            result = forms.gradient(x) if forms.gradient else forms.vjp(sampled.outputs.vector(ones), x)  # type: ignore[misc]
            pairs = zip(result, point.args, strict=True)
            return type(result) in (tuple, list) and all(
                len(flatten(part)[0]) == len(flatten(arg)[0]) and part is not None for part, arg in pairs
            )
    except Exception:
        pass  # the check will meet the same error, and report it
    return False


def _positions(f: Function, args: tuple, argnums: Argnums) -> list[int]:
    places = locate_all(f, argnums, args, {})
    if any(isinstance(place, str) for place in places):
        raise ValueError(
            f"argnums={argnums!r} names a parameter that was left to its default. Give it a value."
        )
    return list(map(int, places))


def _check_forms(given: dict[str, Any], order: int | None, modes: Sequence[str]) -> None:
    for name, form in given.items():
        if not (callable(form) or (name == "gradient" and form is True)):
            hint = ", or True if f returns its gradient too" if name == "gradient" else ""
            raise TypeError(f"{name}= takes a function{hint}, but it is of type {type(form).__name__}.")
        if name in _MODES and _MODES[name] not in modes:
            raise ValueError(
                f"{name}= is {_MODES[name]} mode, which modes={modes!r} leaves out. Drop modes=."
            )
    second = [name for name in given if name not in _MODES]
    if not given or order in (None, 1 + bool(second)):
        return
    if second:
        raise ValueError(
            f"order={order} contradicts {second[0]}=, which is of second order. Leave out order=."
        )
    raise ValueError(
        f"order={order} contradicts {next(iter(given))}=, which is of first order. "
        "Leave out order=, or give the second derivative too, with hessian= or hvp=."
    )


def check_whole(name: str, number: object, least: int) -> None:
    if not is_integer(number) or number < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but it is {number!r}.")


def _check_options(
    f: Function, args: tuple, order: int | None, modes: Sequence[str], seed: int, executor: Executor | None
) -> tuple[str, ...]:
    check_function(f, "check_grads")
    if not args:
        raise TypeError("check_grads needs the point to check at, as in check_grads(f, x).")
    if order is not None:
        check_whole("order", order, least=1)
    check_whole("seed", seed, least=0)
    if executor is not None:
        check_executor(executor)
    chosen = tuple(modes) if isinstance(modes, Iterable) and not isinstance(modes, str) else (modes,)
    if not chosen or any(mode not in ("forward", "reverse") for mode in chosen):
        raise ValueError(f'modes must hold "forward", "reverse" or both, but it is {modes!r}.')
    return tuple(dict.fromkeys(chosen))
