"""All the library's primitives, and which of them a new mode has no rule for."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from importlib import import_module
from pkgutil import walk_packages
from typing import Any
from warnings import catch_warnings

import numpy as np

from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.core.progenitor import isolated
from autodiff.core.spaces import Array
from autodiff.extend.rules import lookup
from autodiff.numpy.dispatch import load_all_functions
from autodiff.primitives.kinds import Elementwise, kind_of
from autodiff.transforms.custom.progenitor import Progenitor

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
    return [_describe(REGISTRY[name]) for name in sorted(REGISTRY)]


def _describe(primitive: Primitive) -> PrimitiveInfo:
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


def missing_rules(
    mode: Progenitor | type[Progenitor] | Iterable[Any],
    f: Callable[..., Any] | None = None,
    /,
    *args: Any,
    tag: Any = 1.0,
) -> list[PrimitiveInfo]:
    """The primitives that a new mode has no rule for: all of them, or those that ``f(*args)`` uses.

    Parameters
    ----------
    mode : a `Progenitor` or its class, or a table of rules
        A table is a dict or a list of whatever `lookup` takes, and lacks the differentiable primitives that
        are not in it. A copy of a progenitor is asked: it lacks those for which `propagate` returns
        NotImplemented or raises KeyError. Without `f` the operands are made up, so a rule may fail on them,
        and that counts as having one.
    tag : what to give `propagate` as the tag of each operand

    Examples
    --------
    >>> missing_rules({np.sin: "a rule", "multiply": "another"}, lambda x: np.sum(x * np.sin(x)), np.ones(3))
    [sum: linear, with axis]
    """
    mode = mode() if isinstance(mode, type) and issubclass(mode, Progenitor) else mode
    if isinstance(mode, Progenitor):
        if type(mode).process is not Progenitor.process:
            raise TypeError(f"{type(mode).__name__} overrides process. Pass its table of rules instead.")
        asked = deepcopy(mode)
    elif isinstance(mode, Iterable) and not isinstance(mode, str):
        asked = _Table(set(map(lookup, mode)))
    else:
        raise TypeError(f"missing_rules takes a Progenitor or a table of rules, but got {mode!r}.")
    if f is None:
        calls = [_made_up(each.primitive) for each in primitives()]
        calls = [call for call in calls if asked._follows(call[0], call[2])]
    else:
        census = _Census(asked)
        census.run(f, *args)
        calls = census.calls
    lacking = {call[0]: None for call in calls if _lacks(asked, tag, *call)}
    return sorted(map(_describe, lacking), key=lambda each: each.name)


class _Table(Progenitor):
    def __init__(self, known: set[Primitive]) -> None:
        self.known = known

    def propagate(self, primitive: Primitive, *_: Any) -> Any:
        return primitive in self.known or NotImplemented


class _Census(Progenitor):
    """Keeps the first call of each primitive that `mode` would be shown."""

    def __init__(self, mode: Progenitor) -> None:
        self.differentiates, self._follows = mode.differentiates, mode._follows  # type: ignore[method-assign]
        self.calls: list[tuple] = []

    def propagate(self, primitive: Primitive, tags: Any, out: Array, args: Any, options: dict) -> Any:
        if all(call[0] is not primitive for call in self.calls):
            self.calls.append((primitive, tags, out, args, options))
        return [True] * len(out) if type(out) is tuple else True


def _made_up(primitive: Primitive) -> tuple:
    count = len(getattr(primitive, "partials", ())) or getattr(primitive.function, "nin", 1)
    gives_truth = not primitive.differentiable and "?" in "".join(getattr(primitive.function, "types", ()))
    x = np.full((2, 2), 0.5)
    return primitive, [True] * count, x > 0 if gives_truth else x, [x] * count, {}


def _lacks(mode: Progenitor, tag: Any, primitive: Primitive, tags: list, *call: Any) -> bool:
    try:
        with isolated(), catch_warnings(action="ignore"):
            return mode.propagate(primitive, [flag and tag for flag in tags], *call) is NotImplemented
    except KeyError as error:
        return any(
            key is primitive or key is primitive.function or key == primitive.name for key in error.args
        )
    except NotImplementedError:
        return True
    except Exception:
        return False
