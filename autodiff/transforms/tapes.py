"""Gradients of whatever ran in a block, with respect to Variables and watched values."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from threading import get_ident
from types import FrameType
from typing import Any, Self

import numpy as np

from autodiff.compiler.backward import backward
from autodiff.compiler.scalar_tape import ScalarTape
from autodiff.core.blocks import GENERATORS, Block, finishing, holder, is_suspended
from autodiff.core.containers import flatten, map_leaves
from autodiff.core.node import Node, layers
from autodiff.core.primitive import settle
from autodiff.core.progenitor import ENDED, PAUSED, Progenitor, active, paused, paused_by_user
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.numpy.views import Memory, is_mutable, memory_of
from autodiff.primitives.barrier import barrier
from autodiff.primitives.shapes import copy
from autodiff.transforms.arguments import Function, derived, name_of
from autodiff.transforms.boundary import Leaves, as_input, numeric, orientation, release
from autodiff.transforms.jacobians import assemble, by_rows, check_holomorphic
from autodiff.transforms.many_vectors import Cost
from autodiff.transforms.monitoring import admitted, monitor, monitored, role_of
from autodiff.transforms.passes import note_dependence

_OUT_OF_ORDER = (
    "This gradient came from a tape that was opened before the differentiation that now wants its "
    "derivative, so that one could not follow it. Take the first gradient from the inner tape, and the "
    "second from the outer."
)


class _WatchingTape(ScalarTape):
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
        self._first_version: dict[Variable, int] = {}
        self._latest: dict[Variable, tuple[tuple, int]] = {}

    def slot_of(self, value: Array) -> int | None:
        return next((layer.tag for layer in layers(value) if layer.progenitor is self), None)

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
        return Node(self.watch(value.value), value.progenitor, value.tag, value.space)

    def read(self, variable: Variable, value: Array) -> Array:
        wanted = variable in self.variables or (self.automatic and variable.trainable)
        if not wanted or not variable.space.inexact or is_suspended(self.holder, GENERATORS):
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


class GradientTape(Block):
    """Records what a ``with`` block computes from Variables and watched values.

    Parameters
    ----------
    persistent : bool
        Whether the tape can give more than one gradient.
    watch_accessed_variables : bool
        Whether it watches every trainable Variable that the block reads.

    Examples
    --------
    >>> import autodiff as ad
    >>> with ad.GradientTape() as tape:
    ...     x = tape.watch(3.0)
    ...     y = x * x
    >>> print(tape.gradient(y, x))
    6.0
    """

    def __init__(self, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self.persistent = persistent
        self._tape = _WatchingTape(watch_accessed_variables)
        self._intermediates: dict[int, tuple[Node, Array]] = {}  # those watched, and what they held then
        self._entered = self._spent = False
        self._orient = orientation()

    def __enter__(self) -> Self:
        if self.is_open:
            raise RuntimeError("This tape is already open. Make another GradientTape to nest them.")
        self._check_retained()
        return super().__enter__()

    def begin(self) -> None:
        if not self._entered:
            self._tape.level = Progenitor().level  # tapes nest in the order in which they are opened
        self._tape.holder, self._tape.takes_kernels = holder(), not active()
        self._tape.begin()
        self._orient, self._entered = orientation(), True

    def end(self, error: BaseException | None) -> None:
        self._tape.end(error)
        self._tape.holder = None

    def comment(self, error: BaseException) -> None:
        self._tape.comment(error)

    def watch(self, x: Any) -> Any:
        """Begin to follow an array, a Variable or a container of them, and return the tracked value.

        Compute with what is returned: a plain array cannot itself be followed.
        """
        self._check_retained()
        if self._entered and not self.is_open:
            raise RuntimeError(
                "This tape's block has ended, so it would record nothing of what is watched now.\n"
                "Call tape.watch inside the block, before the value is used."
            )
        if not any(isinstance(leaf, Variable) for leaf in flatten(x)[0]):
            Leaves.of_input(x)
        return map_leaves(self._watch_leaf, x)

    def _watch_leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, Variable):
            self._tape.variables.setdefault(leaf, [])
            return leaf
        if self._tape.slot_of(leaf) is not None:
            self._intermediates.setdefault(id(leaf), (leaf, self._version(leaf)))
            return leaf
        if (value := as_input(leaf)) is None:
            return leaf
        node = self._tape.watch(value)
        if is_mutable(node):
            memory_of(node).watched = node.handle()
        return node

    def watched_variables(self) -> list[Variable]:
        """The Variables that this tape watches, in the order in which it began to."""
        return list(self._tape.variables)

    def stop_recording(self) -> AbstractContextManager[None]:
        """A block whose results are constants to this tape."""
        return paused_by_user([self._tape])

    def reset(self) -> None:
        """Forget all that was recorded and watched. An open tape goes on recording."""
        old, new = self._tape, _WatchingTape(self._tape.automatic)
        new.level, new.holder = old.level, old.holder
        if self.is_open:
            old.end(None)
        self._tape, self._spent, self._intermediates, self._entered = new, False, {}, self.is_open
        if self.is_open:
            new.begin()

    @monitored()
    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected: str = "zero",
        retain_graph: bool | None = None,
    ) -> Any:
        """The gradient of the sum of `target` with respect to each of `sources`.

        Parameters
        ----------
        target : array or container
            Something that was computed in the block.
        sources : Variable, tracked value or container
            A watched value means what it was when it was watched. Intermediate values serve too, and
            mean what they hold now: watch one that will be written to.
        output_gradients : optional
            The cotangent of `target`. None, for it or for a leaf, means ones.
        unconnected : {"zero", "none", "raise"}
            What a source gets if the target does not depend on it.
        retain_graph : bool, optional
            Whether the tape can be used again. By default, whether it is persistent.
        """
        if unconnected not in ("zero", "none", "raise"):
            raise ValueError(f'unconnected must be "zero", "none" or "raise", but it is {unconnected!r}.')
        targets, inputs = self._targets(target), self._sources(sources)
        cotangents = [self._orient(g) for g in targets.vectors(output_gradients, "output_gradients")]
        retained = self.persistent if retain_graph is None else retain_graph
        with paused([self._tape]), _Pass(self, retained):
            found = self._pull(targets, inputs, cotangents, release=not retained and unconnected != "raise")
            missing = [k for k, g in enumerate(found) if g is None and inputs.spaces[k]]
            if missing and unconnected == "raise":
                raise ValueError(
                    f"The target does not depend on the source {inputs.leaves[missing[0]]!r}, or the tape "
                    'does not watch it. Pass unconnected="zero" or "none" to allow that.'
                )
        if unconnected == "none":
            inputs.spaces = [None if k in missing else space for k, space in enumerate(inputs.spaces)]
        return inputs.derivative([self._orient(g) for g in found])

    @monitored()
    def jacobian(self, target: Any, source: Any, *, holomorphic: bool = False) -> Any:
        """The Jacobian of `target` with respect to `source`, of shape ``target.shape + source.shape``."""
        targets, inputs = self._targets(target), self._sources(source)
        check_holomorphic(inputs.spaces, targets.spaces, holomorphic)
        with paused([self._tape]), _Pass(self, self.persistent):
            pull = partial(self._pull, targets, inputs, release=False)
            blocks = by_rows(pull, targets.spaces, inputs.spaces, Cost.of(self._tape).batch)
        return assemble(blocks, targets.structure, inputs.structure)

    def _check_retained(self) -> None:
        if self._spent:
            raise RuntimeError(
                "This tape has given its gradient, and its record is gone. To use it again, make it with "
                "persistent=True, pass retain_graph=True, or call reset()."
            )

    def _settled(self, leaf: Any) -> Array | None:
        """A leaf as this tape knows it. A stale view or an object array needs a few more entries first."""
        tape, state = self._tape, self._tape.thread
        if state not in (ENDED, PAUSED, get_ident()):
            raise RuntimeError(
                "This tape is still open on another thread. Ask for the gradient there, or after the block."
            )
        with finishing(setattr, tape, "thread", state):
            tape.thread = get_ident()
            if isinstance(leaf, Variable):
                return tape.read(leaf, leaf.read()) if state == ENDED else leaf.read()
            return numeric(leaf)

    def _version(self, source: Any) -> Array | None:
        """What a source stands for: its contents when it was watched, or else its contents now."""
        if not isinstance(source, Node):
            return self._settled(source)
        if isinstance(source.link, Memory) and self._tape.slot_of(source.link.watched) is not None:
            return source.link.watched
        if id(source) in self._intermediates:
            return self._intermediates[id(source)][1]
        value = self._settled(source)
        # Settling a view may copy it, and no use of the view would lead to that copy.
        return source.handle() if self._tape.slot_of(source) is not None else value

    def _targets(self, target: Any) -> Leaves:
        self._check_retained()
        leaves, structure = flatten(target)
        values = [self._settled(leaf) for leaf in leaves]
        if not any(value is not None for value in values):
            raise TypeError(f"The target must hold numbers, but it is {target!r}.")
        if any(value is not None and self._tape.slot_of(value) is None for value in values):
            raise ValueError(
                "The tape never saw the target: it was computed after the block, under stop_recording, by "
                "this tape's own backward pass, or from nothing that the tape watches.\n"
                "Compute it inside the block, from Variables or from what `x = tape.watch(x)` returns. "
                "For a second derivative, nest two tapes."
            )
        if current := monitor.get():
            with paused([self._tape]):
                current.check_output(values)
        return Leaves(leaves, structure, values)

    def _sources(self, sources: Any) -> Leaves:
        leaves, structure = flatten(sources)
        values = []
        for leaf in leaves:
            if isinstance(leaf, Variable):
                values.append(leaf.state[0])
                continue
            value = self._version(leaf)
            if value is not None and np.result_type(value).kind != "b" and self._tape.slot_of(value) is None:
                raise ValueError(
                    f"A source, of type {type(leaf).__name__}, is not followed by this tape.\n"
                    "Write `x = tape.watch(x)` in the block, and use that `x` both there and here."
                )
            values.append(value if self._tape.slot_of(value) is not None else None)
        if leaves and all(value is None for value in values):
            raise TypeError(f"The sources must hold Variables or tracked values, but they are {sources!r}.")
        return Leaves(leaves, structure, values)

    def _slots(self, source: Any, value: Array | None) -> list[Any]:
        if isinstance(source, Variable):
            return self._tape.variables.get(source, [])
        return [] if value is None else [self._tape.slot_of(value)]

    def _pull(
        self, targets: Leaves, inputs: Leaves, cotangents: Sequence[Array], release: bool
    ) -> list[Array]:
        tape: Any = self._tape
        groups = list(map(self._slots, inputs.leaves, inputs.values))
        slots = list({slot for group in groups for slot in group})
        seeds = [
            (tape.slot_of(value), g)
            for value, g in zip(targets.values, admitted(cotangents, "the cotangent"), strict=True)
            if g is not None
        ]
        found = dict(zip(slots, backward(tape, seeds, slots, release), strict=True))

        inner = [
            value for value in targets.values if isinstance(value, Node) and value.progenitor is not tape
        ]
        gradients = []
        given: set[int] = set()
        for group in groups:
            shares = [found[slot] for slot in group if found[slot] is not None]
            total = sum(shares[1:], shares[0]) if shares else None
            if total is not None and given.intersection(group):
                total = total.copy()
            given.update(group)
            gradients.append(barrier(total, *inner, reason=_OUT_OF_ORDER) if inner and shares else total)
        return gradients


class _Pass(Block):
    """A backward pass. Unless the tape is retained, it is spent once that has finished or used any of it."""

    def __init__(self, owner: GradientTape, retained: bool) -> None:
        self.owner, self.retained, self.length = owner, retained, len(owner._tape.entries)

    def end(self, error: BaseException | None) -> None:
        owner, tape = self.owner, self.owner._tape
        if not self.retained and (error is None or owner._spent or len(tape.entries) < self.length):
            owner._spent, tape.thread = True, ENDED
            tape.clear()
            owner._intermediates.clear()


def implicit_value_and_grad(f: Function) -> Function:
    """A function that returns the value of `f`, and a pair ``(gradient, variable)`` for each Variable read.

    It takes the arguments of `f`, and `output_gradients` as `GradientTape.gradient` does.

    Examples
    --------
    >>> import autodiff as ad
    >>> w = ad.Variable(3.0, name="w")
    >>> ad.implicit_value_and_grad(lambda x: w * w * x)(2.0)
    (np.float64(18.0), [(np.float64(12.0), Variable(3., name='w'))])
    """

    @monitored()
    def both(
        *args: Any, output_gradients: Any = None, **kwargs: Any
    ) -> tuple[Any, list[tuple[Any, Variable]]]:
        with GradientTape() as tape:
            outputs = Leaves.of_output(f(*args, **kwargs), name_of(f))
        variables, recorder = tape.watched_variables(), tape._tape
        vectors = outputs.vectors(output_gradients, "output_gradients")
        seen = [k for k, value in enumerate(outputs.values) if recorder.slot_of(value) is not None]
        note_dependence(recorder, bool(seen), name_of(f))
        value = outputs.rebuild(
            [None if value is None else release(settle(value)) for value in outputs.values]
        )
        if not seen:
            return value, [(variable.space.zeros()[()], variable) for variable in variables]
        gradients = tape.gradient([outputs.values[k] for k in seen], variables, [vectors[k] for k in seen])
        return value, list(zip(gradients, variables, strict=True))

    return derived(both, f, "implicit_value_and_grad")


def implicit_grad(f: Function) -> Function:
    """A function that returns ``[(gradient, variable), ...]`` for the trainable Variables that `f` reads.

    Examples
    --------
    >>> import autodiff as ad
    >>> w = ad.Variable(3.0, name="w")
    >>> ad.implicit_grad(lambda x: w * w * x)(2.0)
    [(np.float64(12.0), Variable(3., name='w'))]
    """
    both = implicit_value_and_grad(f)
    return derived(lambda *args, **kwargs: both(*args, **kwargs)[1], f, "implicit_grad")
