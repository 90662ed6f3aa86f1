"""Whole Jacobians and Hessians, as dense arrays."""

from contextlib import suppress
from typing import Any

import numpy as np

from autodiff.core.progenitor import active
from autodiff.core.spaces import Array, Space
from autodiff.primitives.transposition import NotLinearError
from autodiff.reflection.reach import Reach
from autodiff.reflection.side_effects import SideEffects, repeatable
from autodiff.transforms.arguments import Argnums, Function, derived, select
from autodiff.transforms.boundary import Leaves
from autodiff.transforms.many_vectors import Cost, LinearMap, Spaces, basis_images, check_fits
from autodiff.transforms.monitoring import monitored
from autodiff.transforms.passes import Pushforward, Recording
from autodiff.transforms.transformed import Transformed

# A scalar operation on a batch leaves the fast path, and then costs more than this many that stay on it.
_FEW_COLUMNS = 12


def _size(spaces: Spaces) -> int:
    return sum(space.size for space in spaces if space)


def _dtype(output: Array, source: Space) -> np.dtype:
    """That of a block: the input's, made complex if the output is."""
    return np.result_type(source.dtype, np.complex64) if output.dtype.kind == "c" else source.dtype


def _check_fits(outputs: Spaces, inputs: Spaces, order: int = 1) -> None:
    itemsize = max([space.dtype.itemsize for space in inputs if space], default=8)
    check_fits(_size(outputs) * _size(inputs) ** (order - 1), _size(inputs), itemsize)


def by_rows(pull: LinearMap, outputs: Spaces, inputs: Spaces, batch: int) -> list[list[Array]]:
    """The blocks ``[output leaf][input leaf]`` of a Jacobian, from its pullback, `batch` rows at a time."""
    _check_fits(outputs, inputs)
    blocks = []
    for leaf, space in enumerate(outputs):
        row: list[Array] = (
            [None] * len(inputs) if space is None else basis_images(pull, outputs, leaf, inputs, batch)
        )
        if space and space.dtype.kind == "c" and any(x and x.dtype.kind == "f" for x in inputs):
            # A real input keeps only the real part of a cotangent, and Im J = Re(-i J).
            imaginary: list[Array] = basis_images(pull, outputs, leaf, inputs, batch, unit=-1j)
            parts = zip(row, imaginary, inputs, strict=True)
            row = [re + 1j * im if x and x.dtype.kind == "f" else re for re, im, x in parts]
        blocks.append(row)
    return blocks


def by_columns(push: LinearMap, outputs: Spaces, inputs: Spaces, batch: int) -> list[list[Array]]:
    """The same, from its pushforward, `batch` columns at a time."""
    _check_fits(outputs, inputs)
    blocks: list[list[Array]] = [[None] * len(inputs) for _ in outputs]
    for leaf, space in enumerate(inputs):
        for row, block in zip(blocks, basis_images(push, inputs, leaf, outputs, batch) if space else []):
            if space and block is not None:
                axes = (*range(space.ndim, block.ndim), *range(space.ndim))
                row[leaf] = block.transpose(axes).astype(_dtype(block, space), order="C")
    return blocks


def assemble(blocks: list[list[Array]], outputs: Any, inputs: Any) -> Any:
    """Blocks as containers, given the two structures: the output's is outermost."""
    rows = [[block[()] if block is not None and not block.ndim else block for block in row] for row in blocks]
    return outputs.unflatten(
        [inputs.unflatten(row) if any(b is not None for b in row) else None for row in rows]
    )


def check_holomorphic(inputs: Spaces, outputs: Spaces, holomorphic: bool) -> None:
    if not any(space and space.dtype.kind == "c" for space in inputs):
        return
    if not holomorphic:
        raise TypeError(
            "A function of complex input has one Jacobian only if it is holomorphic. Pass holomorphic=True "
            "if it is, or else make the real and imaginary parts separate real arguments."
        )
    if any(space and space.dtype.kind != "c" for space in outputs):
        raise TypeError("A holomorphic function has complex output, but this one's is real. Use ad.grad.")


def _repeatable(f: Function) -> Function | None:
    """`f`, fit to run once for each batch of columns. None if it must run just once, on a tape."""
    if any(progenitor.transparent for progenitor in active()):  # `jit` would note each run's effects
        return None
    effects = SideEffects(reach := Reach(f, thorough=True))
    assigns = not reach.names.isdisjoint(["assign", "assign_add", "assign_sub", "apply_gradients"])
    return None if effects.may_be_unseen or assigns else repeatable(f, effects)


def _by_forward_passes(f: Function, first: Pushforward, has_aux: bool) -> list[list[Array]]:
    """Run the function again for each batch of columns, and keep no tape."""
    inputs, outputs, widest = first.inputs.spaces, first.outputs.spaces, first.forward.widest
    has_fast_path = not active() and all(space.dtype == np.float64 for space in inputs if space)
    batch = 1 if has_fast_path and _size(inputs) <= _FEW_COLUMNS else Cost(0, 0, 4 * widest, widest).batch
    return by_columns(lambda v: Pushforward(f, first.inputs, v, has_aux).tangents, outputs, inputs, batch)


@monitored(part=1)
def _jacobian(
    f: Function, x: Any, mode: str, has_aux: bool, holomorphic: bool, order: int = 1
) -> tuple[Any, Any]:
    """The value and the Jacobian, which is a step on the way to the derivative of this `order`."""
    run: Pushforward | Recording
    blocks: list[list[Array]] = []
    if mode == "forward" and (again := _repeatable(f)):
        f, given = again, Leaves.of_input(x)
        run = Pushforward(f, given, [None] * len(given.values), has_aux)
    else:
        run = Recording(f, x, has_aux)
    inputs, outputs = run.inputs.spaces, run.outputs.spaces
    check_holomorphic(inputs, outputs, holomorphic)
    _check_fits(outputs, inputs, order)
    if all(tag is None for tag in run.tags):
        blocks = [[y and x and np.zeros(y.shape + x.shape, _dtype(y, x)) for x in inputs] for y in outputs]
    elif isinstance(run, Pushforward):
        blocks = _by_forward_passes(f, run, has_aux)
    else:
        cost, columns, rows = Cost.of(run.tape), _size(inputs), _size(outputs)
        if mode == "forward":
            blocks = by_columns(run.push, outputs, inputs, cost.batch)
        elif mode == "auto" and cost.prefers_columns(columns, rows):
            with suppress(NotLinearError):  # a custom rule may have no forward mode
                blocks = by_columns(run.push, outputs, inputs, cost.batch)
        blocks = blocks or by_rows(run.pull, outputs, inputs, cost.batch)
    value = (run.value(), run.aux) if has_aux else run.value()
    return value, assemble(blocks, run.outputs.structure, run.inputs.structure)


def value_and_jacobian(
    f: Function, argnums: Argnums = 0, mode: str = "auto", has_aux: bool = False, *, holomorphic: bool = False
) -> Function:
    """Like `jacobian`, but it returns ``(value, jacobian)``, or ``((value, aux), jacobian)``.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> ad.value_and_jacobian(lambda t: t * np.array([1.0, 2.0]))(3.0)
    (array([3., 6.]), array([1., 2.]))
    """
    if mode not in ("auto", "forward", "reverse"):
        raise ValueError(f'mode must be "auto", "forward" or "reverse", but it is {mode!r}.')

    def both(*args: Any, **kwargs: Any) -> Any:
        return _jacobian(*select(f, argnums, args, kwargs), mode, has_aux, holomorphic)

    named = derived(both, f, "value_and_jacobian", argnums)
    return Transformed(named, value_and_jacobian, f, argnums, mode, has_aux, holomorphic=holomorphic)


def jacobian(f: Function, argnums: Argnums = 0, mode: str = "auto", *, holomorphic: bool = False) -> Function:
    """The Jacobian of a function, with the shape ``out.shape + x.shape``.

    Parameters
    ----------
    f : callable
    argnums : int, str, or a tuple of them
        As for `grad`.
    mode : {"auto", "forward", "reverse"}
        Whether to go by columns or by rows. "auto" takes the cheaper way.
    holomorphic : bool
        Your word that `f` is holomorphic, without which complex input is refused.

    Returns
    -------
    callable
        Takes the arguments of `f`. For containers, the structure of the output is outermost.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> ad.jacobian(lambda x: x * x[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    named = derived(lambda *args, **kwargs: both(*args, **kwargs)[1], f, "jacobian", argnums)
    both = value_and_jacobian(f, argnums, mode, holomorphic=holomorphic)
    return Transformed(named, jacobian, f, argnums, mode, holomorphic=holomorphic)


def hessian(f: Function, argnums: Argnums = 0, *, holomorphic: bool = False) -> Function:
    """The second derivatives of a function, with the shape ``out.shape + x.shape + x.shape``.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> ad.hessian(lambda x: x[0] ** 2 * x[1])(np.array([2.0, 3.0]))
    array([[6., 4.],
           [4., 0.]])
    """

    def first(*args: Any, **kwargs: Any) -> Any:
        return _jacobian(*select(f, argnums, args, kwargs), "auto", False, holomorphic, order=2)[1]

    named = derived(lambda *args, **kwargs: second(*args, **kwargs), f, "hessian", argnums)
    second = jacobian(derived(first, f, "jacobian"), argnums, holomorphic=holomorphic)
    return Transformed(named, hessian, f, argnums, holomorphic=holomorphic)
