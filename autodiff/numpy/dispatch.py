"""How a call to plain NumPy reaches us: the tables behind `__array_ufunc__` and `__array_function__`."""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeVar

import numpy as np

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node
from autodiff.core.primitive import Primitive, settle
from autodiff.core.snapshots import same_bits
from autodiff.core.spaces import Array, space_of
from autodiff.numpy.conversion import TRACKABLE, as_array, holds_nodes, is_weak, reveal
from autodiff.numpy.mutation import overwrite
from autodiff.numpy.unknown import follow, no_rule
from autodiff.primitives.batching import Flags, along_axis
from autodiff.primitives.indexing import ARRAY

Function = TypeVar("Function", bound=Callable[..., Any])

_CORE_OPTIONS = ("axis", "axes", "keepdims")
_FAMILIAR = (Node, np.ndarray, float, int)

IMPLEMENTATIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
"""What to run when a NumPy function, a ufunc or a ufunc's method (``np.add.reduce``) meets a Node."""

WITHOUT_DERIVATIVE: set[Callable[..., Any]] = set()
"""Those of them whose results are indices, counts, truths or facts about an array."""

REFUSALS: dict[Callable[..., Any], str] = {}
"""Those of them that refuse a value with a derivative: the reason, and the way out."""

LATE_MODULES: dict[str, str] = {}
"""The seam for other libraries: our module to import for their ufuncs, by the name of theirs."""


# Our modules that have begun to load and not finished, on another thread or because of Ctrl-C. What they
# have registered so far may need what they have yet to define.
_unfinished: set[str] = set()


def _load(name: str) -> None:
    _unfinished.add(name)
    import_module(name)
    _unfinished.discard(name)


@cache
def load_all_functions() -> None:
    """Import the families in `autodiff.numpy.functions`, which most programs never need."""
    from pkgutil import iter_modules

    package = import_module("autodiff.numpy.functions")
    for module in iter_modules(package.__path__):
        _load(f"{package.__name__}.{module.name}")


def find(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """Our implementation of a function, if there is one."""
    if function not in IMPLEMENTATIONS:
        load_all_functions()
        for theirs, ours in LATE_MODULES.items():
            if theirs in sys.modules and isinstance(function, np.ufunc):
                _load(ours)
    for name in list(_unfinished):
        _load(name)
    return IMPLEMENTATIONS.get(function)


def implements(*functions: Callable[..., Any]) -> Callable[[Function], Function]:
    """Register the decorated function for NumPy's. It gets the user's arguments as they were given."""

    def register(implementation: Function) -> Function:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def without_derivative(function: Callable[..., Any], has_axis: bool = False) -> None:
    """Register a function whose results are indices, counts or truths, as a primitive of its arrays.

    `has_axis` says that it acts on its first argument along `axis`, so that `vmap` needs no loop.
    """

    def run(*arrays: Array, args: tuple, kwargs: tuple, places: tuple) -> Array:
        positional, named = list(args), dict(kwargs)
        for place, array in zip(places, arrays, strict=True):
            (named if isinstance(place, str) else positional)[place] = array  # type: ignore[index]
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

    def call(*args: Any, out: Any = None, **kwargs: Any) -> Array:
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


def refuse(reason: str, *functions: Callable[..., Any]) -> None:
    """Register functions that can run only if no derivative is at stake."""

    def run(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return _on_plain_values(function, f"numpy.{function.__name__}", args, kwargs)

    REFUSALS.update(dict.fromkeys(functions, reason))
    IMPLEMENTATIONS.update({function: partial(run, function) for function in functions})


def store(result: Array, out: Any, name: str) -> Array:
    """Honour a function's ``out=`` argument."""
    if out is None:
        return result
    if np.shape(out) != np.shape(result):
        raise ValueError(f"The result of {name} has shape {np.shape(result)}, but out has {np.shape(out)}.")
    return overwrite(out, result, name)


def _is_foreign(kind: type, protocol: str) -> bool:
    """Whether a class overrides NumPy's functions and is no array to us, so that it should be asked."""
    return hasattr(kind, protocol) and not hasattr(kind, "__array__")


def array_function(self: Any, function: Callable[..., Any], types: Any, args: tuple, kwargs: dict) -> Any:
    if len(types) > 1 + (np.ndarray in types) and any(_is_foreign(t, "__array_function__") for t in types):
        return NotImplemented
    if (implementation := IMPLEMENTATIONS.get(function)) is None or _unfinished:
        implementation = find(function)
    if implementation is None:
        return _on_plain_values(function, f"{function.__module__}.{function.__name__}", args, kwargs)
    return implementation(*args, **kwargs)


def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    # NumPy asks from left to right, so whatever stands before a Node has declined already.
    if kwargs or not isinstance(inputs[-1], _FAMILIAR):
        if any(_is_foreign(type(x), "__array_ufunc__") for x in (*inputs, *kwargs.get("out", ()))):
            return NotImplemented
    called = ufunc if method == "__call__" else getattr(ufunc, method)
    if (implementation := IMPLEMENTATIONS.get(called)) is None or _unfinished:
        implementation = find(called)
    if implementation is None and called is ufunc:
        implementation = follow(ufunc)
    if (
        implementation is None
        and method == "outer"
        and (find(ufunc) or follow(ufunc))
        and not ufunc.signature
    ):
        a, b = map(as_array, inputs)
        return array_ufunc(self, ufunc, "__call__", a[(..., *[None] * b.ndim)], b, **kwargs)
    if implementation is None:
        name = ufunc.__name__ if called is ufunc else f"{ufunc.__name__}.{method}"
        return _on_plain_values(called, name, inputs, kwargs)
    if not kwargs:
        return implementation(*inputs)
    if called is ufunc:
        return _with_options(ufunc, implementation, inputs, **kwargs)
    if "out" in kwargs:
        kwargs["out"] = kwargs["out"][0]
    return implementation(*inputs, **kwargs)


def _with_options(
    ufunc: np.ufunc,
    implementation: Callable[..., Any],
    inputs: Sequence[Any],
    out: tuple | None = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
    **others: Any,
) -> Any:
    name = ufunc.__name__
    if ufunc.signature and (core := {key: others.pop(key) for key in _CORE_OPTIONS if key in others}):
        implementation = partial(_along_axes, ufunc, implementation, core)
    if others or order != "K":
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
    mask = None if where is True else as_array(where)
    if mask is not None:
        if mask.dtype != bool and getattr(where, "ndim", 0):
            raise TypeError(f"where= must be an array of booleans, but has dtype {mask.dtype}.")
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
        delivered.append(result)
    return tuple(delivered) if ufunc.nout > 1 else delivered[0]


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


def _on_plain_values(function: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict) -> Any:
    """Run a function that we do not implement. That is only right if no derivative is at stake."""
    lent: list[tuple[Any, np.ndarray, np.ndarray]] = []

    def plain(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(plain, value))
        if not isinstance(value, TRACKABLE):
            return value
        contents = reveal(value, name)
        if type(contents) is not np.ndarray:
            return contents
        lent.append((value, contents, contents.copy("K")))
        return lent[-1][2]

    try:
        args, kwargs = plain(tuple(args)), {key: plain(value) for key, value in kwargs.items()}
    except LostDerivativeError:
        if function not in REFUSALS:
            raise no_rule(name) from None
        message = f"{name} cannot take a tracked value ({user_line()}).\n{REFUSALS[function]}"
        raise LostDerivativeError(message) from None
    kwargs.pop("like", None)
    result = function(*args, **kwargs)
    for owner, before, after in lent:
        if not same_bits(before, after):
            owner[...] = after
        if result is after and isinstance(owner, Node):
            result = owner
    return result
