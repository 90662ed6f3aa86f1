"""The derivative of a value that is NaN or has overflowed: NaN, by each input that the fault touches.

The chain rule would often give a plausible number there: `maximum` takes no side of a NaN, `log` has a
finite slope at -2, and a strong zero swallows the rest. So each faulty value gets a *shadow*, which is linear
in the operands from which its fault began, with the slope NaN, and which goes wherever the fault goes.
"""

from collections.abc import Sequence

import numpy as np

from autodiff.core.spaces import Array, space_of
from autodiff.primitives.elementwise import detach, where
from autodiff.primitives.kinds import Elementwise, Linear, chain
from autodiff.transforms.special_points.flags import either
from autodiff.transforms.special_points.journal import Journal, JournalStep, Key

Shaded = tuple[Array, Array | None]
"""A value and its shadow, where None is zero."""


def shadows(journal: Journal, given: dict[Key, Array]) -> list[Array]:
    """The shadows of the outputs. Only their derivatives mean anything, and those are 0 or NaN."""
    shaded = {
        key: (value, _poisoned(value, np.isnan(value)) if key in journal.sources else None)
        for key, value in given.items()
    }
    known = journal.replay(shaded, _apply)
    pairs = [known[key] for key in journal.outputs]
    return [space_of(value).zeros() if shadow is None else shadow for value, shadow in pairs]


def _poisoned(value: Array, mask: Array) -> Array:
    return np.real(chain(value, np.where(mask, np.float32("nan"), np.float32(0))))


def _apply(step: JournalStep, operands: list[Shaded]) -> list[Shaded]:
    values, shades = [value for value, _ in operands], [shadow for _, shadow in operands]
    results, primitive = step(values), step.primitive
    if not primitive.differentiable:
        return [(result, None) for result in results]
    if isinstance(primitive, Linear) or primitive is where:
        return [(results[0], _moved(step, values, shades, results[0]))]
    return [
        (result, _begun(step, values, shades, result) if space_of(result).inexact else None)
        for result in results
    ]


def _moved(step: JournalStep, values: Sequence[Array], shades: Sequence[Array], out: Array) -> Array | None:
    """A step that only moves and adds elements does the same to their shadows."""
    if not space_of(out).inexact:
        return None
    linear = (1, 2) if step.primitive is where else range(step.primitive.operands or len(values))  # type: ignore[attr-defined]
    operands = list(values)
    for k in linear:
        shadow = shades[k]
        if shadow is None and len(linear) > 1:  # a NaN among constants touches what it is joined with
            others = sum(np.sum(_poisoned(values[j], True)) for j in linear if j != k)
            shadow = np.where(np.isnan(detach(values[k])), others, 0.0)
        operands[k] = 1.0 * np.broadcast_to(0.0 if shadow is None else shadow, space_of(values[k]).shape)
    return step(operands)[0]


def _begun(step: JournalStep, values: Sequence[Array], shades: Sequence[Array], out: Array) -> Array:
    """The shadow of a result in which a fault may begin. An infinity that was handed in is no overflow."""
    plain, is_elementwise = [detach(value) for value in values], isinstance(step.primitive, Elementwise)
    fit = (lambda mask: mask) if is_elementwise else np.any
    was_infinite = either([fit(np.isinf(value)) for value in plain])
    is_faulty = np.logical_not(np.isfinite(detach(out)))
    begins = np.logical_or(np.isnan(detach(out)), np.logical_and(is_faulty, np.logical_not(was_infinite)))
    if is_elementwise:
        # A NaN that comes from one operand spreads to the others only as the chain rule spreads it.
        inherited = either([np.isnan(x) for x, shadow in zip(plain, shades) if shadow is not None])
        begins = begins if inherited is None else np.logical_and(begins, np.logical_not(inherited))
        terms = [_poisoned(value, begins) for value in values if space_of(value).inexact]
    else:
        terms = [_poisoned(out, begins)]
    terms += [shadow if is_elementwise else np.sum(shadow) for shadow in shades if shadow is not None]
    return np.where(is_faulty, sum(terms), 0.0)
