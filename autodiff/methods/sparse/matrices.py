"""`sparse_jacobian` and `sparse_hessian`."""

from collections.abc import Callable
from typing import Any

from autodiff.core.progenitor import Progenitor, active
from autodiff.core.spaces import Array
from autodiff.methods.sparse.pattern import find_pattern, structure
from autodiff.methods.sparse.recovery import Recovery, undifferentiated
from autodiff.primitives.kinds import or_zeros
from autodiff.staging.jit.function import Jitted
from autodiff.transforms.arguments import Argnums, Function, derived, name_of, select
from autodiff.transforms.flattened import Flattened
from autodiff.transforms.jacobians import check_holomorphic
from autodiff.transforms.monitoring import monitored
from autodiff.transforms.passes import Recording
from autodiff.transforms.transformed import Transformed


class _StepByStep(Progenitor):
    """Follows nothing. In its block a compiled function shows its steps, since as one it would be dense."""

    differentiates = False


def _record(f: Function, x: Any, holomorphic: bool) -> Recording:
    with _StepByStep():
        run = Recording(f, x)
    check_holomorphic(run.inputs.spaces, run.outputs.spaces, holomorphic)
    return run


class _Latest:
    """The pattern and the colours of a function's latest call, which serve any call of the same structure."""

    def __init__(self) -> None:
        self._known: tuple[Any, Recovery | None] = None, None

    def matrix(self, run: Recording, symmetric: bool) -> tuple[Any, int]:
        for value in (*run.inputs.values, *run.outputs.values):
            undifferentiated(value)
        flat, key, (known, recovery) = Flattened(run), (symmetric, structure(run)), self._known
        if recovery is None or key != known:
            self._known = key, (recovery := Recovery(flat, find_pattern(run), symmetric))
        return recovery.matrix(flat), recovery.colours


@monitored(part=0)
def _jacobian(f: Function, x: Any, holomorphic: bool, latest: _Latest) -> tuple[Any, int]:
    return latest.matrix(_record(f, x, holomorphic), symmetric=False)


@monitored(part=0)
def _hessian(f: Function, x: Any, holomorphic: bool, latest: _Latest) -> tuple[Any, int]:
    symmetric = True

    def gradient(x: Any) -> list[Array]:
        nonlocal symmetric
        tape: Any = active()[-1]
        run = _record(f, x, holomorphic)
        inputs, outputs = [space for space in run.inputs.spaces if space], run.outputs.spaces
        if (size := sum(space.size for space in outputs if space)) != 1:
            raise ValueError(
                f"sparse_hessian needs a function with one output element; {name_of(f)} returned {size}.\n"
                "Sum them, or use ad.sparse_jacobian for first derivatives."
            )
        if any(y and y.dtype.kind == "c" for y in outputs) and any(x.dtype.kind == "f" for x in inputs):
            raise TypeError(
                f"sparse_hessian needs a real output for real input, but that of {name_of(f)} is complex.\n"
                "Take its real and imaginary parts one at a time."
            )
        # A custom rule need not be the gradient of anything, so its derivative need not be symmetric.
        symmetric = not any(entry.primitive and entry.primitive.opaque for entry in run.tape.entries)
        # With a tracked seed every cotangent is tracked. Otherwise one that `maximum` had zeroed would
        # pass for a constant factor in a matrix product, and its zeros would shape the pattern.
        seeds = [space and (tape.follow(space.ones()) if symmetric else space.ones()) for space in outputs]
        pairs = zip(run.pull(seeds, release=True), run.inputs.spaces, strict=True)
        return [or_zeros(share, space) for share, space in pairs if space]

    gradient.__name__ = name_of(f)
    run = _record(gradient, x, holomorphic)
    return latest.matrix(run, symmetric)


def _transform(
    compute: Callable[..., tuple[Any, int]],
    transform: Function,
    f: Function,
    argnums: Argnums,
    holomorphic: bool,
) -> Any:
    # The function's own attributes. To set them through its name would make it a reference cycle.
    attributes: dict[str, Any] = {"colours": None}
    inner: Any = None
    latest, compiled = _Latest(), None
    if isinstance(f, Jitted):  # as one primitive it would be dense, so the whole matrix is compiled instead
        inner = transform(f.__wrapped__, argnums, holomorphic=holomorphic)  # type: ignore[attr-defined]
        compiled = Jitted(inner, f._static)

    def call(*args: Any, **kwargs: Any) -> Any:
        if compiled and not active():
            matrix, attributes["colours"] = compiled(*args, **kwargs), inner.colours
        else:
            matrix, attributes["colours"] = compute(*select(f, argnums, args, kwargs), holomorphic, latest)
        return matrix

    call.__dict__ = attributes
    return Transformed(derived(call, f, transform.__name__), transform, f, argnums, holomorphic=holomorphic)


def sparse_jacobian(f: Function, argnums: Argnums = 0, *, holomorphic: bool = False) -> Any:
    """The Jacobian of a function as a sparse matrix, in far fewer passes than it has rows or columns.

    Parameters
    ----------
    f : callable
    argnums : int, str, or a tuple of them
        As for `grad`.
    holomorphic : bool
        As for `jacobian`.

    Returns
    -------
    callable
        Takes the arguments of `f`, and returns a `scipy.sparse.csr_array` of shape (outputs, inputs), with
        the arrays of each side flattened and joined. An entry that only happens to be zero is stored too.
        Its attribute `colours` is the number of passes that its latest call took.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> jacobian = ad.sparse_jacobian(lambda x: x[1:] * x[:-1])
    >>> jacobian(np.array([1.0, 2.0, 3.0, 4.0])).toarray()
    array([[2., 1., 0., 0.],
           [0., 3., 2., 0.],
           [0., 0., 4., 3.]])
    >>> jacobian.colours
    2
    """
    return _transform(_jacobian, sparse_jacobian, f, argnums, holomorphic)


def sparse_hessian(f: Function, argnums: Argnums = 0, *, holomorphic: bool = False) -> Any:
    """The Hessian of a function with one output element, as a sparse matrix. See `sparse_jacobian`.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> ad.sparse_hessian(lambda x: np.sum(x[1:] * x[:-1]))(np.zeros(3)).toarray()
    array([[0., 1., 0.],
           [1., 0., 1.],
           [0., 1., 0.]])
    """
    return _transform(_hessian, sparse_hessian, f, argnums, holomorphic)
