"""Progenitors: each is one act of differentiation, and the origin of the Nodes that it follows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from enum import Enum
from itertools import count
from threading import get_ident
from types import FrameType, MappingProxyType
from typing import TYPE_CHECKING, Any

from autodiff.core.blocks import Block, block, finishing, holder, is_suspended, setting
from autodiff.core.errors import LostDerivativeError, ThreadError, explainers, is_adapted, user_line
from autodiff.core.node import Node
from autodiff.core.spaces import Array

if TYPE_CHECKING:
    from autodiff.core.primitive import Primitive
    from autodiff.core.variable import Variable

ENDED, PAUSED = 0, -1

_levels = count()
# A context variable is local to a thread, and to an asyncio task as well.
_stack: ContextVar[tuple["Progenitor", ...]] = ContextVar("progenitors", default=())


class Bearing(Enum):
    """What an event that is no primitive means for a recording of the primitives."""

    VALUES = "its values may not be those of a plain call"
    REPLAY = "it is right for this call alone"
    PAUSE = "derivatives stop here"
    RULES = "other rules apply from here on"
    LOST_RULE = "a custom rule has been left out"


class Progenitor(Block):
    """Follows its Nodes through every primitive, for the length of a ``with`` block.

    Levels keep nested derivatives apart. In ``grad(lambda x: x * grad(lambda y: x * y)(2.0))``, both
    factors of ``x * y`` are Nodes, but the inner derivative must take `x` for a constant. The later
    progenitor has the higher level, so it gets the call, sees that only `y` is its own, and leaves
    `x` to the outer one.

    Attributes
    ----------
    thread : the id of the thread on which it is following its Nodes, or `PAUSED`, or `ENDED`
    assigned : the values that were assigned to Variables while this was outermost, with their versions
    held : how many assignments to each Variable it has held back. See `write`.
    """

    differentiates = True
    """Whether `stop_gradient` and `stop_recording` apply to it."""

    intermediate_sources = False
    """Whether any of its Nodes may be a source of a gradient, so that no read may go round one."""

    needs_buffers = True
    """Whether new arrays must be Nodes within its block, so that its Nodes can be written into them."""

    transparent = False
    """Whether a function must act on its Nodes just as it would on their values."""

    is_symbolic = False
    """Whether the values of its Nodes are made up, and it has `rule_out` in place of a guard."""

    takes_programs = False
    """Whether a compiled function may reach it as one primitive, rather than as the steps within."""

    afterwards: Mapping[type, Any] = MappingProxyType({})
    """What to call once its block has ended, by its class. Each must be safe to repeat."""

    has_checkpoints = False
    """Whether some of the user's code runs again after its block, and must find the Nodes that it left."""

    paused_by: FrameType | None = None
    """The frame that holds a user's `stop_recording` block."""

    refusals: Any = None
    """The errors that it caused, if any. See `autodiff.numpy.swallowed`."""

    rules_share: Any = None
    """What the custom rules in its block have in common. See `autodiff.transforms.custom.rule_state`."""

    def __init__(self) -> None:
        self.level = next(_levels)
        self.thread = ENDED
        self.assigned: dict[Variable, tuple[int, Array]] = {}
        self.held: dict[Variable, int] = {}

    def process(self, primitive: "Primitive", args: Sequence[Array], options: dict[str, Any]) -> Array:
        """Apply a primitive to arguments of which at least one is a Node of this progenitor."""
        raise NotImplementedError(f"{type(self).__name__} has no rule for {primitive.name}.")

    def unwrap(self, args: Sequence[Array]) -> tuple[list[Array], list[Any]]:
        """The values and tags of this progenitor's Nodes. Other arguments stay, with None for a tag."""
        values, tags = [], []
        for arg in args:
            if isinstance(arg, Node) and arg.progenitor is self:
                values.append(arg.contents)
                tags.append(arg.tag)
            else:
                values.append(arg)
                tags.append(None)
        return values, tags

    def element(self, node: Node, index: Any) -> Node | None:
        """A shortcut for ``node[index]``, or None to take the usual way through `process`."""
        return None

    def example(self, node: Node) -> Array:
        """A value that the user's code could have seen in place of `node`."""
        return node.contents

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        """Give up the value of `node` to Python, which made `request` for it.

        A lossless request, such as `bool` or `int`, has a result whose derivative is zero anyway.
        """
        if lossless:
            return node.contents
        use = "Use" if is_adapted() else "Differentiate ad.adapt(f), which takes such code as it is. Or use"
        raise LostDerivativeError(
            f"{request} needs a plain value, and converting would lose the derivative ({user_line()}).\n"
            f"{use} NumPy's functions (np.exp, not math.exp), make arrays that you will write to with "
            "autodiff.numpy.zeros or np.zeros_like(x), or use ad.stop_gradient(x) if no derivative "
            "should flow here.",
            self,
        )

    def stray(self) -> Exception:
        """The error for using one of its Nodes where it can be neither followed nor taken for its value."""
        return ThreadError(
            f"A value that is being differentiated on one thread was used on another ({user_line()}).\n"
            "Call ad.grad or open the tape inside the other thread, or send it ad.stop_gradient(x).",
            self,
        )

    def read(self, variable: "Variable", value: Array) -> Array:
        """What reading `variable` gives in this block, where outer progenitors made it `value`."""
        return value

    def write(self, variable: "Variable", value: Array) -> bool:
        """Hear of an assignment. True holds it back: it then shows within this block alone."""
        return False

    def notice(self, event: str, bearing: Bearing = Bearing.VALUES) -> None:
        """Hear of something that bears on the result but is no primitive, such as "stop_recording"."""

    def check_pause(self) -> None:
        """Refuse to stay paused for code that is outside the block that paused it."""
        if is_suspended(self.paused_by):
            raise RuntimeError(
                "A suspended generator or task is still in a stop_recording block, which would make this "
                f"a constant ({user_line()}).\nEnd that block before the yield or await."
            )

    def begin(self) -> None:
        _stack.set((*active(), self))
        self.thread = get_ident()

    def end(self, error: BaseException | None) -> None:
        self.thread, stack = ENDED, _stack.get()
        rest = stack[:-1] if stack and stack[-1] is self else active()
        if rest and stack[0] is self:  # blocks in generators may end in any order
            rest[0].assigned.update(self.assigned)
        _stack.set(rest)
        self.assigned.clear()
        for action in self.afterwards.values():
            action()

    def then(self, kind: type, *args: Any) -> Any:
        """The one action of a class that follows its block, made on first use."""
        if kind not in self.afterwards:
            self.afterwards = {**self.afterwards, kind: kind(*args)}
        return self.afterwards[kind]

    def comment(self, error: BaseException) -> None:
        with finishing(setattr, self, "refusals", None):  # their frames lead back here
            for explain in explainers:
                explain(error)

    def review(self) -> None:
        if self.refusals and (error := self.refusals.swallowed()):
            self.comment(error)
            raise error


CONSTANT = Progenitor()
"""Follows nothing. Its Nodes are plain arrays that tracked values may yet be written into."""


may_be_active = _stack.get
"""A quick test for hot paths: if its result is empty, so is that of `active`."""


def active() -> tuple[Progenitor, ...]:
    """The progenitors whose blocks are open on this thread, outermost first."""
    stack = _stack.get()
    if not stack or (len(stack) == 1 and stack[0].thread == get_ident()):
        return stack
    here = (get_ident(), PAUSED)
    return tuple([progenitor for progenitor in stack if progenitor.thread in here])


def following() -> list[Progenitor]:
    """Those of them that are not paused, and so would follow a computation made now."""
    return [progenitor for progenitor in active() if progenitor.thread != PAUSED]


def buffers_needed() -> bool:
    """Whether an array made now might have a tracked value written into it."""
    stack = active()
    return bool(stack) and stack[-1].needs_buffers


def isolated() -> Block:
    """A block that runs as if no progenitor were open on this thread."""
    return setting(_stack, ())


class _Switch(Block):
    def __init__(self, progenitors: Iterable[Progenitor], before: int, during: int) -> None:
        self.progenitors, self.before, self.during = progenitors, before, during
        self.chosen: list[Progenitor] = []

    def begin(self) -> None:
        self.chosen = [progenitor for progenitor in self.progenitors if progenitor.thread == self.before]
        for progenitor in self.chosen:
            progenitor.thread = self.during

    def end(self, error: BaseException | None) -> None:
        for progenitor in self.chosen:
            if progenitor.thread == self.during:
                progenitor.thread = self.before


def paused(progenitors: Iterable[Progenitor]) -> Block:
    """A block in which the Nodes of these progenitors compute as their values."""
    return _Switch(progenitors, get_ident(), PAUSED)


def resumed(progenitors: Iterable[Progenitor]) -> Block:
    """A block in which these progenitors follow their Nodes even if they were paused."""
    return _Switch(progenitors, PAUSED, get_ident())


@block
def paused_by_user(progenitors: Iterable[Progenitor]) -> Iterator[None]:
    """`paused`, for a block that may be left open across a ``yield`` or an ``await``."""
    chosen = [progenitor for progenitor in progenitors if progenitor.thread == get_ident()]

    def mark(frame: FrameType | None) -> None:
        for progenitor in chosen:
            progenitor.paused_by = frame

    with finishing(mark, None), paused(chosen):
        mark(holder())
        yield


@block
def stop_recording() -> Iterator[None]:
    """Pause all of this thread's differentiations: what the block computes is a constant to them.

    Examples
    --------
    >>> import autodiff as ad
    >>> def f(x):
    ...     with ad.stop_recording():
    ...         scale = 2 * x
    ...     return scale * x
    >>> print(ad.grad(f)(3.0))
    6.0
    """
    for progenitor in active():
        progenitor.notice("stop_recording", Bearing.PAUSE)
    with paused_by_user(progenitor for progenitor in active() if progenitor.differentiates):
        yield
