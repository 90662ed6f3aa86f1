"""Which primitives a new mode has no rule for."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any
from warnings import catch_warnings

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import isolated
from autodiff.core.spaces import Array
from autodiff.extend.catalogue import PrimitiveInfo, info_on, primitives
from autodiff.extend.rules import Census, lookup
from autodiff.transforms.arguments import Function
from autodiff.transforms.custom.progenitor import Progenitor


def missing_rules(
    mode: Progenitor | type[Progenitor] | Iterable[Any],
    f: Function | None = None,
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
        census = _ShownTo(asked)
        census.run(f, *args)
        calls = list(census.calls.values())
    lacking = {call[0]: None for call in calls if _lacks(asked, tag, *call)}
    return sorted(map(info_on, lacking), key=lambda each: each.name)


class _Table(Progenitor):
    def __init__(self, known: set[Primitive]) -> None:
        self.known = known

    def propagate(self, primitive: Primitive, *_: Any) -> Any:
        return primitive in self.known or NotImplemented


class _ShownTo(Census):
    """Keeps only the calls that `mode` would be shown."""

    def __init__(self, mode: Progenitor) -> None:
        super().__init__()
        self.mode, self.differentiates = mode, mode.differentiates

    def _follows(self, primitive: Primitive, result: Array) -> bool:
        return self.mode._follows(primitive, result)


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
