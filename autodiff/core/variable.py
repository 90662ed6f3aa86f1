"""Variables: state that lasts between calls, and that tapes notice when it is read."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from autodiff.core.node import MaybeUnsized, Node, apparent_class, primal
from autodiff.core.primitive import settle
from autodiff.core.progenitor import Bearing, Progenitor, active
from autodiff.core.spaces import Array, space_of
from autodiff.core.updates import new_lock

assignment_listeners: list[Callable[["Variable", Array], None]] = []
"""The seam through which `autodiff.numpy.other_threads` hears of assignments on every thread."""


class Variable(metaclass=MaybeUnsized):
    """A named array that open tapes watch by themselves. It works wherever an array does.

    Parameters
    ----------
    value : array_like
        The initial value, which is copied. It fixes the shape and dtype; integers are read as float64.
    trainable : bool
        Whether tapes watch it without being asked.
    name : str, optional

    Examples
    --------
    >>> import autodiff as ad
    >>> w = ad.Variable([1.0, 2.0])
    >>> with ad.GradientTape() as tape:
    ...     loss = (w * w).sum()
    >>> w.assign_sub(0.25 * tape.gradient(loss, w)).value
    array([0.5, 1. ])
    """

    is_scalar = False
    __class__ = property(apparent_class)  # type: ignore[assignment]

    def __init__(self, value: Array, trainable: bool = True, name: str | None = None) -> None:
        value = settle(value)
        array = np.array(primal(value))
        array = array if array.dtype.kind in "fcb" else array.astype(np.float64)
        self.trainable, self.name, self.space = trainable, name, space_of(array)
        self.is_scalar = not (array.ndim or isinstance(value, np.ndarray))
        self.lock = new_lock()
        self.state: tuple[Array, int] = (None, -1)
        self.assign(value)

    @property
    def value(self) -> np.ndarray:
        """A plain, untracked copy of the contents."""
        for progenitor in active():
            progenitor.notice("a Variable's .value", Bearing.REPLAY)
        return np.array(primal(self._contents(active())))

    @property
    def version(self) -> int:
        """How many assignments there have been."""
        for progenitor in active():
            progenitor.notice("a Variable's .version", Bearing.REPLAY)
        return self.count_assignments()

    def class_without_axes(self) -> type:
        return self.space.dtype.type if self.is_scalar else np.ndarray

    def count_assignments(self) -> int:
        """The version, with any assignments that this thread's outermost progenitor is holding back."""
        stack = active()
        return self.state[1] + (stack[0].held.get(self, 0) if stack else 0)

    def _contents(self, stack: Sequence[Progenitor]) -> Array:
        value, version = self.state
        assigned_version, assigned = stack[0].assigned.get(self, (None, None)) if stack else (None, None)
        held = stack and self in stack[0].held
        return settle(assigned) if held or assigned_version == version else value

    def read(self) -> Array:
        """The contents, followed by whichever of this thread's progenitors care for them."""
        stack = active()
        value = self._contents(stack)
        for progenitor in sorted(stack, key=lambda progenitor: progenitor.level):
            value = progenitor.read(self, value)
        return value.handle() if isinstance(value, Node) else value

    def assign(self, value: Array) -> Self:
        """Replace the contents. A tracked value keeps its derivative while its differentiation lasts."""
        value, own, stack = self._checked(value), self.space, active()
        # Contents are never changed in place, so tapes and other threads may hold them without a copy.
        array = np.full(own.shape, primal(value), own.dtype)
        array.flags.writeable = False
        plain = array if array.ndim else array[()]
        if isinstance(value, Node):
            value = settle(own.spread(value.astype(own.dtype) if not own.ndim else value)).handle()
            value = value if own.ndim else value[()]
        else:
            value = plain
        with self.lock:
            for listener in assignment_listeners:
                listener(self, value)
            answers = [progenitor.write(self, value) for progenitor in stack]  # every one must hear of it
            if not any(answers):
                self.state = (plain, self.state[1] + 1)
            if stack:
                stack[0].assigned[self] = (self.state[1], value)
        return self

    def assign_add(self, delta: Array) -> Self:
        """Add to the contents. Updates from several threads are never lost."""
        with self.lock:
            return self.assign(np.add(self.read(), self._checked(delta)))

    def assign_sub(self, delta: Array) -> Self:
        """Subtract from the contents. Updates from several threads are never lost."""
        with self.lock:
            return self.assign(np.subtract(self.read(), self._checked(delta)))

    def _checked(self, value: Array) -> Array:
        value = settle(value)
        given, own = space_of(value), self.space
        if given.shape not in (own.shape, ()):
            raise ValueError(
                f"Cannot assign shape {given.shape} to a Variable of shape {own.shape}. "
                "Reshape or broadcast the value, or make a new Variable."
            )
        if not np.can_cast(given.dtype, own.dtype, "same_kind"):
            raise TypeError(
                f"Cannot assign {given.dtype} values to a Variable of dtype {own.dtype}. "
                "Give numbers of its kind, or make a new Variable."
            )
        return value

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}"
        frozen = "" if self.trainable else ", trainable=False"
        return f"Variable({np.array2string(self.value, separator=', ')}{frozen}{name})"

    def __reduce__(self) -> tuple:
        with self.lock:  # by the properties, which tell `jit` that the contents were read
            value, version = self.value, self.version
        kept = {name: item for name, item in vars(self).items() if name not in ("lock", "space")}
        return object.__new__, (type(self),), kept | {"state": (value[()], version)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=new_lock(), space=space_of(state["state"][0]))
        if self.space.ndim:
            self.state[0].flags.writeable = False

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
