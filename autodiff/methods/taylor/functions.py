"""`taylor`, and the Laplacian that is built on it."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, Space
from autodiff.methods.limits.taylor import TaylorWithLimits
from autodiff.primitives.checks import verified
from autodiff.primitives.shapes import stack
from autodiff.reflection.reach import Reach
from autodiff.reflection.side_effects import SideEffects, repeatable
from autodiff.transforms.arguments import Argnums, Function, derived, select, unpack
from autodiff.transforms.boundary import Leaves
from autodiff.transforms.many_vectors import apply_to_batch
from autodiff.transforms.monitoring import monitored
from autodiff.transforms.transformed import Transformed

_BATCH_ELEMENTS, _BATCH_DIRECTIONS = 1 << 20, 256  # bounds on one batch of basis vectors
_SINGULAR = (
    "A Taylor coefficient or a Laplacian is NaN though what comes before it is finite. The function passes "
    "through a point that has no series, such as sqrt at 0, or a coefficient overflowed. Simplify the "
    "expression, or leave out elements that stay at such a point: np.where(r > 0, np.sqrt(r), 0)."
)


def _explained(result: Array, terms: Array, before: Array) -> Array:
    """`result`, with a warning if a NaN starts among its `terms`, since no infinity then shows the cause."""
    holds = verified(
        ~np.any(np.isnan(terms) & np.isfinite(before)), problem=RuntimeWarning, message=_SINGULAR
    )
    checked: Array = np.where(holds, result, result)  # using the check keeps it in a compiled Program
    return checked[()]


def _coefficients(value: Array, terms: Sequence[Array], space: Space) -> Array:
    found = stack(value, *[space.zeros() if term is None else term for term in terms])
    return _explained(found, found[2:], found[1:-1]) if len(terms) > 1 else found


@monitored()
def taylor(f: Function, x: Any, order: int, v: Any = None) -> Any:
    """The coefficients ``c[0], ..., c[order]`` of ``f(x + t v)`` as a power series in t.

    ``c[k]`` is the k-th derivative along `v`, divided by k factorial.

    Parameters
    ----------
    f : callable
    x : tuple, list or any argument
        As for `jvp`: a tuple or a list holds the positional arguments.
    order : int
        The highest power of t, which is 0 or more.
    v : optional
        The direction, with the structure of `x`. None, for it or for a leaf, means ones.

    Returns
    -------
    An array of shape ``(order + 1, *out.shape)``. If `f` returns a container, that container with such an
    array for each of its numbers and arrays.

    Examples
    --------
    >>> import autodiff as ad
    >>> ad.taylor(lambda x: x / (1 - x - x * x), 0.0, 7)
    array([ 0.,  1.,  1.,  2.,  3.,  5.,  8., 13.])
    """
    f = unpack(f, x, "taylor")
    if isinstance(order, bool) or not isinstance(order, (int, np.integer)):
        raise TypeError(
            f"The order of taylor must be an integer, but it is {order!r}, a {type(order).__name__}.\n"
            "Write taylor(f, x, order), and under jit make the order a static argument."
        )
    if order < 0:
        raise ValueError(f"The order of taylor must not be negative, but it is {order}. Pass 0 or more.")
    inputs, mode = Leaves.of_input(x), TaylorWithLimits(int(order))
    outputs, tags = mode.differentiate(f, inputs, inputs.vectors(v, "The direction v"), mode.line)
    return outputs.structure.unflatten(
        [
            space and _coefficients(value, tag or [None] * order, space)
            for value, tag, space in zip(outputs.values, tags, outputs.spaces, strict=True)
        ]
    )


def _bases(spaces: Sequence[Space | None]) -> Iterator[tuple[list[Array], int]]:
    """An orthonormal basis, in batches: the vectors of each leaf along a first axis, and how many."""
    # A complex number is a pair of reals, so it has two directions.
    sizes = [space.size * (1 + (space.dtype.kind == "c")) if space else 0 for space in spaces]
    starts, size = np.cumsum([0, *sizes]).tolist(), max(sum(sizes), 1)
    step = min(max(_BATCH_ELEMENTS // size, 1), _BATCH_DIRECTIONS)
    for first in range(0, size, step):
        count = min(step, size - first)
        vectors: list[Array] = []
        for space, start, width in zip(spaces, starts, sizes):
            if space is None or not start - count < first < start + width:
                vectors.append(None)
            else:
                rows = np.eye(count, width, first - start, np.finfo(space.dtype).dtype)
                vectors.append(rows.view(space.dtype).reshape(count, *space.shape))
        yield vectors, count


def _laplacian(f: Function, x: Any) -> Any:
    inputs = Leaves.of_input(x)
    f = repeatable(f, SideEffects(Reach(f, thorough=True)))
    runs: list[Leaves] = []

    def second_terms(direction: Sequence[Array]) -> list[Array]:
        mode = TaylorWithLimits(2)
        outputs, tags = mode.differentiate(f, inputs, direction, mode.line)
        runs[:] = [outputs]
        return [tag and tag[1] for tag in tags]

    sums: dict[int, Array] = {}
    for vectors, count in _bases(inputs.spaces):
        for leaf, terms in enumerate(apply_to_batch(second_terms, vectors, count)):
            if terms is not None:
                sums[leaf] = settle(2 * np.sum(terms, 0) + sums.get(leaf, 0))
    values = enumerate(runs[0].values)
    return runs[0].derivative([_explained(sums[k], sums[k], y) if k in sums else None for k, y in values])


def laplacian(f: Function, argnums: Argnums = 0) -> Function:
    """The function that gives the sum of the unmixed second derivatives of `f`, with no Hessian or tape.

    The result has the structure and shapes of the output of `f`: each element gets its own Laplacian.

    Parameters
    ----------
    f : callable
    argnums : int, str or tuple of them
        The argument over all of whose elements to sum. A tuple gives a tuple, with a Laplacian for each.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> print(ad.laplacian(lambda x: np.sum(x**3))(np.array([1.0, 2.0])))
    18.0
    """

    @monitored()
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        chosen = partial(select, f, args=args, kwargs=kwargs)
        whole = chosen(argnums)  # which also checks a tuple
        if isinstance(argnums, (tuple, list)):
            return tuple(_laplacian(*chosen(argnum)) for argnum in argnums)
        return _laplacian(*whole)

    return Transformed(derived(wrapper, f, "laplacian"), laplacian, f, argnums)
