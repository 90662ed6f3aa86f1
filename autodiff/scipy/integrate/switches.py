"""Jumps: refusing a rate that has one at a time which depends on tracked values, and timing one in an event.

Under ``dose if t < stop else 0``, the solution depends on `stop`, but the rate's derivative in it is zero
wherever it exists. The linearised equation would give zero, in silence.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.errors import Refusal, user_line
from autodiff.core.node import Node, primal
from autodiff.core.primitive import Primitive, settle
from autodiff.core.progenitor import Progenitor, active
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.inner_passes import pullback, push
from autodiff.primitives.kinds import Elementwise, or_zeros

# A jump is measured against the largest that its component of the rate gets. Pieces that were fitted to meet
# leave a small one, which matters only if moving it would change a derivative by more than a small share.
_ROUNDING, _SMALL, _SMALL_SHARE = 1e-9, 1e-4, 1e-3

_PIECES: dict[Callable[..., Any], Callable[..., np.ndarray]] = {
    np.remainder: lambda out, x, y: np.rint((x - out) / y),
    np.fmod: lambda out, x, y: np.rint((x - out) / y),
    np.heaviside: lambda out, x, at_zero: np.sign(x),
    np.copysign: lambda out, x, y: np.signbit(y),
    np.arctan2: lambda out, y, x: np.signbit(y),
}
"""For the functions that have both slopes and jumps, the continuous piece on which a call lies."""


class JumpError(Refusal, ValueError):
    """A derivative would miss a jump."""


@cache
def _is_step(primitive: Elementwise) -> bool:
    return all(p is None or primitive.formula(k) == 0.0 for k, p in enumerate(primitive.partials))


class _Decision(NamedTuple):
    site: tuple[str, str]
    outcome: np.ndarray


class _Watcher(Progenitor):
    """Lists the decisions that are made from its Nodes: comparisons, signs, roundings and pieces."""

    def __init__(self) -> None:
        super().__init__()
        self.decisions: list[_Decision] = []

    def _note(self, name: str, outcome: Array) -> None:
        self.decisions.append(_Decision((name, user_line()), np.array(outcome)))

    def follow(self, value: Array) -> Array:
        return Node(value, self, True, space_of(value)) if space_of(value).inexact else value

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        values = self.unwrap(args)[0]
        out = primitive(*values, **options)
        if type(out) is tuple:
            return tuple(map(self.follow, out))
        is_step = isinstance(primitive, Elementwise) and _is_step(primitive)
        if is_step or not primitive.differentiable or not space_of(out).inexact:
            self._note(primitive.name, out)
            return out
        if isinstance(primitive, Elementwise) and primitive.function in _PIECES:
            self._note(primitive.name, _PIECES[primitive.function](out, *values))
        return self.follow(out)

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        self._note(request, np.trunc(np.real(node.contents)))
        return super().reveal(node, request, lossless)


def is_seeking_jumps() -> bool:
    return any(isinstance(progenitor, _Watcher) for progenitor in active())


class _Margins(_Watcher):
    """Keeps, for each comparison and sign, by how much it held. Outer progenitors follow that."""

    def __init__(self) -> None:
        super().__init__()
        self.margins: list[Array] = []

    def _note(self, name: str, outcome: Array) -> None:
        pass

    def process(self, primitive: Primitive, args: Sequence[Array], options: dict[str, Any]) -> Array:
        values = self.unwrap(args)[0]
        if primitive.function in (np.less, np.less_equal, np.greater, np.greater_equal):
            self.margins.append(np.ravel(values[0] - values[1]))
        elif primitive.function in (np.sign, np.signbit, np.heaviside):
            self.margins.append(np.ravel(values[0]))
        return super().process(primitive, args, options)


def nearest_margin(function: Callable[..., Array], *args: Array) -> tuple[Array, Array]:
    """By how much the closest comparison in a call held, and the result of the call."""
    with _Margins() as watcher:
        result = watcher.unwrap([function(*map(watcher.follow, args))])[0][0]
    margins = np.concatenate([np.full(1, np.inf), *watcher.margins])
    return margins[np.argmin(abs(primal(margins)))], result


def margin(event: Callable[..., Array], *args: Array) -> Array:
    """For an event such as ``1 if y[0] > 0 else -1``, at its time: the `y[0]` that has just reached zero."""
    nearest, level = nearest_margin(event, *args)
    if abs(primal(nearest)) < 1e-9 * max(1.0, *[np.max(abs(primal(x)), initial=0.0) for x in args[:2]]):
        return settle(nearest)
    if primal(level) == 0:  # it rests at zero, and never crosses
        return level
    raise JumpError(
        f"An event function of solve_ivp jumps across zero, so its time has no derivative ({user_line()}).\n"
        "Return a quantity that passes through zero, such as the distance from the threshold."
    )


class _Sample(NamedTuple):
    t: float
    rate: np.ndarray
    decisions: list[_Decision]

    def differs(self, other: "_Sample") -> bool:
        """Whether a decision fell otherwise. If the paths part before that, it was at a fixed time."""
        pairs = takewhile(lambda pair: pair[0].site == pair[1].site, zip(self.decisions, other.decisions))
        return not all(np.array_equal(mine.outcome, theirs.outcome) for mine, theirs in pairs)


def _sample(
    function: Callable[..., Array], t: float, operands: Sequence[Array], moving: Sequence[bool]
) -> _Sample:
    with _Watcher() as watcher:
        followed = [watcher.follow(x) if moves else x for x, moves in zip(operands, moving, strict=True)]
        return _Sample(t, primal(function(t, *followed)), watcher.decisions)


class Jump(NamedTuple):
    """Two times that enclose a jump closely, the change between them, and whether that is small."""

    before: float
    after: float
    change: np.ndarray
    is_small: bool


def jumps(
    function: Callable[..., Array],
    times: Sequence[float],
    operands: Callable[[float], Sequence[Array]],
    moving: Sequence[bool],
    least: float = _ROUNDING,
) -> Iterator[Jump]:
    """Where ``function(t, *operands(t))`` jumps, because a decision from a moving operand flips."""

    def sample(t: float) -> _Sample:
        return _sample(function, t, operands(t), moving)

    samples = list(map(sample, times))
    sizes = np.max([abs(each.rate) for each in samples], axis=0)
    negligible, small = (x * sizes + 1e-10 * sizes.max() + np.finfo(float).tiny for x in (least, _SMALL))

    def jump(ends: tuple[_Sample, _Sample]) -> float:
        return np.max(abs(ends[0].rate - ends[1].rate) / negligible) if ends[0].differs(ends[1]) else 0.0

    for ends in pairwise(samples):
        for _ in range(50):
            if not jump(ends) > 1:
                break
            middle = sample((ends[0].t + ends[1].t) / 2)
            ends = max((ends[0], middle), (middle, ends[1]), key=jump)
        else:
            change = ends[1].rate - ends[0].rate
            yield Jump(ends[0].t, ends[1].t, change, bool(np.all(abs(change) <= small)))


def _matters(
    jump: Jump, rate: Callable[..., Array], path: Any, params: Sequence[Array], moving: Sequence[bool]
) -> bool:
    """Whether some number acts on the solution by moving a jump, about as much as by the rate's slope in it.

    The time moves by the slope of the comparison's margin in that number, over its pace along the solution.
    """

    def closest(t: Array, y: Array, *params: Array) -> Array:
        return nearest_margin(rate, t, y, *params)[0]

    def sizes(function: Callable[..., Array], g: Array) -> np.ndarray:
        shares = zip(pullback(function, params, moving)(g), params, moving, strict=True)
        return np.concatenate([abs(or_zeros(share, x)) for share, x, moves in shares if moves], axis=None)

    margins = [closest(t, path(t).copy(), *params) for t in (jump.before, jump.after)]
    if not (any(moving) and margins[0] * margins[1] <= 0):  # it comes from no comparison
        return False
    t, y = np.float64(jump.before), path(jump.before).copy()
    pace = push(closest, [t, y, *params], [np.float64(1), rate(t, y, *params), *[None] * len(params)])[1]
    missed = (jump.change @ jump.change) * sizes(partial(closest, t, y), np.float64(1)) / abs(pace)
    if not missed.any():
        return False
    slopes = [sizes(lambda *params, t=t: rate(t, path(t).copy(), *params), jump.change) for t in path.ts[1:]]
    return bool(np.any(missed > _SMALL_SHARE * (abs(np.diff(path.ts)) @ slopes)))


@np.errstate(all="ignore")
def refuse_jumps(
    rate: Callable[..., Array], path: Any, params: Sequence[Array], moving: Sequence[bool]
) -> None:
    """Raise if the rate jumps along a solution, where a decision from the state or a moving value flips."""
    times = path.ts[1:]  # a start exactly on a switch crosses nothing
    for jump in jumps(rate, times, lambda t: [path(t).copy(), *params], [True, *moving]):
        if not jump.is_small or _matters(jump, rate, path, params, moving):
            raise JumpError(
                "The right-hand side of an ODE, or the derivative of it that this order needs, jumps at t = "
                f"{jump.before:.6g}, and that time depends on the state or a tracked value ({user_line()}).\n"
                "End one solve there, at a tracked time or with a terminal event, and start another."
            )


def makes_decisions(
    function: Callable[..., Array], t: float, operands: Sequence[Array], moving: Sequence[bool]
) -> bool:
    """Whether ``function(t, *operands)`` comes of a decision from a moving operand."""
    return bool(_sample(function, t, operands, moving).decisions)
