"""Progenitors: each is one act of differentiation, and the origin of the Nodes that it follows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import count
from threading import get_ident
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from autodiff.core.errors import LostDerivativeError, explain, user_line
from autodiff.core.node import Node
from autodiff.core.spaces import Array

if TYPE_CHECKING:
    from autodiff.core.primitive import Primitive
    from autodiff.core.variable import Variable

ENDED, PAUSED = 0, -1

_levels = count()
# A context variable is local to a thread, and to an asyncio task as well.
_stack: ContextVar[tuple["Progenitor", ...]] = ContextVar("progenitors", default=())


class Progenitor:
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

    takes_programs = False
    """Whether a compiled function may reach it as one primitive, rather than as the steps within."""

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
                values.append(arg.value)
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
        return node.value

    def reveal(self, node: Node, request: str, lossless: bool) -> Array:
        """Give up the value of `node` to Python, which made `request` for it.

        A lossless request, such as `bool` or `int`, has a result whose derivative is zero anyway.
        """
        if lossless:
            return node.value
        raise LostDerivativeError(
            f"{request} needs a plain value, and converting would lose the derivative ({user_line()}).\n"
            "Use NumPy's functions (np.exp, not math.exp), make arrays that you will write to with "
            "autodiff.numpy.zeros or np.zeros_like(x), or use ad.stop_gradient(x) if no derivative "
            "should flow here. ad.adapt(f) differentiates such code with no edit."
        )

    def stray(self) -> Exception:
        """The error for using one of its Nodes where it can be neither followed nor taken for its value."""
        return RuntimeError(
            f"A value that is being differentiated on one thread was used on another ({user_line()}).\n"
            "Call ad.grad or open the tape inside the other thread, or send it ad.stop_gradient(x)."
        )

    def read(self, variable: "Variable", value: Array) -> Array:
        """What reading `variable` gives in this block, where outer progenitors made it `value`."""
        return value

    def write(self, variable: "Variable", value: Array) -> bool:
        """Hear of an assignment. True holds it back: it then shows within this block alone."""
        return False

    def notice(self, event: str) -> None:
        """Hear of something that bears on the result but is no primitive, such as "stop_recording"."""

    def __enter__(self) -> Self:
        _stack.set((*active(), self))
        self.thread = get_ident()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.thread = ENDED
        _stack.set(() if _stack.get() == (self,) else active())
        self.assigned.clear()
        if error is not None:
            explain(error)


CONSTANT = Progenitor()
"""Follows nothing. Its Nodes are plain arrays that tracked values may yet be written into."""


def active() -> tuple[Progenitor, ...]:
    """The progenitors whose blocks are open on this thread, outermost first."""
    stack = _stack.get()
    if not stack:
        return stack
    here = (get_ident(), PAUSED)
    return tuple([progenitor for progenitor in stack if progenitor.thread in here])


def buffers_needed() -> bool:
    """Whether an array made now might have a tracked value written into it."""
    stack = active()
    return bool(stack) and stack[-1].needs_buffers


@contextmanager
def isolated() -> Iterator[None]:
    """A block that runs as if no progenitor were open on this thread."""
    token = _stack.set(())
    try:
        yield
    finally:
        _stack.reset(token)


@contextmanager
def _switched(progenitors: Iterable[Progenitor], before: int, during: int) -> Iterator[None]:
    chosen = [progenitor for progenitor in progenitors if progenitor.thread == before]
    try:
        for progenitor in chosen:
            progenitor.thread = during
        yield
    finally:
        for progenitor in chosen:
            if progenitor.thread == during:
                progenitor.thread = before


def paused(progenitors: Iterable[Progenitor]) -> AbstractContextManager[None]:
    """A block in which the Nodes of these progenitors compute as their values."""
    return _switched(progenitors, get_ident(), PAUSED)


def resumed(progenitors: Iterable[Progenitor]) -> AbstractContextManager[None]:
    """A block in which these progenitors follow their Nodes even if they were paused."""
    return _switched(progenitors, PAUSED, get_ident())


@contextmanager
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
        progenitor.notice("stop_recording")
    with paused(progenitor for progenitor in active() if progenitor.differentiates):
        yield
