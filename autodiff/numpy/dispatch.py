"""How a call to plain NumPy reaches us: the tables behind `__array_ufunc__` and `__array_function__`."""

import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any, TypeVar

import numpy as np

from autodiff.core.node import Node
from autodiff.core.spaces import Array
from autodiff.numpy import labels
from autodiff.numpy.conversion import Wrapper, as_array
from autodiff.numpy.loading import load
from autodiff.numpy.mutation import overwrite
from autodiff.numpy.operands import Output
from autodiff.numpy.ufunc_options import with_options
from autodiff.numpy.unknown import REFUSALS, follow, on_plain_values

Function = TypeVar("Function", bound=Callable[..., Any])

_FAMILIAR = (Node, np.ndarray, float, int)

IMPLEMENTATIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
"""What to run when a NumPy function, a ufunc or a ufunc's method (``np.add.reduce``) meets a Node."""

LATE_MODULES: dict[str, str] = {}
"""The seam for other libraries: our module that has the rules for theirs, by the name of theirs."""


# Our modules that have begun to load and not finished, on another thread or because of Ctrl-C. What they
# have registered so far may need what they have yet to define.
_unfinished: set[str] = set()


def _register_module(name: str) -> None:
    _unfinished.add(name)
    load(name)
    _unfinished.discard(name)


@cache
def load_all_functions() -> None:
    """Import the families in `autodiff.numpy.functions`, which most programs never need."""
    from pkgutil import iter_modules

    package = load("autodiff.numpy.functions")
    for module in iter_modules(package.__path__):
        _register_module(f"{package.__name__}.{module.name}")


def find(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """Our implementation of a function, if there is one."""
    if function not in IMPLEMENTATIONS:
        load_all_functions()
        for theirs, ours in LATE_MODULES.items():
            if theirs in sys.modules and isinstance(function, np.ufunc):
                _register_module(ours)
    for name in list(_unfinished):
        _register_module(name)
    return IMPLEMENTATIONS.get(function)


def implements(*functions: Callable[..., Any]) -> Callable[[Function], Function]:
    """Register the decorated function for NumPy's. It gets the user's arguments as they were given."""

    def register(implementation: Function) -> Function:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def refuse(reason: str, *functions: Callable[..., Any]) -> None:
    """Register functions that can run only if no derivative is at stake."""

    def run(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return on_plain_values(function, f"numpy.{function.__name__}", args, kwargs)

    REFUSALS.update(dict.fromkeys(functions, reason))
    IMPLEMENTATIONS.update({function: partial(run, function) for function in functions})


def store(result: Array, out: Output, name: str) -> Array:
    """Honour a function's ``out=`` argument."""
    if out is None:
        return result
    if np.shape(out) != np.shape(result):
        raise ValueError(f"The result of {name} has shape {np.shape(result)}, but out has {np.shape(out)}.")
    return overwrite(out, result, name)


def has_units(kind: type) -> bool:
    """Whether a class wraps any array with its units, as Pint's does. As an array it would lose them."""
    return hasattr(kind, "units") and hasattr(kind, "__array_function__") and not issubclass(kind, np.ndarray)


def _is_foreign(kind: type, protocol: str) -> bool:
    """Whether a class overrides NumPy's functions and is no array to us, so that it should be asked."""
    return hasattr(kind, protocol) and (
        not hasattr(kind, "__array__") or issubclass(kind, Wrapper) or has_units(kind)
    )


def _is_elementwise(ufunc: np.ufunc) -> bool:
    return bool(find(ufunc) or follow(ufunc)) and not ufunc.signature


def array_function(self: Any, function: Callable[..., Any], types: Any, args: tuple, kwargs: dict) -> Any:
    if len(types) > 1 + (np.ndarray in types) and any(_is_foreign(t, "__array_function__") for t in types):
        return NotImplemented
    if (implementation := IMPLEMENTATIONS.get(function)) is None or _unfinished:
        implementation = find(function)
    if implementation is None:
        return on_plain_values(function, f"{function.__module__}.{function.__name__}", args, kwargs)
    return implementation(*args, **kwargs)


def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if kwargs or not (isinstance(inputs[-1], _FAMILIAR) and isinstance(inputs[0], _FAMILIAR)):
        if any(_is_foreign(type(x), "__array_ufunc__") for x in (*inputs, *kwargs.get("out", ()))):
            return NotImplemented
        library = labels.adapter_among(inputs)
        if library and method == "__call__" and "out" not in kwargs:
            return library.apply(wraps(ufunc)(partial(ufunc, **kwargs)) if kwargs else ufunc, inputs)
    called = ufunc if method == "__call__" else getattr(ufunc, method)
    if (implementation := IMPLEMENTATIONS.get(called)) is None or _unfinished:
        implementation = find(called)
    if implementation is None and called is ufunc:
        implementation = follow(ufunc)
    if implementation is None and method == "outer" and _is_elementwise(ufunc):
        a, b = map(as_array, inputs)
        return array_ufunc(self, ufunc, "__call__", a[(..., *[None] * b.ndim)], b, **kwargs)
    if implementation is None:
        name = ufunc.__name__ if called is ufunc else f"{ufunc.__name__}.{method}"
        return on_plain_values(called, name, inputs, kwargs)
    if not kwargs:
        return implementation(*inputs)
    if called is ufunc:
        return with_options(ufunc, implementation, inputs, **kwargs)
    if "out" in kwargs:
        kwargs["out"] = kwargs["out"][0]
    return implementation(*inputs, **kwargs)
