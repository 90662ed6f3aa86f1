"""The smooth piece of a function on which a ray lies, in plain numbers.

Where a ray meets only kinks and jumps, all that it decides is a choice at each of them. With those choices
made, the usual rules give the limit, and no series are needed.
"""

from collections.abc import Sequence

import numpy as np

from autodiff.core.spaces import Array, space_of
from autodiff.methods.limits import ray
from autodiff.primitives.kinks import TIE_ALONG_AXES, TIE_OF_TWO
from autodiff.primitives.reductions import merge_axes
from autodiff.transforms.special_points.journal import JournalStep
from autodiff.transforms.special_points.sites import COMPARISONS

_FLAT = ("sign", "floor", "ceil", "trunc", "rint", "floor_divide")


def gap_of(step: JournalStep, values: Sequence[Array]) -> Array | None:
    """The real quantity whose sign picks the side of a step's tie, if it has one."""
    if any(space_of(value).dtype.kind == "c" for value in values):
        return None
    if step.primitive.name in ("absolute", "sign"):
        return values[0]
    if step.primitive.name in COMPARISONS or getattr(step.primitive, "kink", None) is TIE_OF_TWO:
        is_zero = type(values[1]) in (int, float) and not values[1]
        return values[0] if is_zero else 1.0 * values[0] - values[1]
    return None


def on_side(step: JournalStep, values: Sequence[Array], side: Array) -> Array:
    """The result of a step whose gap counts as having the sign `side`."""
    name = step.primitive.name
    if name in COMPARISONS:
        return step.primitive(side, 0)
    if name in ("absolute", "sign"):
        return side * values[0] if name == "absolute" else side
    return np.where(side > 0 if "max" in name else side < 0, *values)


def choice_of(step: JournalStep, values: Sequence[Array], out: Array, side: Array | None) -> Array | None:
    """What a ray chooses at a step, or None if no choice makes that smooth. A `side` may have been forced."""
    primitive = step.primitive
    if not primitive.differentiable or primitive.name in _FLAT:
        return ray.limit(out) if space_of(out).inexact else out
    if getattr(primitive, "kink", None) is TIE_ALONG_AXES and primitive.name in ("max", "min"):
        pick = np.argmax if primitive.name == "max" else np.argmin
        return pick(merge_axes(values[0], step.options["axis"]), -1)
    if (gap := gap_of(step, values)) is None:
        return None
    sign: Array = np.sign(gap) if side is None else np.where(side == 0, np.sign(gap), side)
    return sign if side is None else sign.astype(out.dtype)


def on_piece(step: JournalStep, values: Sequence[Array], choice: Array) -> Array:
    """The result of a step, given that choice."""
    primitive = step.primitive
    if not primitive.differentiable or primitive.name in _FLAT:
        return choice
    if primitive.kink is TIE_ALONG_AXES:  # type: ignore[attr-defined]
        return np.take_along_axis(merge_axes(values[0], step.options["axis"]), choice[..., None], -1)[..., 0]
    chosen: Array = np.where(np.abs(choice) > 0, on_side(step, values, choice), step(values)[0])
    return chosen[()]
