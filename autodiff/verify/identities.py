"""Checks that need no differencing: a derivative is linear, and its two modes are transposes."""

import numpy as np

from autodiff.verify.claims import Claim, LinearMap
from autodiff.verify.comparison import Comparison
from autodiff.verify.coordinates import Coordinates
from autodiff.verify.findings import Finding
from autodiff.verify.judgement import FAIL, PASS


def _signed(random: np.random.Generator, space: Coordinates) -> np.ndarray:
    return space.rounded(random.standard_normal(space.size))


def linearity(check: str, claim: Claim, space: Coordinates, what: str, comparison: Comparison) -> Finding:
    """Whether a pullback or a pushforward respects signed combinations, small and large."""
    random, tolerances = comparison.random, comparison.tolerances
    first, second = _signed(random, space), _signed(random, space)
    images = claim(first), claim(second)
    for a, b in ((-1.0, 0.0), (0.75, -1.5), (-1024.0, 512.0), (2.0**-10, 2.0**-11)):
        got, expected = claim(space.rounded(a * first + b * second)), a * images[0] + b * images[1]
        size = np.max(abs(a * images[0]) + abs(b * images[1]), initial=0.0)
        slack = tolerances.forgiven * size + 10 * comparison.zero_level * (abs(a) + abs(b)) * space.size
        error = np.max(abs(got - expected), initial=0.0)
        if error > slack:
            reason = f"For {a:g} u + {b:g} v it is off by {error:.3g}, in a result of size {size:.3g}."
            advice = f"A rule must be linear in its {what}: "
            advice += "it may not ignore it, clip it or take its absolute value."
            return Finding(check, FAIL, f"It is not linear in the {what}. {reason}", advice)
    return Finding(check, PASS)


def transposition(check: str, forward: LinearMap, reverse: LinearMap, comparison: Comparison) -> Finding:
    """Whether u · (J v), by forward mode, equals (u J) · v, by reverse mode."""
    sampled, random = comparison.sampled, comparison.random
    u, v = _signed(random, sampled.outputs), _signed(random, sampled.inputs)
    ahead, back = u * forward(v), reverse(u) * v
    size = np.hypot.reduce(ahead, initial=0.0) + np.hypot.reduce(back, initial=0.0)  # no square underflows
    slack = comparison.tolerances.forgiven * size + 10 * comparison.zero_level * abs(u).sum() * abs(v).sum()
    if abs(ahead.sum() - back.sum()) > slack:
        return Finding(check, FAIL, f"u·(J v) is {ahead.sum():.9g}, but (u J)·v is {back.sum():.9g}.")
    return Finding(check, PASS)
