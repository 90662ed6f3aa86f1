"""What `autodiff.scipy` declares, for `adapt` to call in place of SciPy's functions, classes and objects.

Nothing here names a function of SciPy's. When adapted code first meets something from ``scipy.signal``, the
module ``autodiff.scipy.signal`` is loaded, and its declarations fill these tables.
"""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from inspect import unwrap
from typing import Any, NamedTuple, TypeVar

from autodiff.numpy.loading import load

Function = TypeVar("Function", bound=Callable[..., Any])


class Replacement(NamedTuple):
    theirs: Any
    ours: Callable[..., Any]
    callbacks: tuple[int | str, ...] = ()


REPLACEMENTS: dict[int, Replacement] = {}
"""By the id of SciPy's callable, which need not be hashable."""

WITHIN_SCIPY: dict[int, Callable[..., Any]] = {}
"""By the id of a function that is not SciPy's, what SciPy's own code calls in its place."""

_ADOPTIONS: dict[type, Callable[[Any], Any]] = {}


def replaces(*theirs: Any, callbacks: tuple[int | str, ...] = ()) -> Callable[[Function], Function]:
    """Declare what adapted code calls for a function, class, method or compiled routine of SciPy's.

    The decorated function gets the same arguments, whenever they lead to a tracked value. `callbacks` are the
    positions and names of the parameters that take a function. Such a function may read a tracked value from
    anywhere, so the replacement then gets every call made during a differentiation, with those adapted.
    """

    def declare(ours: Function) -> Function:
        REPLACEMENTS.update({id(each): Replacement(each, ours, callbacks) for each in theirs})
        return ours

    return declare


def within_scipy(original: Any) -> Callable[[Function], Function]:
    """Declare a form of one of NumPy's functions or methods that is right only as SciPy uses it."""
    return lambda ours: WITHIN_SCIPY.setdefault(id(original), ours)  # type: ignore[return-value]


def adopts(*classes: type) -> Callable[[Function], Function]:
    """Declare how an instance of one of SciPy's classes becomes an object of ours with the same methods."""

    def declare(convert: Function) -> Function:
        _ADOPTIONS.update(dict.fromkeys(classes, convert))
        return convert

    return declare


def adopted(value: Any) -> Any:
    """Our object for one of SciPy's, if there is one. Anything else stays as it is."""
    load_declarations(type(value).__module__)
    return _ADOPTIONS[type(value)](value) if type(value) in _ADOPTIONS else value


@cache
def load_declarations(module: str) -> None:
    """Load our counterparts of the public packages that hold this module of SciPy's.

    A name in the ``__all__`` of one of them replaces SciPy's of that name, with no further declaration.
    """
    package, _, name = module.rpartition(".")
    if module == "scipy":
        load("autodiff.scipy.internals")
    if not module.startswith("scipy."):
        return
    load_declarations(package)
    is_public = not any(part.startswith("_") for part in module.split("."))
    if is_public and _has_module(f"autodiff.{package}", name):
        ours, theirs = load(f"autodiff.{module}"), vars(load(module))
        for name in theirs.keys() & set(getattr(ours, "__all__", ())) & vars(ours).keys():
            if callable(theirs[name]) and vars(ours)[name] is not theirs[name]:
                for each in (theirs[name], unwrap(theirs[name])):  # SciPy itself may call the bare one
                    REPLACEMENTS.setdefault(id(each), Replacement(each, vars(ours)[name]))


def _has_module(package: str, name: str) -> bool:
    try:
        return find_spec(f"{package}.{name}") is not None
    except ModuleNotFoundError:  # there is no such package
        return False
