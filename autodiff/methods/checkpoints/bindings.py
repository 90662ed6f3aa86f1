"""The tracked values that a step's closure named when it first ran, which a recomputation must find again.

In ``for w in weights: h = checkpoint(lambda h: h @ w)(h)``, every lambda shares the one variable `w`. By the
time of the backward pass it names the last matrix, which may not even have the right shape.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any

from autodiff.core.blocks import block, finishing
from autodiff.core.node import Node

Bindings = Sequence[tuple[CellType, Any]]
_EMPTY = object()


def _contents(cell: CellType) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return _EMPTY


def bindings_of(function: Any) -> Bindings:
    """The closure variables of a function, and of the functions that it closes over or wraps."""
    found, pending, seen = [], [function], set()
    while pending:
        if id(each := pending.pop()) in seen:
            continue
        seen.add(id(each))
        if type(each) is FunctionType:
            pairs = [(cell, _contents(cell)) for cell in each.__closure__ or ()]
            found += pairs
            pending += [value for _, value in pairs if callable(value)]
        elif "__wrapped__" in getattr(each, "__dict__", ()):
            pending.append(each.__wrapped__)
    return found


def _is_tracked(value: Any, depth: int = 4) -> bool:
    if depth and isinstance(value, (dict, list, tuple)):
        return any(
            _is_tracked(item, depth - 1) for item in (value.values() if isinstance(value, dict) else value)
        )
    return isinstance(value, Node)


def _bind(bindings: Bindings) -> None:
    for cell, value in bindings:
        if value is not _EMPTY:
            cell.cell_contents = value
        elif _contents(cell) is not _EMPTY:
            del cell.cell_contents


@block
def rebound(bindings: Bindings) -> Iterator[None]:
    """A block in which variables that named tracked values name them again.

    Any other variable is left as it is, since other threads may be reading it.
    """
    changed = [
        (cell, value) for cell, value in bindings if _contents(cell) is not value and _is_tracked(value)
    ]
    with finishing(_bind, [(cell, _contents(cell)) for cell, _ in changed]):
        _bind(changed)
        yield
