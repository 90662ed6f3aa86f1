"""What stands in for one of SciPy's distributions, frozen or not."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from autodiff.numpy.conversion import holds_nodes


class Distribution:
    """SciPy's distribution, with our `methods` for the calls that involve tracked values.

    Each method takes the points and then the parameters, which `parse` takes as SciPy's constructor does.
    """

    def __init__(self, original: Any, parse: Callable[..., tuple], methods: dict[str, Callable]) -> None:
        self._original, self._parse, self._methods = original, parse, methods
        self.__doc__ = original.__doc__
        for name in methods:
            setattr(self, name, self._method(name))

    def _method(self, name: str) -> Callable[..., Any]:
        theirs, ours, parse = getattr(self._original, name), self._methods[name], self._parse
        points = next(iter(inspect.signature(theirs).parameters))

        @wraps(theirs)
        def method(*args: Any, **kwargs: Any) -> Any:
            if not holds_nodes([*args, *kwargs.values()]) or not (args or points in kwargs):
                return theirs(*args, **kwargs)
            x, *rest = args or [kwargs.pop(points)]
            with np.errstate(all="ignore"):  # what lies outside the support is computed, and then replaced
                return ours(x, *parse(*rest, **kwargs))

        return method

    def __call__(self, *args: Any, **kwargs: Any) -> "Frozen":
        return Frozen(self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._original, name)

    def __reduce__(self) -> str:
        return type(self._original).__name__.removesuffix("_gen")

    __module__ = "autodiff.scipy.stats"  # where pickle looks that name up


class Frozen:
    """A distribution with its parameters, which may be tracked."""

    def __init__(self, family: Distribution, args: tuple, kwargs: dict[str, Any]) -> None:
        self._family, self._args, self._kwargs = family, args, kwargs
        self._plain = None if holds_nodes([*args, *kwargs.values()]) else family._original(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        family, plain = self._family, self._plain
        if name not in family._methods:
            return getattr(plain or family._original(*self._args, **self._kwargs), name)
        parameters = {key: value for key, value in self._kwargs.items() if key != "seed"}

        def method(*args: Any, **kwargs: Any) -> Any:
            if plain and not holds_nodes([*args, *kwargs.values()]):
                return getattr(plain, name)(*args, **kwargs)
            if len(args) + len(kwargs) != 1 or kwargs.keys() - {"x", "k", "q"}:
                raise TypeError(
                    f"With tracked values, {name} of a frozen distribution takes only the points."
                )
            return getattr(family, name)(*args, *kwargs.values(), *self._args, **parameters)

        return method
