"""The tracked values that a function can reach, and copies of it in which other values take their place.

A backward pass calls a right-hand side long after the solve, with Nodes of its own. By then the loop variable
that a lambda closes over has moved on, so what runs is a copy, taken at the time of the solve.
"""

import copy
import copyreg
import dis
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.blocks import block
from autodiff.core.containers import LEAF, flatten
from autodiff.core.node import Node
from autodiff.core.primitive import NUMBERS, settle
from autodiff.core.progenitor import Progenitor, buffers_needed
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable


class UnlistedVariableError(TypeError):
    """A function read a Variable that the search for them had not found."""

    def __init__(self, variable: Variable) -> None:
        super().__init__(
            f"The right-hand side of an ODE reads {variable!r}, which it did not when it was first solved.\n"
            "Pass the Variable in args."
        )
        self.variable = variable


class _Reader(Progenitor):
    """Follows nothing, but decides what Variables hold within its block."""

    differentiates = False

    def __init__(self, contents: dict[Variable, Array]) -> None:
        super().__init__()
        self.contents, self.needs_buffers = contents, buffers_needed()

    def read(self, variable: Variable, value: Array) -> Array:
        if variable not in self.contents:
            raise UnlistedVariableError(variable)
        return self.contents[variable]

    def write(self, variable: Variable, value: Array) -> bool:
        raise TypeError(
            "The right-hand side of an ODE makes or assigns to a Variable, but its derivative calls it at "
            "other points than the solver did.\nDo that before or after the solve."
        )


class _Template(NamedTuple):
    """An object with tracked values in it, as a function from their replacements to a copy."""

    fill: Callable[[Sequence[Array]], Any]


def _filled(part: Any, values: Sequence[Array]) -> Any:
    return part.fill(values) if type(part) is _Template else part


class Closure:
    """An object as it is now. `values` are the tracked values in its reach, and its Variables' contents."""

    def __init__(self, root: Any, variables: Sequence[Variable] = ()) -> None:
        self.values: list[Array] = []
        self._variables: dict[Variable, int] = {}
        self._seen: dict[int, tuple[Any, Any]] = {}
        for variable in variables:
            self._visit(variable)
        self._root = self._visit(root)
        self._seen.clear()

    def take_values(self) -> list[Array]:
        """Hand over `values`. A Program that keeps this closure must not keep a tape alive with it."""
        values, self.values = self.values, []
        return values

    @block
    def holding(self, values: Sequence[Array]) -> Iterator[Any]:
        """A block with a copy of the object, which finds `values` in place of the original ones."""
        with _Reader({variable: values[k] for variable, k in self._variables.items()}):
            yield _filled(self._root, values)

    def _visit(self, item: Any) -> Any:
        if type(item) in NUMBERS or item is None or type(item) is str:
            return item
        if id(item) not in self._seen:
            self._seen[id(item)] = item, item  # a cycle leads back to the original
            self._seen[id(item)] = item, self._copy(item)
        return self._seen[id(item)][1]

    def _copy(self, item: Any) -> Any:
        position = len(self.values)
        if isinstance(item, Variable):
            self._variables[item] = position
            self.values.append(snapshot(settle(item)))
            return item
        if isinstance(item, Node):
            if not isinstance(value := snapshot(settle(item)), Node):
                return value
            self.values.append(value)
            return _Template(lambda values: snapshot(values[position]))
        if type(item) is np.ndarray:
            if item.dtype != object:
                return snapshot(item)
            shape = item.shape
            return self._join(item.flat, lambda parts: _array_of(parts, shape), item)
        if isinstance(item, FunctionType):
            return self._copy_function(item)
        if type(item).__module__ == "autodiff.transforms.transformed":  # from a later layer
            return self._visit(item.__wrapped__)
        if isinstance(item, MethodType):
            return self._join([item.__func__, item.__self__], lambda parts: MethodType(*parts))
        if type(item) is partial:
            parts = [item.func, item.args, item.keywords, vars(item)]
            return self._join(parts, lambda p: _with_attributes(partial(p[0], *p[1], **p[2]), p[3]))
        with suppress(RecursionError):  # a container that holds itself
            leaves, structure = flatten(item)
            if structure is not LEAF:
                return self._join(leaves, structure.unflatten)
        if _is_searched(item):
            slots = copyreg._slotnames(type(item))  # type: ignore[attr-defined]
            names = [
                n for n in (*getattr(item, "__dict__", ()), *slots) if n[:2] != "__" and hasattr(item, n)
            ]
            return self._join(
                [getattr(item, name) for name in names],
                lambda parts: _with_attributes(copy.copy(item), dict(zip(names, parts, strict=True))),
                item,  # an object may matter by its identity, so it is copied only where it must be
            )
        return item

    def _join(self, items: Any, build: Callable[[list[Any]], Any], untracked: Any = None) -> Any:
        """What `build` makes of copies of the items, or `untracked` if it is given and none is tracked."""
        parts = [self._visit(item) for item in items]
        if any(type(part) is _Template for part in parts):
            return _Template(lambda values: build([_filled(part, values) for part in parts]))
        return build(parts) if untracked is None else untracked

    def _copy_function(self, function: FunctionType) -> Any:
        code, space = function.__code__, function.__globals__
        is_library = _is_library(space.get("__name__"))
        names = [] if is_library else [name for name in _global_names(code) if name in space]
        space = space if is_library else dict(space)
        cells = function.__closure__ or ()
        contents = {}
        for k, cell in enumerate(cells):
            with suppress(ValueError):  # the cell is still empty
                contents[k] = cell.cell_contents
        # A library's wrapper, such as grad's, leads to a user's function. Its other state is its own.
        places = [k for k, held in contents.items() if not is_library or callable(held) or _holds_node(held)]
        if is_library and not places:
            return function
        attributes = {name: held for name, held in vars(function).items() if name[:2] != "__"}

        def build(parts: list[Any]) -> FunctionType:
            defaults, keyword_defaults, own, *rest = parts
            new = dict(zip(places, map(CellType, rest), strict=False))
            scope = {**space, **dict(zip(names, rest[len(places) :], strict=True))} if names else space
            closure = tuple([new.get(k, cell) for k, cell in enumerate(cells)])
            result = FunctionType(code, scope, function.__name__, defaults, closure)
            result.__kwdefaults__, result.__dict__ = keyword_defaults, {**vars(function), **(own or {})}
            return result

        reach = [*[contents[k] for k in places], *[space[name] for name in names]]
        settings = [
            function.__defaults__,
            function.__kwdefaults__,
            None if is_library else attributes or None,
        ]
        return self._join([*settings, *reach], build)


def _holds_node(item: Any) -> bool:
    """Whether something is a Node, or a container of them."""
    with suppress(RecursionError):
        return any(isinstance(leaf, Node) for leaf in flatten(item)[0])
    return False


def _is_searched(item: Any) -> bool:
    """A user's object is. A library's may lead anywhere, so it is only if it plainly holds tracked values."""
    kind = type(item)
    if isinstance(item, type | ModuleType) or kind.__module__.startswith("autodiff."):
        return False
    is_users = kind is SimpleNamespace or not _is_library(kind.__module__)
    return is_users or _holds_node(getattr(item, "__dict__", None))


def _array_of(parts: list[Any], shape: tuple[int, ...]) -> Array:
    """What ``np.array([a, b])`` would have been, had `a` and `b` been these."""
    packed = settle(parts)
    return packed.reshape(shape + packed.shape[1:])


def _with_attributes(target: Any, attributes: dict[str, Any]) -> Any:
    for name, value in attributes.items():
        object.__setattr__(target, name, value)
    return target


@lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> list[str]:
    inner = [name for each in code.co_consts if isinstance(each, CodeType) for name in _global_names(each)]
    own = [step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    return list(dict.fromkeys([*own, *inner]))


@cache
def _is_library(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    if package in ("autodiff", "numpy", "scipy", "numba") or package in sys.stdlib_module_names:
        return True
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and "-packages" in path
