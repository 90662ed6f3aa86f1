"""Reading a Python function: where it keeps the values that it uses."""

from types import FunctionType
from typing import Any

from autodiff.numpy.function_copies import cells_of
from autodiff.reflection.bindings import Binding, Slot, cell_binding

_DEFAULTS = vars(FunctionType)["__defaults__"]


def closure_variables(function: Any) -> dict[str, Binding]:
    """The variables that a function shares with those around it. Any other callable has none."""
    if type(function) is not FunctionType:
        return {}
    return {name: cell_binding(cell) for name, cell in cells_of(function).items()}


def defaults(function: FunctionType) -> Binding:
    """The tuple of the defaults of positional parameters."""
    return Slot(function, _DEFAULTS)
