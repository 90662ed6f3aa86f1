"""The keywords of a ufunc, such as ``out``, ``where`` and ``dtype``, built around a call without them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff.core.errors import user_line
from autodiff.core.primitive import settle
from autodiff.core.spaces import Array, space_of
from autodiff.numpy.conversion import as_array, as_where, is_weak
from autodiff.numpy.mutation import overwrite
from autodiff.primitives.shapes import copy

_CORE_OPTIONS = ("axis", "axes", "keepdims")


def with_options(
    ufunc: np.ufunc,
    implementation: Callable[..., Any],
    inputs: Sequence[Any],
    out: tuple | None = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: bool = True,
    **others: Any,
) -> Any:
    """Run the implementation of a ufunc, which takes only operands, as NumPy would with these keywords."""
    name = ufunc.__name__
    if ufunc.signature and (core := {key: others.pop(key) for key in _CORE_OPTIONS if key in others}):
        implementation = partial(_along_axes, ufunc, implementation, core)
    order = order if order == "K" else _resolved(order, inputs)
    if others or (ufunc.signature and order != "K"):
        option = next(iter(others), "order")
        raise TypeError(f"The option {option}= of {name} is not supported on tracked values ({user_line()}).")
    if dtype is not None or casting != "same_kind":
        inputs = [settle(x) for x in inputs]
        kinds = [
            float if is_weak(x) else type(x) if type(x) in (int, float, complex) else space_of(x).dtype
            for x in inputs
        ]
        signature = (None,) * ufunc.nin + (dtype and np.dtype(dtype),) * ufunc.nout
        loop = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), signature=signature, casting=casting)
        inputs = [as_array(x).astype(kind) for x, kind in zip(inputs, loop, strict=False)]
    mask = None if where is True else as_where(where)
    if mask is not None:
        # What is masked out must raise no warning, just as if it had not been computed.
        with np.errstate(all="ignore"):
            results = implementation(*inputs)
    else:
        results = implementation(*inputs)

    delivered = []
    for result, target in zip(
        results if ufunc.nout > 1 else [results], out or [None] * ufunc.nout, strict=True
    ):
        if target is not None:
            result = overwrite(target, result, name, casting, mask)
        elif mask is not None:
            result = np.where(mask, result, result.dtype.type(0))
        if target is None and order != "K" and np.ndim(result) > 1:
            result = copy(result, order=order)
        delivered.append(result)
    return tuple(delivered) if ufunc.nout > 1 else delivered[0]


def _resolved(order: Any, inputs: Sequence[Any]) -> str:
    """Any spelling of an order as "C", "F" or "K"."""
    np.empty(0).copy(order)  # NumPy's check
    if order in ("A", "a"):
        return "F" if all(as_array(x).flags.f_contiguous for x in inputs) else "C"
    return (order or "K").upper()


def _along_axes(ufunc: Any, implementation: Callable[..., Any], options: dict, *inputs: Any) -> Array:
    """Run a generalised ufunc, whose implementation works on the last axes, on those that `options` name."""
    arrays = [as_array(x) for x in inputs]
    ufunc(*[np.zeros((1,) * x.ndim) for x in arrays], **options)  # NumPy's checks
    axes = options.get("axes")
    if "axis" in options:
        axes = [options["axis"]] * (ufunc.nin + bool(options.get("keepdims")))
    cores = [tuple(np.ravel(core).tolist()) for core in axes or ()]
    for k, core in enumerate(cores[: ufunc.nin]):
        arrays[k] = np.moveaxis(arrays[k], core, range(-len(core), 0))
    result = implementation(*arrays)
    if options.get("keepdims"):
        result = result[..., None]
    core = cores[-1] if len(cores) > ufunc.nin else ()
    return np.moveaxis(result, range(-len(core), 0), core) if core else result
