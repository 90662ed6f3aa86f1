"""Copies of Python functions. They let code that we cannot edit take tracked values."""

from collections.abc import Mapping
from types import CellType, CodeType, FunctionType
from typing import Any


def cells_of(function: FunctionType) -> dict[str, CellType]:
    """The cells of the variables that a function shares with those around it, by name."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def copy_function(
    function: FunctionType,
    code: CodeType | None = None,
    cells: Mapping[str, CellType] | None = None,
    namespace: dict[str, Any] | None = None,
) -> FunctionType:
    """A function with other code, some other closure cells, or other globals. All else is shared."""
    closure = function.__closure__
    if cells:
        closure = tuple([cells.get(name, cell) for name, cell in cells_of(function).items()])
    namespace = function.__globals__ if namespace is None else namespace
    copy = FunctionType(
        code or function.__code__, namespace, function.__name__, function.__defaults__, closure
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
