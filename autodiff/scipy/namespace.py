"""How the modules of `autodiff.scipy` stand in for SciPy's.

A name is one of three things: our own function, SciPy's own code run as under `adapt`, or SciPy's as it is.
"""

import copy
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache, wraps
from importlib import import_module
from typing import Any

from autodiff.staging.adapt.scipy_calls import call_adapted
from autodiff.transforms.arguments import Function

_OPERATORS = ("__init__", "__call__", "__getitem__", "__mul__", "__pow__")
_SERVED = ("scipy.stats.", "scipy.interpolate.", "scipy.spatial.", "scipy.special._orthogonal")


def fall_through(
    theirs: str, namespace: dict[str, Any], adapted: str = ""
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`, which serve the names that it lacks from the module `theirs`.

    Use it as ``__getattr__, __dir__ = fall_through("scipy.linalg", globals())``. Given `adapted`, SciPy's own
    functions and distributions are served adapted. It names those that the tests hold to work, which join
    ``__all__``, and any classes.
    """
    listed = adapted.split()
    namespace["__all__"] = [*namespace.get("__all__", ()), *listed]

    @cache
    def lookup(name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        member = getattr(import_module(theirs), name)
        is_python = inspect.isfunction(member) or type(member).__name__.endswith("_gen")
        return (
            _adapting(member, namespace["__name__"]) if name in listed or (listed and is_python) else member
        )

    def names() -> list[str]:
        return sorted({*namespace["__all__"], *import_module(theirs).__all__})

    return lookup, names


def _adapting(member: Any, module: str) -> Any:
    if isinstance(member, type):
        return _subclass(member)
    if not inspect.isfunction(member):
        return _instance(copy.copy(member))  # a distribution
    ours = _function(member)
    ours.__module__ = module  # where pickle looks it up
    return ours


def _function(theirs: Function) -> Function:
    @wraps(theirs)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _instance(call_adapted(theirs, *args, **kwargs))

    return call


def _instance(value: Any) -> Any:
    """Make a new object of SciPy's, such as a spline, take tracked values. Anything else stays as it is."""
    for item in value if type(value) is tuple else ():
        _instance(item)
    if type(value).__module__.startswith(_SERVED) and not (isinstance(value, tuple) or is_dataclass(value)):
        value.__class__ = _subclass(type(value))  # type: ignore[arg-type]
    return value


class _StandIn(type):
    """A subclass that counts all instances of SciPy's class as its own."""

    def __instancecheck__(cls, value: Any) -> bool:
        return type.__instancecheck__(vars(cls).get("_original", cls), value)


@cache
def _subclass(base: type) -> type:
    """SciPy's class, with its public methods adapted."""
    members: dict[str, Any] = {"__slots__": (), "__doc__": base.__doc__, "_original": base}
    for name in dir(base):
        member: Any = inspect.getattr_static(base, name) if name in _OPERATORS or name[0] != "_" else None
        if inspect.isfunction(member) or "cython_function" in type(member).__name__:
            members[name] = _function(member)
        elif isinstance(member, staticmethod | classmethod) and inspect.isfunction(member.__func__):
            members[name] = type(member)(_function(member.__func__))
        elif isinstance(member, property) and member.fget:
            members[name] = property(_function(member.fget), member.fset and _function(member.fset))

    def reduce(self: Any, protocol: int) -> Any:
        """Pickle cannot find this class by its name, so it is given SciPy's."""
        reduced = base.__reduce_ex__(self, max(protocol, 2))  # type: ignore[call-arg,arg-type]
        return (_blank, (base,), *reduced[2:]) if "_original" in vars(type(self)) else reduced

    metaclass = _StandIn if type(base) is type else type("_StandIn", (_StandIn, type(base)), {})
    return metaclass(base.__name__, (base,), {**members, "__reduce_ex__": reduce, "__module__": __name__})


def _blank(base: type) -> Any:
    return object.__new__(_subclass(base))
