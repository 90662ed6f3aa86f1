"""The slope of a program along one direction, by finite differences of plain NumPy in double precision."""

import numpy as np

from tests.fuzzing.namespaces import WIDE
from tests.fuzzing.programs import inputs_of, laid_out, leaves


def flat(tree):
    return np.concatenate(leaves(tree), None, dtype=complex)


def displaced(program, point):
    """The flattened results as a function of what is added, in double precision, to each input at a point."""
    f = program.function(WIDE)

    def at(offsets):
        inputs, z, *rest = program.arguments(point)
        y, p, x = [leaf + offset for leaf, offset in zip(leaves(inputs), offsets, strict=True)]
        return flat(
            f(inputs_of(laid_out(x, inputs["x"]), y, p), z.astype(float) if z.dtype == "f" else z, *rest)
        )

    return at


def slope(program, direction):
    """The flattened derivative at point 0 and a bound on its error, or None if that is never small."""
    f = displaced(program, 0)

    def at(step):
        return f([step * v for v in wide_direction])

    wide_direction = [v.astype(np.result_type(v, float)) for v in map(np.asarray, leaves(direction))]
    middle = at(0.0)
    for h in 1e-5, 1e-7:
        far_left, left, right, far_right = at(-2 * h), at(-h), at(h), at(2 * h)
        near, far = (right - left) / (2 * h), (far_right - far_left) / (4 * h)
        # Central differences are blind to a kink at the point itself, and the fourth difference is not.
        kink = (far_left - 4 * left + 6 * middle - 4 * right + far_right) / h
        error = (abs(near - far) + abs(kink)).max(initial=0) + 1e-15 * (1 + abs(middle).max(initial=0)) / h
        if error < 1e-6 * (1 + abs(near).max(initial=0)):
            return near + (near - far) / 3, error
    return None
