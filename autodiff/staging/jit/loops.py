"""True loops within a call of a compiled function, whether that is recorded or runs eagerly."""

from collections.abc import Callable, Iterator, Sequence
from types import CellType, FunctionType
from typing import Any

import numpy as np

from autodiff.core.blocks import block, setting
from autodiff.reflection.bindings import EMPTY, Item
from autodiff.reflection.unseen import Access
from autodiff.staging.adapt.calls import hooks_in_force, offering_loops
from autodiff.staging.jit.effects import Effect
from autodiff.staging.jit.hooks import RECORDING
from autodiff.staging.jit.steps import watching
from autodiff.staging.loops.rewriting import with_loops_offered
from autodiff.staging.loops.session import Loops, Session, session
from autodiff.staging.loops.world import World


class RecordedWorld(World):
    """Shows the observer of a recording what a traced loop reads, and leaves the changes to it."""

    is_recording = True

    def read(self, holder: Any, key: str | None) -> Any:
        try:
            if type(holder) is dict:
                return watching().read(Item(holder, key))
            return RECORDING.load_cell(holder, "") if key is None else RECORDING.attribute(holder, key)
        except (NameError, AttributeError):
            return EMPTY

    def write(self, holder: Any, key: Any, value: Any) -> None:
        if type(holder) is dict:
            watching().write(Item(holder, key), value)
        elif type(holder) is CellType:
            RECORDING.store_cell(value, holder)
        else:
            RECORDING.set_attribute(value, holder, key)

    def is_outside(self, value: Any) -> bool:
        return watching().is_outside(value)

    def original(self, value: Any) -> Any:
        return watching().templates.originals.get(id(value), value)

    def contents(self, container: Any) -> Any:
        RECORDING.go_through(container)
        return super().contents(container)

    def set_item(self, owner: Any, key: Any, value: Any) -> None:
        RECORDING.set_item(value, owner, key)

    def extend(self, items: list, more: Sequence[Any]) -> None:
        if self.is_outside(items):
            RECORDING.callee(items.extend)(more)
        else:
            items.extend(more)

    def ask(self, cached: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> Any:
        return watching().call(cached, cached, args, kwargs)

    def later(self, function: Callable[..., None], *args: Any) -> None:
        watching().defer(Effect(function, args, {}, keeps=False))

    def note_array(self, array: np.ndarray, is_written: bool) -> None:
        if is_written:
            watching().will_change(array)
        watching().use(array, Access.ITEMS)

    def note_call(self, function: FunctionType) -> None:
        watching().enter(function)

    def note_read(self, value: Any) -> None:
        RECORDING.examine(value)

    def note_opaque(self, value: Any) -> None:
        watching().use(value, Access.ANYTHING)

    def note_special_point(self) -> None:
        watching().lacks_values = True

    def give_up(self, reason: str) -> None:
        watching().refuse(reason)

    def is_in_force(self) -> bool:
        """Not within a library's callback, which the observer does not follow."""
        return hooks_in_force.get() is RECORDING


@block
def compiling_loops(loops: Loops, is_recording: bool, sizes: tuple | None = None) -> Iterator[None]:
    """A block in which adapted functions have their long loops compiled. See `Session` for `sizes`."""
    current = Session(loops, RecordedWorld() if is_recording else World(), sizes)
    with setting(session, current), setting(offering_loops, with_loops_offered):
        yield
    current.has_ended_well()
