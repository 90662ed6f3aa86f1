"""Comparisons with a snapshot, gathered as expressions and compiled into one straight-line function."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from operator import is_
from typing import Any

import numpy as np

from autodiff.core.snapshots import is_immutable
from autodiff.reflection.libraries import VALUES

Label = str | Callable[[], str]


def same(now: Any, then: Any) -> bool:
    """Whether two objects are one, or are immutable and alike. 1 is not 1.0, and 0.0 is not -0.0."""
    if now is then or type(now) is not type(then):
        return now is then
    if type(then) is tuple or (isinstance(then, tuple) and not hasattr(then, "__dict__")):
        return same_items(now, then)
    if issubclass(type(then), (np.number, np.datetime64)):
        return now.dtype == then.dtype and now.tobytes() == then.tobytes()
    if type(then) in (int, str, bytes, frozenset):
        return now == then and (type(then) is not frozenset or same_items(now, then))
    return issubclass(type(then), VALUES) and not hasattr(then, "__dict__") and repr(now) == repr(then)


def same_items(now: Collection[Any], then: Collection[Any]) -> bool:
    return len(now) == len(then) and (all(map(is_, now, then)) or all(map(same, now, then)))


class Checks:
    """Expressions that are true for as long as nothing has changed, each with a name for what it watches."""

    def __init__(self) -> None:
        self.memory: list[np.ndarray] = []
        self._labels: dict[str, Label] = {}
        self._scope: dict[str, Any] = {"same": same, "same_items": same_items}
        self._views: dict[int, list[tuple[str, np.ndarray]]] = defaultdict(list)

    def refer(self, value: Any) -> str:
        """The name by which expressions know an object."""
        name = f"_{id(value):x}"
        self._scope[name] = value
        return name

    def add(self, label: Label, template: str, *values: Any) -> None:
        self._labels.setdefault(template.format(*map(self.refer, values)), label)

    def binding(self, label: str, expression: str, value: Any) -> None:
        """Watch that an expression goes on giving this value."""
        equal = (
            f" or same({expression}, {{0}})" if issubclass(type(value), (*VALUES, tuple, frozenset)) else ""
        )
        self.add(label, f"{expression} is {{0}}{equal}", value)

    def state(self, label: str, read: Callable[[Any], Any], holder: Any) -> None:
        """Watch that ``read(holder)`` goes on giving an equal result."""
        self.add(label, "{}({}) == {}", read, holder, read(holder))

    def items(self, label: str, expression: str, keys: Sequence[Any] | None = None) -> tuple[Any, ...]:
        """Watch the items of the collection that an expression gives, and return them."""
        then, scope = tuple(eval(expression, self._scope)), self._scope

        def name_item() -> str:
            now = tuple(eval(expression, scope))
            if keys is None or len(now) != len(then):
                return label
            return next((f"{label}[{key!r}]" for key, a, b in zip(keys, now, then) if not same(a, b)), label)

        self.add(name_item, f"same_items({expression}, {{}})", then)
        return then

    def array(self, label: str, array: np.ndarray, layout: bool = True) -> None:
        """Watch an array of numbers. Its contents wait for `compile`, when all its fellow views are known."""
        if layout:
            template = "{0}.shape == {1} and {0}.dtype == {2} and {0}.strides == {3}"
            self.add(label, template, array, array.shape, array.dtype, array.strides)
        self._views[id(_owner(array))].append((label, np.asarray(array)))

    def _contents(self, label: str, array: np.ndarray) -> None:
        # `startswith` is a memcmp on any contiguous buffer, with no copy and no temporary.
        array = array.T if array.flags.f_contiguous and array.ndim > 1 else array
        template = "{}.startswith({})" if array.flags.c_contiguous else "{} == {}.tobytes()"
        self.add(label, template, array.tobytes(), array)

    def compile(self) -> Callable[[], bool]:
        """Copy the arrays, and return the function that makes every check."""
        for views in self._views.values():
            label, first = views[0]
            owner = _owner(first)
            is_cheaper = len(views) > 1 or not first.flags.forc
            if is_cheaper and owner.nbytes <= 2 * sum(view.nbytes for _, view in views) and owner.flags.forc:
                if not is_immutable(owner) or all(is_immutable(view) for _, view in views):
                    views = [(label if len(views) == 1 else f"{label} or an array beside it", owner)]
            for label, view in views:
                self.memory.append(view)
                if is_immutable(view):
                    self.add(label, "not {}.flags.writeable", owner)
                else:
                    self._contents(label, view)
        lines = [f"        if not ({expression}): return False" for expression in self._labels]
        ending = ["        return True", "    except Exception:", "        return False"]
        exec("\n".join(["def unchanged():", "    try:", *lines, *ending]), self._scope)
        return self._scope.pop("unchanged")

    def first_failure(self) -> str | None:
        for expression, label in self._labels.items():
            try:
                holds = eval(expression, self._scope)
            except Exception:  # what was there has been deleted
                holds = False
            if not holds:
                return label if isinstance(label, str) else label()
        return None


def _owner(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
