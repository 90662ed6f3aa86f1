"""Functions with no derivative, made into primitives so that `jit` and `vmap` can follow them."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import holds_nodes
from autodiff.numpy.dispatch import IMPLEMENTATIONS, store
from autodiff.numpy.operands import Output
from autodiff.primitives.batching import Flags, along_axis
from autodiff.primitives.indexing import ARRAY

WITHOUT_DERIVATIVE: set[Callable[..., Any]] = set()
"""The implemented functions whose results are indices, counts, truths or facts about an array."""


def arguments_of(operands: Sequence[Any], options: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """A primitive's operands and options as its caller wrote them, which `without_derivative` takes apart."""
    if options.keys() != {"args", "kwargs", "places"}:
        return list(operands), options
    positional, named = list(options["args"]), dict(options["kwargs"])
    for place, operand in zip(options["places"], operands, strict=True):
        (named if isinstance(place, str) else positional)[place] = operand  # type: ignore[index]
    return positional, named


def without_derivative(function: Callable[..., Any], has_axis: bool = False) -> None:
    """Register a function whose results are indices, counts or truths, as a primitive of its arrays.

    `has_axis` says that it acts on its first argument along `axis`, so that `vmap` needs no loop.
    """

    def run(*arrays: Array, **options: Any) -> Array:
        positional, named = arguments_of(arrays, options)
        return function(*positional, **named)

    def batch(primitive: Primitive, arrays: Sequence[Array], batched: Flags, options: dict) -> Array:
        signature = inspect.signature(function)
        (_, first), *others = signature.bind(*options["args"], **dict(options["kwargs"])).arguments.items()
        if len(arrays) > 1 or first is not ARRAY:
            return NotImplemented
        named = {"axis": signature.parameters["axis"].default} | dict(others)
        return along_axis(call, arrays[0], **named)

    primitive = Primitive(run, function.__name__.strip("_"), batch=batch if has_axis else None)

    @cache
    def place_of_out() -> int | None:
        with suppress(ValueError):  # NumPy may give no signature, and `out` may not be in it
            return list(inspect.signature(function).parameters).index("out")
        return None

    def call(*args: Any, out: Output = None, **kwargs: Any) -> Array:
        if len(args) > 1 and (at := place_of_out()) is not None and at < len(args):
            out, args = args[at], (*args[:at], None, *args[at + 1 :])
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        arrays = {place: x for place, x in given.items() if isinstance(x, np.ndarray) or holds_nodes([x])}
        static = given | dict.fromkeys(arrays, ARRAY)
        positional, named = tuple(static[k] for k in range(len(args))), tuple((k, static[k]) for k in kwargs)
        result = primitive(*arrays.values(), args=positional, kwargs=named, places=tuple(arrays))
        return store(result, out, function.__name__)

    IMPLEMENTATIONS[function] = call
    WITHOUT_DERIVATIVE.add(function)
