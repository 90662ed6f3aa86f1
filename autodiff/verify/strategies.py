"""Hypothesis strategies for testing derivatives, and `check_primitive`, which puts them to work.

Hypothesis is imported on first use, since only test suites need it.
"""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from autodiff.transforms.arguments import Function, check_function, parameters_of
from autodiff.verify.check import check_grads, check_whole
from autodiff.verify.judgement import FAIL, PASS
from autodiff.verify.report import GradientCheckError, InconclusiveCheck, Report

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

__all__ = ["broadcastable_shapes", "check_primitive", "dtypes", "points", "shapes"]

Shape: TypeAlias = tuple[int, ...]
Domain: TypeAlias = tuple[float, float]

_EVERYWHERE = (-math.inf, math.inf)
_REACH = 3.0  # how far points go towards an infinite end: few functions overflow or saturate within it
_MARGIN = 0.01  # the share of a domain left out at each end, where slopes tend to be infinite


def _hypothesis() -> ModuleType:
    try:
        import hypothesis.extra.numpy
    except ImportError as error:
        raise ImportError(
            "check_primitive and the strategies need Hypothesis. Install it with: pip install hypothesis"
        ) from error
    return hypothesis


def shapes(min_dims: int = 0, max_dims: int = 3, max_side: int = 3) -> "SearchStrategy[Shape]":
    """A strategy for small shapes with at least one entry.

    Examples
    --------
    >>> from hypothesis import find
    >>> find(shapes(min_dims=2), lambda shape: True)
    (1, 1)
    """
    return _hypothesis().extra.numpy.array_shapes(min_dims=min_dims, max_dims=max_dims, max_side=max_side)


def broadcastable_shapes(
    count: int, min_dims: int = 0, max_dims: int = 3, max_side: int = 3
) -> "SearchStrategy[tuple[Shape, ...]]":
    """A strategy for tuples of `count` small shapes that broadcast together.

    Examples
    --------
    >>> from hypothesis import find
    >>> find(broadcastable_shapes(2), lambda pair: True)
    ((), ())
    """
    drawn = _hypothesis().extra.numpy.mutually_broadcastable_shapes(
        num_shapes=count, min_dims=min_dims, max_dims=max_dims, max_side=max_side
    )
    return drawn.map(lambda each: each.input_shapes)


def dtypes(complex: bool = False) -> "SearchStrategy[np.dtype]":
    """A strategy for float64 and float32, and with `complex` for complex128 and complex64 too.

    Examples
    --------
    >>> from hypothesis import find
    >>> find(dtypes(complex=True), lambda dtype: dtype.kind == "c")
    dtype('complex128')
    """
    return _hypothesis().strategies.sampled_from([np.dtype(code) for code in ("dfDF" if complex else "df")])


def points(
    shape: "Shape | SearchStrategy[Shape]",
    domain: Domain = _EVERYWHERE,
    dtype: "DTypeLike | SearchStrategy[np.dtype]" = np.float64,
) -> "SearchStrategy[np.ndarray]":
    """A strategy for arrays with entries spread evenly inside a domain.

    Hypothesis's own floats seek out zeros and equal entries, where kinks lie. These do not.

    Parameters
    ----------
    shape : tuple of int, or a strategy for one
    domain : (low, high)
        Bounds the real part. An infinite end is cut off 3 beyond zero or the other end, and a hundredth is
        left out at each end. Imaginary parts lie between -1 and 1.
    dtype : a real or complex floating dtype, or a strategy for one

    Examples
    --------
    >>> from hypothesis import find
    >>> x = find(points((2,), domain=(0, 1)), lambda x: True)
    >>> bool(np.all((0 < x) & (x < 1)))
    True
    """
    return _points(shape, domain, dtype, stream=0)


def _points(shape: Any, domain: Domain, dtype: Any, stream: int) -> "SearchStrategy[np.ndarray]":
    st, (low, high) = _hypothesis().strategies, _interior(domain)

    def fill(shape: Shape, dtype: DTypeLike, seed: int) -> np.ndarray:
        kind, random = np.dtype(dtype).kind, np.random.default_rng([seed, stream])
        if kind not in "fc":
            raise TypeError(f"A point needs a real or complex floating dtype, but got {np.dtype(dtype)}.")
        real = random.uniform(low, high, shape)
        return np.asarray(real + 1j * random.uniform(-1, 1, shape) if kind == "c" else real, dtype)

    return st.builds(fill, _as_strategy(shape), _as_strategy(dtype), st.integers(0, 2**32))


def _as_strategy(value: Any) -> "SearchStrategy[Any]":
    st = _hypothesis().strategies
    return value if isinstance(value, st.SearchStrategy) else st.just(value)


def _interior(domain: Any) -> Domain:
    is_pair = isinstance(domain, (tuple, list)) and len(domain) == 2
    if not (is_pair and all(isinstance(end, Real) for end in domain) and domain[0] < domain[1]):
        raise ValueError(f"A domain is a pair (low, high) with low < high, but got {domain!r}.")
    low, high = domain
    low = min(high, 0) - _REACH if math.isinf(low) else low
    high = max(low, 0) + _REACH if math.isinf(high) else high
    return low + _MARGIN * (high - low), high - _MARGIN * (high - low)


def check_primitive(
    p: Function,
    *domains: Domain,
    shapes: "Sequence[Shape] | SearchStrategy[Sequence[Shape]] | None" = None,
    dtype: "DTypeLike | SearchStrategy[np.dtype]" = np.float64,
    order: int = 2,
    modes: Sequence[str] = ("forward", "reverse"),
    examples: int = 20,
    seed: int = 0,
) -> list[Report]:
    """Run `check_grads` on a primitive, or any function of arrays, over random shapes and points.

    Parameters
    ----------
    p : callable
    *domains : (low, high)
        One for each argument, as in `points`. With none, each required argument may be any number.
    shapes : one shape for each argument, or a strategy for them, optional
        By default, shapes of up to two axes that broadcast together.
    dtype : a dtype, or a strategy for one
    order, modes
        As in `check_grads`.
    examples : int
        How many points to try.
    seed : int
        Seeds both the points and their checks.

    Returns
    -------
    list of Report
        One for each point.

    Raises
    ------
    GradientCheckError
        At the first point that fails, which a note gives.
    InconclusiveCheck
        Unless most points pass. A few may fall beside a kink.

    Examples
    --------
    >>> {report.verdict for report in check_primitive(np.log, (0, np.inf), examples=3)}
    {'pass'}
    """
    __tracebackhide__ = True
    check_function(p, "check_primitive")
    check_whole("examples", examples, least=1)
    domains = domains or (_EVERYWHERE,) * _count_arguments(p)
    layouts = _varied_layouts(len(domains)) if shapes is None else _as_strategy(shapes)
    checked = []
    for args in _sample(_arguments(layouts, domains, dtype), int(examples), seed):
        report = check_grads(p, *args, order=order, modes=modes, seed=seed, raise_on_failure=False)
        report.function = getattr(p, "name", report.function)
        if report.verdict == FAIL:
            failure = GradientCheckError(report)
            failure.add_note(f"The point: {args}")
            raise failure
        checked.append((report, args))
    unsure = [(report, args) for report, args in checked if report.verdict != PASS]
    if 2 * len(unsure) >= len(checked):
        error = InconclusiveCheck(unsure[0][0])
        error.add_note(
            f"{len(unsure)} of {len(checked)} points were inconclusive, this one at {unsure[0][1]}.\n"
            "Give each argument's domain, as in check_primitive(p, (0, np.inf)), and any shapes= it needs."
        )
        raise error
    return [report for report, _ in checked]


def _sample(strategy: Any, count: int, seed: int) -> list[Any]:
    """Values of a strategy. They are checked outside Hypothesis, whose shrinking takes hundreds of checks."""
    hypothesis, drawn = _hypothesis(), list[Any]()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def keep(value: Any) -> None:
        drawn.append(value)

    keep()
    return drawn


def _varied_layouts(count: int) -> "SearchStrategy[list[Shape]]":
    """Shapes that broadcast. Hypothesis's own mostly have one entry at first, which hides a wrong axis."""

    def layout(seed: int) -> list[Shape]:
        random = np.random.default_rng(seed)
        full = random.integers(2, 4, size=2)
        kept = [full[random.choice(3, p=[0.6, 0.25, 0.15]) :] for _ in range(count)]
        return [tuple(1 if random.random() < 0.2 else int(side) for side in sides) for sides in kept]

    return _hypothesis().strategies.integers(0, 2**32).map(layout)


def _arguments(layouts: Any, domains: Sequence[Domain], dtype: Any) -> "SearchStrategy[list[np.ndarray]]":
    """A strategy for the arguments of one call, which share a dtype and differ in their entries."""

    @_hypothesis().strategies.composite
    def arguments(draw: Callable[[Any], Any]) -> list[np.ndarray]:
        layout, chosen = draw(layouts), draw(_as_strategy(dtype))
        if len(layout) != len(domains) or not all(isinstance(shape, (tuple, list)) for shape in layout):
            raise ValueError(
                f"shapes must hold one shape for each of the {len(domains)} arguments, as in [(2, 3), (3,)] "
                f"for two, but it gave {layout!r}."
            )
        # Hypothesis likes to repeat a draw, which would tie the arguments. So each has its own stream.
        return [
            draw(_points(shape, domain, chosen, stream=k))
            for k, (shape, domain) in enumerate(zip(layout, domains))
        ]

    return arguments()


def _count_arguments(p: Any) -> int:
    for function in (p, getattr(p, "function", None)):  # a primitive takes what its function takes
        if isinstance(function, np.ufunc):
            return function.nin
        parameters = parameters_of(function) or ()  # type: ignore[arg-type]
        if count := sum(x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD for x in parameters):
            return count
    raise TypeError(
        f"Cannot tell how many arguments {p!r} takes.\n"
        "Give a domain for each, as in check_primitive(p, (0, 1))."
    )
