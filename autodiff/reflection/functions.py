"""Reading a Python function: where it keeps the values that it uses, and making a copy of it."""

from collections.abc import Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

from autodiff.reflection.bindings import Binding, Slot

_CONTENTS, _DEFAULTS = vars(CellType)["cell_contents"], vars(FunctionType)["__defaults__"]


def closure_variables(function: Any) -> dict[str, Binding]:
    """The variables that a function shares with those around it. Any other callable has none."""
    if type(function) is not FunctionType or not function.__closure__:
        return {}
    variables: dict[str, Binding] = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__):
        variables[name] = Slot(cell, _CONTENTS)
    return variables


def defaults(function: FunctionType) -> Binding:
    """The tuple of the defaults of positional parameters."""
    return Slot(function, _DEFAULTS)


def copy_function(
    function: FunctionType, code: CodeType | None = None, variables: Mapping[str, Any] | None = None
) -> FunctionType:
    """A function with other code, or with some closure variables of its own. All else is shared."""
    cells = function.__closure__
    if variables and cells:
        pairs = zip(function.__code__.co_freevars, cells, strict=True)
        cells = tuple([CellType(variables[name]) if name in variables else cell for name, cell in pairs])
    code = code or function.__code__
    copy = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
