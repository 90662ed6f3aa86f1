"""The choices on which libraries disagree, and the blocks that change them or replace a rule."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

from autodiff.core.blocks import block
from autodiff.core.errors import user_line
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import Bearing, Progenitor, active
from autodiff.core.semantics import in_force, may_differ, using
from autodiff.primitives.transposition import Transposer


class Conventions(NamedTuple):
    """See `conventions`.

    Attributes
    ----------
    complex : None is "ascent", except that `strict` objects to it, since nobody chose it
    exceptions : the primitives for which one choice differs, as (primitive's name, choice, value)
    """

    abs_at_zero: float = 0.0
    norm_at_zero: float = 0.0
    ties: str | float = "share"
    clip_at_bound: float | None = None
    strong_zero: bool | str = True
    complex: str | None = None
    strict: bool = False
    limits: bool = True
    exceptions: tuple[tuple[str, str, Any], ...] = ()

    def changed(self, **choices: Any) -> "Conventions":
        kept = tuple(exception for exception in self.exceptions if exception[1] not in choices)
        return self._replace(**choices, exceptions=kept)

    def for_primitive(self, name: str) -> "Conventions":
        return self._replace(**{choice: value for own, choice, value in self.exceptions if own == name})


PRESETS = {
    "autodiff": Conventions(),
    "autograd": Conventions(0.0, math.nan, "share", 0.0, False, "conjugate", limits=False),
    "jax": Conventions(
        *(1.0, math.nan, "share", 0.5, False, "conjugate"),
        limits=False,
        exceptions=(("fmax", "ties", "last"), ("fmin", "ties", "last"), ("hypot", "norm_at_zero", 0.5)),
    ),
    "pytorch": Conventions(
        *(0.0, 0.0, "share", 1.0, "selections", "ascent"),
        limits=False,
        exceptions=(
            ("fmax", "ties", "first"),
            ("fmin", "ties", "first"),
            ("hypot", "norm_at_zero", math.nan),
        ),
    ),
}
PRESETS["torch"] = PRESETS["pytorch"]


@dataclass(frozen=True)
class Rules:
    """The `Semantics` of a block: its conventions, and for some primitives another whose rules to use."""

    conventions: Conventions = PRESETS["autodiff"]
    overrides: tuple[tuple[Primitive, Primitive], ...] = ()
    _restated: dict[Any, Primitive] = field(default_factory=dict, compare=False, repr=False)

    def restate(self, primitive: Primitive, progenitor: Progenitor) -> Primitive:
        # A transposition turns one rule into another, which an override of its steps would falsify.
        for own, other in () if isinstance(progenitor, Transposer) else reversed(self.overrides):
            if own is primitive:
                primitive = other
                break
        if primitive.opaque and not hasattr(primitive, "partials"):
            return primitive
        key = primitive, user_line() if self.conventions.strict else ""
        if key not in self._restated:
            from autodiff.primitives.restating import restated

            self._restated[key] = restated(primitive, self.conventions.for_primitive(primitive.name), key[1])
        return self._restated[key]

    def __reduce__(self) -> Any:
        if self.overrides:
            raise TypeError(
                "An overridden rule cannot be sent to another process.\n"
                "Use a ThreadPoolExecutor, or override the rule inside the function."
            )
        return _rules, (self.conventions,)


_shared: dict[str, Rules] = {}


def _rules(chosen: Conventions, overrides: tuple[tuple[Primitive, Primitive], ...] = ()) -> Rules:
    """Equal blocks share their restated primitives, by which the compiled pass knows a tape again."""
    if overrides:
        return Rules(chosen, overrides)
    if len(_shared) > 64:
        _shared.clear()
    return _shared.setdefault(repr(chosen), Rules(chosen))


def current() -> Rules:
    rules = in_force()
    return rules if isinstance(rules, Rules) else _DEFAULT


_DEFAULT = Rules()


def takes_limits() -> bool:
    """Whether a differentiation that begins now is to look past the conventions of single operations."""
    if not may_differ():
        return True
    chosen = current().conventions
    return chosen.limits and chosen.strong_zero is True and not chosen.strict


@block
def _block(chosen: Conventions, overrides: tuple[tuple[Primitive, Primitive], ...]) -> Iterator[None]:
    for progenitor in active():
        progenitor.notice("conventions", Bearing.RULES)
    with using(_rules(chosen, overrides) if overrides or chosen != _DEFAULT.conventions else None):
        yield


@block
def choosing(preset: str | None = None, **choices: Any) -> Iterator[None]:
    """`conventions`, for choices that need no check."""
    rules = current()
    base = rules.conventions if preset is None else PRESETS[preset]
    with _block(base.changed(**choices), rules.overrides):
        yield


@block
def restating(primitive: Primitive, other: Primitive) -> Iterator[None]:
    """A block in which `primitive` is recorded with the rules of `other`, which should be `opaque`."""
    rules = current()
    with _block(rules.conventions, (*rules.overrides, (primitive, other))):
        yield


def _number(low: float, high: float) -> Any:
    return lambda value: isinstance(value, Real) and type(value) is not bool and low <= float(value) <= high


def _one_of(*allowed: Any) -> Any:
    return lambda value: isinstance(value, (bool, str)) and value in allowed


_CHECKS = {
    "abs_at_zero": (_number(-1, 1), "a number from -1 to 1"),
    "norm_at_zero": (lambda value: isinstance(value, Real) and not abs(float(value)) > 0, "0 or NaN"),
    "ties": (_one_of("share", "first", "last"), '"share", "first" or "last"'),
    "clip_at_bound": (lambda value: value is None or _number(0, 1)(value), "a number from 0 to 1, or None"),
    "strong_zero": (_one_of(True, False, "selections"), 'True, False or "selections"'),
    "complex": (_one_of("ascent", "conjugate"), '"ascent" or "conjugate"'),
    "limits": (_one_of(True, False), "True or False"),
    "strict": (_one_of(True, False), "True or False"),
}


def conventions(preset: str | None = None, **choices: Any) -> Any:
    """A block in which this thread's derivatives follow other conventions.

    An operation keeps those under which it was recorded. What is not named stays as in the enclosing block.

    Parameters
    ----------
    preset : "autodiff", "autograd", "jax" or "pytorch", optional
        Start from the choices of that library.
    abs_at_zero : float
        The slope of a real `abs` at 0, from -1 to 1. By default 0.
    norm_at_zero : 0 or NaN
        The slope of `norm` and `hypot` at the origin, and of the root in `std`. By default 0.
    ties : "share", "first" or "last"
        Which of several equal candidates for a maximum or minimum gets the slope. By default they share it.
    clip_at_bound : float or None
        The slope of `clip` in its first argument at a bound, which gets the rest. By default it is a tie.
    strong_zero : True, False or "selections"
        Whether zero times infinity or NaN is zero in the chain rule: always (the default), only for the
        branch that `where` rejects, or also for the losers of a maximum, a minimum or `clip`.
    complex : "ascent" or "conjugate"
        Whether a gradient is dL/dRe + i dL/dIm (the default) or the conjugate of that.
    limits : bool
        Whether a function that is smooth at a tie or a singular point gets its true derivative there (the
        default). With False, each operation applies its own convention, as in other libraries.
    strict : bool
        Raise `ConventionError` wherever a convention would decide a derivative.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> with ad.conventions(ties="first"):
    ...     print(ad.grad(np.max)(np.array([5.0, 1.0, 5.0])))
    [1. 0. 0.]
    """
    if preset is not None and not (isinstance(preset, str) and preset.lower() in PRESETS):
        raise ValueError(f"Unknown preset of conventions {preset!r}. Choose from {', '.join(PRESETS)}.")
    for name, value in choices.items():
        if name not in _CHECKS:
            raise UnknownConvention(f"Unknown convention {name!r}. There are {', '.join(_CHECKS)}.")
        is_allowed, allowed = _CHECKS[name]
        if not is_allowed(value):
            raise ValueError(f"Unknown convention {name}={value!r}. It must be {allowed}.")
        if isinstance(value, Real) and type(value) is not bool:
            # All NaNs become one, which equals itself in a key.
            choices[name] = float(value) if value == value else math.nan
    return choosing(preset and preset.lower(), **choices)


class UnknownConvention(TypeError, ValueError):
    """To Python an unknown keyword is a TypeError, and to its author a wrong choice is a ValueError."""
