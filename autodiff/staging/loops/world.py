"""How a traced loop reads and changes the objects around it. `jit` has a subclass that also watches them."""

from collections.abc import Callable, Sequence
from types import CellType, FunctionType
from typing import Any

import numpy as np

from autodiff.core.progenitor import isolated
from autodiff.reflection.bindings import EMPTY, cell_binding
from autodiff.staging.adapt.calls import ADAPTING


class World:
    """For a call that runs eagerly."""

    is_recording = False

    def read(self, holder: Any, key: str | None) -> Any:
        """What a cell holds, a global or an attribute. `EMPTY` if there is none."""
        if type(holder) is dict:
            return holder.get(key, EMPTY)
        return cell_binding(holder).value if key is None else getattr(holder, key, EMPTY)

    def write(self, holder: Any, key: str | None, value: Any) -> None:
        if type(holder) is dict:
            holder[key] = value
        else:
            setattr(holder, "cell_contents" if type(holder) is CellType else key, value)  # type: ignore[arg-type]

    def is_outside(self, value: Any) -> bool:
        """Whether an object is older than a recording, which may then not change it yet."""
        return False

    def original(self, value: Any) -> Any:
        """The array or container that a recording has this one for, which other objects still hold."""
        return value

    def contents(self, container: Any) -> Any:
        """The items of a list as a tuple, or a copy of a dict."""
        return tuple(container) if type(container) is list else dict(container)

    def set_item(self, owner: Any, key: Any, value: Any) -> None:
        ADAPTING.set_item(value, owner, key)

    def extend(self, items: list, more: Sequence[Any]) -> None:
        items.extend(more)

    def stand_in(self, function: Any) -> Callable[..., Any]:
        """A library's function, as one that can take Nodes."""
        return ADAPTING.callee(function)

    def ask(self, cached: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
        """The answer of a cached function."""
        with isolated():
            return cached(*args, **kwargs)

    def later(self, function: Callable[..., None], *args: Any) -> None:
        """Make a call that has an effect, once the result of the whole call is known to stand."""
        function(*args)

    def note_array(self, array: np.ndarray, is_written: bool) -> None:
        """Hear that a plain array goes into the loop."""

    def note_call(self, function: FunctionType) -> None:
        """Hear that a function is traced."""

    def note_read(self, value: Any) -> None:
        """Hear that a library reads an object."""

    def note_opaque(self, value: Any) -> None:
        """Hear that a function runs without being traced."""

    def note_special_point(self) -> None:
        """Hear that a loop has run at a tie, where an eager call would have followed Python's steps."""

    def give_up(self, reason: str) -> None:
        """Hear that a run of the loop has failed, and that Python is to take over."""

    def is_in_force(self) -> bool:
        return True
