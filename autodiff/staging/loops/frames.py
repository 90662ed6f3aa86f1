"""The frames of the functions that a traced loop calls, and where each name of theirs is kept."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from types import CellType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from autodiff.numpy.function_copies import cells_of
from autodiff.staging.jit.effects import Caller
from autodiff.staging.loops.state import CONTENTS, Place
from autodiff.staging.loops.syntax import Names, Scope
from autodiff.staging.loops.values import Value

JUMP, RESULT = ".jump", ".result"
"""Two variables that every frame has: which jump is under way, if any, and what `return` gave."""

NO_JUMP, CONTINUE, BREAK, EXHAUSTED, RETURN = range(5)

_scopes: WeakKeyDictionary[ast.AST, Scope] = WeakKeyDictionary()


def scope_of(definition: ast.AST) -> Scope:
    if definition not in _scopes:
        _scopes[definition] = Scope(definition)
    return _scopes[definition]


@dataclass(eq=False)
class Frame:
    """One call of a function, or one run of a comprehension.

    Attributes
    ----------
    names : its own variables
    function : the real function whose globals it sees
    cells : its variables that live in cells which existed before the loop
    parent : the frame that it was defined in, if that was traced too
    site : the calls that led here, which tell apart the lists that one expression makes
    """

    scope: Scope
    names: Names
    function: FunctionType
    cells: dict[str, CellType] = field(default_factory=dict)
    parent: "Frame | None" = None
    site: tuple = ()

    def place(self, name: str) -> Place:
        if name in self.cells:
            return Place(self.cells[name], CONTENTS)
        if name in self.names or name.startswith("."):
            return Place(self, name)
        if self.parent and name not in self.scope.globals:
            return self.parent.place(name)
        return Place(self.function.__globals__, name)

    def is_live(self, names: Names) -> Callable[[Place], bool]:
        return lambda place: place.holder is not self or place.key in names or place.key.startswith(".")

    def caller(self, line: int) -> Caller:
        name = getattr(self.scope.definition, "name", "<lambda>")
        return Caller(self.function.__code__.co_filename, line, name, self.function.__globals__)

    def mangled(self, name: str) -> str:
        """A private attribute's real name."""
        parts = self.function.__qualname__.split(".")
        owners = [part for part, after in pairwise(parts) if "<locals>" not in (part, after)]
        is_private = name.startswith("__") and not name.endswith("__") and owners
        return f"_{owners[-1].lstrip('_')}{name}" if is_private else name


@dataclass(eq=False)
class Closure:
    """A function that can be traced: a real one, or one that was defined while tracing."""

    scope: Scope
    function: FunctionType
    parent: Frame | None
    defaults: Sequence[Value]
    keyword_defaults: dict[str, Value]

    def frame(self, site: tuple) -> Frame:
        cells = {} if self.parent else cells_of(self.function)
        return Frame(self.scope, self.scope.locals, self.function, cells, self.parent, site)

    def bind(self, args: Sequence[Value], kwargs: dict[str, Value]) -> dict[str, Value]:
        """The parameters' values. As in Python, a call that does not fit raises TypeError."""
        spec: Any = self.scope.definition.args
        names = [each.arg for each in (*spec.posonlyargs, *spec.args)]
        keywords = [each.arg for each in (*spec.args, *spec.kwonlyargs)]
        given = dict(zip(names, args, strict=False))
        named = {name: value for name, value in kwargs.items() if name in keywords}
        others = {name: value for name, value in kwargs.items() if name not in keywords}
        bound = (
            dict(zip(names[::-1], self.defaults[::-1], strict=False)) | self.keyword_defaults | given | named
        )
        is_surplus = (len(args) > len(names) and not spec.vararg) or (others and not spec.kwarg)
        if is_surplus or given.keys() & named.keys() or {*names, *keywords} - bound.keys():
            raise TypeError("The arguments do not fit the function.")
        bound |= {spec.vararg.arg: tuple(args[len(names) :])} if spec.vararg else {}
        return bound | ({spec.kwarg.arg: others} if spec.kwarg else {})
