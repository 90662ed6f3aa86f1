"""Gradients of whatever ran in a block, with respect to Variables and watched values."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from threading import get_ident
from typing import Any, Self

import numpy as np

from autodiff.core.backward import Backward
from autodiff.core.blocks import Block, finishing, holder
from autodiff.core.errors import user_line
from autodiff.core.node import Node, layers
from autodiff.core.progenitor import ENDED, PAUSED, Progenitor, paused, paused_by_user
from autodiff.core.spaces import Array
from autodiff.core.tape import Tape
from autodiff.core.variable import Variable
from autodiff.numpy.containers import flatten, map_leaves
from autodiff.numpy.conversion import holds_nodes
from autodiff.numpy.other_threads import check_source
from autodiff.numpy.views import Memory, is_mutable, memory_of, origin, replay, variable_of
from autodiff.primitives.barrier import barrier
from autodiff.transforms import own_gradients
from autodiff.transforms.boundary import Leaves, as_input, labelled_as, numeric, orientation, standing_for
from autodiff.transforms.jacobians import assemble, by_rows, check_holomorphic
from autodiff.transforms.many_vectors import Cost
from autodiff.transforms.monitoring import admitted, monitor, monitored
from autodiff.transforms.watching import WatchingTape

_OUT_OF_ORDER = (
    "This gradient came from a tape that was opened before the differentiation that now wants its "
    "derivative, so that one could not follow it. Take the first gradient from the inner tape, and the "
    "second from the outer."
)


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
        self._tape = WatchingTape(watch_accessed_variables)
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
        self._tape.holder = holder()
        self._tape.begin()
        self._orient, self._entered = orientation(), True

    def end(self, error: BaseException | None) -> None:
        self._tape.end(error)
        self._tape.holder = None

    def comment(self, error: BaseException) -> None:
        self._tape.comment(error)

    def review(self) -> None:
        self._tape.review()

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
        node = standing_for(self._tape.watch(value), leaf)
        if is_mutable(node):
            memory_of(node).watched = node.handle()
        return labelled_as(leaf, node)

    def watched_variables(self) -> list[Variable]:
        """The Variables that this tape watches, in the order in which it began to."""
        return list(self._tape.variables | self._tape.missed)

    def stop_recording(self) -> AbstractContextManager[None]:
        """A block whose results are constants to this tape."""
        return paused_by_user([self._tape])

    def reset(self) -> None:
        """Forget all that was recorded and watched. An open tape goes on recording."""
        old, new = self._tape, WatchingTape(self._tape.automatic)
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
        if unconnected == "zero":
            self._check_watched(inputs)
        with paused([self._tape]), _Pass(self, retained):
            found = self._pull(targets, inputs, cotangents, release=not retained and unconnected != "raise")
            missing = [k for k, g in enumerate(found) if g is None and inputs.spaces[k]]
            if missing and unconnected == "raise":
                raise ValueError(
                    f"The target does not depend on the source {inputs.leaves[missing[0]]!r}, or the tape "
                    'does not watch it. Pass unconnected="zero" or "none" to allow that.'
                )
        found = self._recorded(targets, cotangents, found, partial(self._pull_from, targets, inputs))
        if unconnected == "none":
            inputs.spaces = [None if k in missing else space for k, space in enumerate(inputs.spaces)]
        return inputs.derivative([self._orient(g) for g in found])

    @monitored()
    def jacobian(self, target: Any, source: Any, *, holomorphic: bool = False) -> Any:
        """The Jacobian of `target` with respect to `source`, of shape ``target.shape + source.shape``."""
        targets, inputs = self._targets(target), self._sources(source)
        check_holomorphic(inputs.spaces, targets.spaces, holomorphic)
        self._check_watched(inputs)
        batch, width = Cost.of(self._tape).batch, len(inputs.leaves)

        def blocks(pull: Callable[[Sequence[Array]], list[Array]]) -> list[Array]:
            return [block for row in by_rows(pull, targets.spaces, inputs.spaces, batch) for block in row]

        with paused([self._tape]), _Pass(self, self.persistent):
            found = blocks(partial(self._pull, targets, inputs, release=False))
        again = lambda tape, _: blocks(partial(self._pull_from, targets, inputs, tape))
        found = self._recorded(targets, [], found, again)
        rows = [found[start : start + width] for start in range(0, len(found), width)]
        return assemble(rows, targets.structure, inputs.structure)

    def _recorded(
        self, targets: Leaves, cotangents: Sequence[Array], found: list[Array], again: own_gradients.Pass
    ) -> list[Array]:
        """Derivatives as values of this tape, if it is still recording."""
        if self._tape.thread != get_ident():
            return found
        slots = [slot for value in targets.values if (slot := self._tape.slot_of(value)) is not None]
        return own_gradients.recorded(self._tape, slots, cotangents, found, again)

    def _check_watched(self, inputs: Leaves) -> None:
        for source in inputs.leaves:
            if isinstance(source, Variable) and source in self._tape.ignored and source.space.inexact:
                if source not in self._tape.variables:
                    raise ValueError(
                        f"The block read the source {source!r}, but the tape did not watch it, so its "
                        f"gradient is unknown ({user_line()}).\nCall tape.watch on it before it is used, or "
                        'leave it out of the sources. With unconnected="none", it gets None.'
                    )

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
            if state == ENDED and (variable := variable_of(leaf)) is not None:
                return replay(origin(leaf)[1], tape.read(variable, variable.read()))
            return numeric(leaf)

    def _version(self, source: Any) -> Array | None:
        """What a source stands for: its contents when it was watched, or else its contents now."""
        if not isinstance(source, Node):
            return self._settled(source)
        if isinstance(source.link, Memory) and self._tape.slot_of(source.link.watched) is not None:
            return source.link.watched
        if id(source) in self._intermediates:
            return self._intermediates[id(source)][1]
        if variable_of(source) is not None and self._tape.slot_of(source) is not None:
            return source.handle()
        value = self._settled(source)
        # Settling a view may copy it, and no use of the view would lead to that copy.
        return source.handle() if self._tape.slot_of(source) is not None else value

    def _targets(self, target: Any) -> Leaves:
        self._check_retained()
        self._tape.review()
        leaves, structure = flatten(target)
        values = [self._settled(leaf) for leaf in leaves]
        if not any(value is not None for value in values):
            raise TypeError(f"The target must hold numbers, but it is {target!r}.")
        if any(value is not None and self._tape.slot_of(value) is None for value in values):
            raise ValueError(
                "The tape never saw the target: it was computed after the block, under stop_recording, "
                "or from nothing that the tape watches.\n"
                "Compute it inside the block, from Variables or from what `x = tape.watch(x)` returns. "
                "For a second derivative, take the first inside the block, with persistent=True."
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
                check_source(self._tape, leaf)
                values.append(leaf.state[0])
                continue
            if type(leaf) is np.ndarray and holds_nodes([leaf]):
                raise TypeError(
                    "A source is an object array, as np.array and np.asarray make of tracked values. The "
                    "tape follows its elements, and cannot tell which of their uses went through it.\n"
                    "Build it with np.stack or autodiff.numpy.array."
                )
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

    def _seeds(self, targets: Leaves, cotangents: Sequence[Array]) -> list[tuple[Any, Array]]:
        pairs = zip(targets.values, cotangents, strict=True)
        return [(self._tape.slot_of(value), g) for value, g in pairs if g is not None]

    def _by_source(self, inputs: Leaves, pull: Callable[[list[int]], list[Array]]) -> list[Array]:
        """For each source, a new array with the sum of what `pull` finds for its slots, or None."""
        groups = list(map(self._slots, inputs.leaves, inputs.values))
        slots = list({slot for group in groups for slot in group})
        found = dict(zip(slots, pull(slots), strict=True))
        gradients, given = [], set[int]()
        for group in groups:
            shares = [found[slot] for slot in group if found[slot] is not None]
            total = sum(shares[1:], shares[0]) if shares else None
            gradients.append(total.copy() if total is not None and given.intersection(group) else total)
            given.update(group)
        return gradients

    def _pull_from(
        self, targets: Leaves, inputs: Leaves, tape: Tape, cotangents: Sequence[Array]
    ) -> list[Array]:
        """`_pull`, by the reference pass over a copy of the record."""
        seeds = self._seeds(targets, cotangents)
        return self._by_source(inputs, lambda slots: Backward(tape, slots).run(seeds))

    def _pull(
        self, targets: Leaves, inputs: Leaves, cotangents: Sequence[Array], release: bool
    ) -> list[Array]:
        tape: Any = self._tape
        seeds = self._seeds(targets, admitted(cotangents, "the cotangent"))
        results = {
            layer.tag: layer.contents
            for value in targets.values
            for layer in layers(value)
            if layer.progenitor is tape
        }
        found = self._by_source(inputs, lambda slots: tape.pull(seeds, slots, results, release))
        inner = [
            value for value in targets.values if isinstance(value, Node) and value.progenitor is not tape
        ]
        return [barrier(g, *inner, reason=_OUT_OF_ORDER) if inner and g is not None else g for g in found]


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
