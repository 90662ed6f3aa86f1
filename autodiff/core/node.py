"""Nodes: the values that a progenitor follows.

NumPy's operators, methods and dispatch hooks are attached to `Node` by `autodiff.numpy.methods`.
"""

import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from autodiff.core.errors import package_of
from autodiff.core.spaces import Array, Space

if TYPE_CHECKING:
    from autodiff.core.progenitor import Progenitor


class Link(Protocol):
    """What a Node knows once it is a view or has been written to. See `autodiff.numpy.mutation`."""

    def settle(self, node: "Node") -> Array:
        """The contents of `node` as of now, as a value that no later write can reach."""


disguises: dict[str, tuple[str, Callable[[Any], type]]] = {}
"""The seam for functions of other libraries that must be shown another class. See `autodiff.numpy.quirks`."""


def apparent_class(value: Any) -> type:
    """The class of the plain value that a Node or a Variable stands for."""
    asker = sys._getframe(1)
    if (disguise := disguises.get(asker.f_code.co_name)) and package_of(asker) == disguise[0]:
        return disguise[1](value)
    return np.ndarray if value.space.ndim else value.class_without_axes()


class Node:
    """A value, the progenitor that follows it, and what that progenitor notes about it.

    The value may itself be a Node of an outer progenitor, and that is all there is to nesting. Under
    ``jvp(grad(f))``, `f` sees ``Node(Node(3.0, forward, tag=1.0), tape, tag=0)``.

    A Node is a mutable handle on an immutable value: ``y[0] = 1`` records an operation and points `y`
    at the result. So whoever keeps a Node for later keeps a `snapshot` of it, not the handle.

    To `isinstance` it is also what it stands for, so ``type(x) is np.ndarray`` is the test for a plain array.

    Attributes
    ----------
    contents : the plain value, or a Node of an outer progenitor. Code probes for a `value` to strip units.
    progenitor : who follows this Node
    tag : the progenitor's note: a slot on a tape, a tangent in a forward pass
    space : the shape and dtype that the user sees
    link : how this Node shares memory with others, if it does
    """

    __slots__ = ("contents", "link", "progenitor", "space", "tag")
    __class__ = property(apparent_class)  # type: ignore[assignment]

    def __init__(self, value: Array, progenitor: "Progenitor", tag: Any, space: Space) -> None:
        self.contents = value
        self.progenitor = progenitor
        self.tag = tag
        self.space = space
        self.link: Link | None = None
        if value is not None and not space.ndim and type(self) is Node:
            set_class(self, ScalarNode)

    def class_without_axes(self) -> type:
        return np.ndarray if self.link else type(primal(self))

    def handle(self) -> "Node":
        """A second handle on this version, which writes to the first do not move."""
        return type(self)(self.contents, self.progenitor, self.tag, self.space)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class MaybeUnsized(type):
    """`Iterable` and `Sized` search a class for methods. This shows them none, so `__class__` decides."""

    @property  # type: ignore[misc]
    def __dict__(cls) -> dict[str, Any]:  # type: ignore[override]
        return {**super().__dict__, "__iter__": None, "__len__": None, "__contains__": None}


class ScalarNode(Node, metaclass=MaybeUnsized):
    """A Node with no axes."""

    __slots__ = ()


set_class = vars(object)["__class__"].__set__


def layers(value: Array) -> Iterator[Node]:
    """The Nodes that wrap a value, from the innermost progenitor's to the outermost's."""
    while isinstance(value, Node):
        yield value
        value = value.contents


def contents(value: Array) -> Array:
    """What lies beneath all Nodes. Unlike `primal`, it has every item of a batch."""
    while isinstance(value, Node):
        value = value.contents
    return value


def primal(value: Array) -> Array:
    """The plain value beneath all Nodes. It is for looking at: it has no derivative and is no copy."""
    if isinstance(value, Node) and value.link is not None:
        value = value.link.settle(value)
    while isinstance(value, Node):
        value = value.progenitor.example(value)
    return value
