"""`numerical_gradient`: derivatives by finite differences alone, with a bound on their error."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.spaces import Space
from autodiff.transforms.arguments import check_function, name_of
from autodiff.transforms.boundary import Leaves
from autodiff.transforms.jacobians import assemble
from autodiff.transforms.many_vectors import check_fits
from autodiff.verify.coordinates import Coordinates
from autodiff.verify.readings import Slope
from autodiff.verify.sampled import Sampled
from autodiff.verify.slopes import measure


def _covering(slope: Slope) -> float:
    """A bound that also holds if a close rival reading is the one that is meant."""
    gaps = [abs(value - slope.value) - bound for value, bound in slope.rivals]
    return max([slope.bound, *[2 * gap for gap in gaps if gap <= 1e-2 * abs(slope.value)]])


def numerical_gradient(f: Callable[[Any], Any], x: Any) -> tuple[Any, Any]:
    """The gradient of `f` at `x` by finite differences, and a bound on the error of each entry.

    `f` sees only plain arrays of its own. The steps are scaled to each input and its dtype, and go to one
    side where the other is outside the domain, which `f` may show by a NaN or by an exception. At a kink the
    bound covers both slopes, and at a jump or an infinite slope it is infinite.
    Each real input costs some 20 to 100 calls.

    Parameters
    ----------
    f : callable
        With real output. If that is an array or a container, the result is the Jacobian.
    x : array or container

    Returns
    -------
    estimate, bound
        Both are shaped as for `grad` or `jacobian`, in double precision. The bound is real.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> estimate, bound = ad.numerical_gradient(np.log, 1e-7)
    >>> bool(abs(estimate - 1e7) <= bound < 1e-2)
    True
    """
    check_function(f, "numerical_gradient")
    inputs = Coordinates(Leaves.of_input(x))
    sampled = Sampled(f, inputs, name_of(f))
    outputs = sampled.outputs
    if any(space and space.dtype.kind == "c" for space in outputs.leaves.spaces):
        raise TypeError(f"{name_of(f)} has complex output. Differentiate its real and imaginary parts apart.")
    if not (np.all(np.isfinite(outputs.point)) and np.all(np.isfinite(inputs.point))):
        raise ValueError(
            f"{name_of(f)} is NaN or infinite at the point itself, so it has no derivative there."
        )
    check_fits(outputs.size, 2 * inputs.size)

    estimates, bounds = np.zeros((2, outputs.size, inputs.size))
    for column in range(inputs.size if outputs.size else 0):
        slopes = measure(sampled.along_axis(column))
        estimates[:, column] = [slope.value for slope in slopes]
        bounds[:, column] = [_covering(slope) for slope in slopes]
    return _shaped(estimates, sampled, np.asarray), _shaped(bounds, sampled, np.abs)


def _shaped(matrix: np.ndarray, sampled: Sampled, finish: Callable[[np.ndarray], np.ndarray]) -> Any:
    """A matrix between coordinates, in the containers and shapes of a Jacobian."""
    inputs, outputs = sampled.inputs, sampled.outputs

    def block(part: np.ndarray, out: Space | None, space: Space | None) -> np.ndarray | None:
        if not (out and space):
            return None
        entries = part.copy().view(complex if space.dtype.kind == "c" else float)
        return finish(entries).reshape(out.shape + space.shape)

    rows = [
        [
            block(part, out, space)
            for part, space in zip(np.hsplit(row, inputs.edges[1:]), inputs.leaves.spaces)
        ]
        for row, out in zip(np.vsplit(matrix, outputs.edges[1:]), outputs.leaves.spaces)
    ]
    return assemble(rows, outputs.leaves.structure, inputs.leaves.structure)
