"""All the library's primitives, with their kinds and options."""

import inspect
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pkgutil import walk_packages
from typing import Any

import numpy as np

from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.numpy.dispatch import load_all_functions
from autodiff.primitives.kinds import Elementwise, kind_of

# A rule that is a lambda has no annotations to tell its options from its operands.
_OPTION_NAMES = {"axis", "n", "norm", "mode", "deep", "rcond", "upper", "shape", "axes"}


@dataclass(frozen=True)
class PrimitiveInfo:
    """One entry of `primitives`.

    Attributes
    ----------
    name : what `lookup` knows it by
    kind : "elementwise", "linear", "multilinear", "general" or "discrete"
    options : the names of the static options that its calls may have
    primitive : the primitive itself
    """

    name: str
    kind: str
    options: tuple[str, ...]
    primitive: Primitive

    def __repr__(self) -> str:
        return f"{self.name}: {self.kind}" + f", with {', '.join(self.options)}" * bool(self.options)


def primitives() -> list[PrimitiveInfo]:
    """Every primitive of the library, by name. This loads those for SciPy too.

    Examples
    --------
    >>> [p for p in primitives() if p.name in ("sin", "sum")]
    [sin: elementwise, sum: linear, with axis]
    """
    load_all_functions()
    for package in ("autodiff.primitives", "autodiff.methods", "autodiff.scipy"):
        for module in walk_packages(import_module(package).__path__, f"{package}."):
            import_module(module.name)
    return [info_on(REGISTRY[name]) for name in sorted(REGISTRY)]


def info_on(primitive: Primitive) -> PrimitiveInfo:
    return PrimitiveInfo(primitive.name, kind_of(primitive), _options_of(primitive), primitive)


def _options_of(primitive: Primitive) -> tuple[str, ...]:
    """Read from the signatures of its function and its rules."""
    function = primitive.function
    if isinstance(primitive, Elementwise) or isinstance(function, np.ufunc):
        return ()
    if getattr(function, "__module__", "") == "autodiff.numpy.discrete":
        return "args", "kwargs", "places"
    if primitive.name == "finite_part":  # its signature says only **stand_ins
        return "nan", "posinf", "neginf"
    rules = [getattr(primitive, rule, None) for rule in ("transpose", "jvp_rule", "vjp_rule")]
    # NumPy's own function has more options than we pass, unless the rule hands all of them on.
    is_ours = not getattr(function, "__module__", "").startswith(("numpy", "scipy", "builtins"))
    is_ours = is_ours or any(rule and inspect.getfullargspec(rule).varkw for rule in rules)
    options: dict[str, None] = {}
    for each in filter(None, [function if is_ours else None, *rules]):
        with suppress(TypeError, ValueError):
            options |= {p.name: None for p in inspect.signature(each).parameters.values() if _is_option(p)}
    return tuple(options)


def _is_option(p: inspect.Parameter) -> bool:
    if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) or p.name in ("position", "tangents", "g", "out"):
        return False
    if p.kind is p.KEYWORD_ONLY or p.default is not p.empty:
        return True
    if p.annotation is p.empty:
        return p.name in _OPTION_NAMES
    return p.annotation not in (Any, np.ndarray)
