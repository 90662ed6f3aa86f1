"""The tape beneath a `GradientTape`, which takes on inputs as the block reads Variables or watches values."""

from types import FrameType

from autodiff.core.blocks import GENERATORS, is_suspended
from autodiff.core.node import Node, layers
from autodiff.core.progenitor import PAUSED
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.numpy.other_threads import Elsewhere, open_tapes
from autodiff.primitives.shapes import copy
from autodiff.transforms.monitoring import admitted, monitor, role_of
from autodiff.transforms.special_points.tape import ReplayableTape


class WatchingTape(ReplayableTape):
    """A tape that makes an input of each Variable that is read.

    A gradient sums over the values that the Variable had. A tracked value that is assigned after the
    first read is not among them, since the chain rule leads back from there.
    """

    intermediate_sources = True

    holder: FrameType | None = None
    """The frame whose block this is. While a generator is suspended, it is others who read Variables."""

    def __init__(self, automatic: bool) -> None:
        super().__init__()
        self.automatic = automatic
        self.variables: dict[Variable, list[int]] = {}  # the slots of the values that each one had
        self.ignored: set[Variable] = set()  # those that were read, but not watched
        self.missed: dict[Variable, str] = {}
        self._first_version: dict[Variable, int] = {}
        self._latest: dict[Variable, tuple[tuple, int]] = {}

    def slot_of(self, value: Array) -> int | None:
        return next((layer.tag for layer in layers(value) if layer.progenitor is self), None)

    def begin(self) -> None:
        super().begin()
        open_tapes[self] = Elsewhere(self)

    def end(self, error: BaseException | None) -> None:
        super().end(error)
        open_tapes.pop(self, None)

    def watches(self, variable: Variable) -> bool:
        return variable.space.inexact and (
            variable in self.variables or (self.automatic and variable.trainable)
        )

    def watch(self, value: Array) -> Node:
        """Follow a value, beneath any Nodes of progenitors that began after this tape."""
        if not isinstance(value, Node) or value.progenitor.level < self.level:
            return self.follow(*admitted([value], "a watched value"))
        if value.progenitor is self:
            return value
        if not value.progenitor.differentiates:
            raise TypeError(
                "A tape cannot watch a value of a transform that began inside it. Open the tape there."
            )
        return Node(self.watch(value.contents), value.progenitor, value.tag, value.space)

    def read(self, variable: Variable, value: Array) -> Array:
        if self.stand_in is not None:
            return self.stand_in.read_for(self, variable, value)
        if is_suspended(self.holder, GENERATORS):
            return value
        if self.thread != PAUSED and (marks := open_tapes.get(self)) and marks.origins.get(variable):
            marks.miss(marks.origins[variable])
        if not self.watches(variable):
            if self.thread != PAUSED:
                self.ignored.add(variable)
            return value
        if self.thread == PAUSED:
            self.check_pause()
            return value
        if current := monitor.get():
            value = current.admit(value, role_of(variable))
        slots = self.variables.setdefault(variable, [])
        first_version = self._first_version.setdefault(variable, variable.count_assignments())
        if self.slot_of(value) is not None:
            if variable.count_assignments() == first_version:
                value = copy(value)  # a slot apart from the other uses of what was assigned
                slots.append(self.slot_of(value))  # type: ignore[arg-type]
            return value
        # Reads of one version share a slot, as long as the outer progenitors see them as one too.
        identity = (
            variable.count_assignments(),
            *[(layer.progenitor.level, id(layer.tag)) for layer in layers(value)],
        )
        seen, slot = self._latest.get(variable, (None, 0))
        if seen == identity and not any(layer.progenitor.level > self.level for layer in layers(value)):
            return self.node(value, slot)
        node = self.watch(value)
        slots.append(self.slot_of(node))  # type: ignore[arg-type]
        self._latest[variable] = identity, slots[-1]
        return node
