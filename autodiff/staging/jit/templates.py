"""Templates: how a replay makes, from the outputs of its Program, the objects that the call made.

A call's result and the arguments of its effects may be any nest of collections and plain objects. Each is
described once by a *builder*, a function that makes its like for one replay.
"""

from collections import deque
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial
from io import IOBase
from types import SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from autodiff.compiler.tracing import Trace, TracedInt
from autodiff.core.node import Node
from autodiff.core.primitive import settle
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array, space_of
from autodiff.core.variable import Variable
from autodiff.numpy.labels import adapter
from autodiff.numpy.views import origin
from autodiff.primitives.shapes import weaken
from autodiff.reflection.bindings import Item, Slot
from autodiff.reflection.captures import Captures
from autodiff.reflection.libraries import VALUES, is_library_code, is_native
from autodiff.reflection.purity import package_of
from autodiff.staging.adapt.existing_arrays import note_store
from autodiff.staging.jit.contents import COLLECTIONS, base_of, contents_of, fill
from autodiff.staging.jit.effects import Effect
from autodiff.staging.jit.moments import Moment, keep_differences, moment_of, show_at
from autodiff.staging.jit.signature import Signature
from autodiff.staging.jit.text import Text, made_now

_SHARED = (*VALUES, np.generic, type, Enum, Variable)


class Replay:
    """What builders work from: the outputs of one run of the Program, and the call that it ran for."""

    __slots__ = ("made", "outputs", "signature")

    def __init__(self, outputs: Sequence[Array], signature: Any) -> None:
        self.outputs, self.signature = outputs, signature
        self.made: dict[object, Any] = {}


Builder = Callable[[Replay], Any]


class _Output(NamedTuple):
    """An effect that only shows its arguments. It has a moment if they may show more than it copies."""

    show: Builder
    moment: Moment


class Templates:
    """The builders of one recording.

    Attributes
    ----------
    arrays : the settled values that are to be the Program's outputs
    originals : the arrays and containers among the arguments, by the id of what the recording has for each
    """

    def __init__(
        self,
        trace: Trace,
        captures: Captures,
        signature: Signature,
        nodes: Sequence[Node],
        branches: Sequence[Any],
    ) -> None:
        self.trace, self.captures = trace, captures
        self.arrays: list[Array] = []
        self._effects: list[Effect | _Output] = []
        self._arguments = [*nodes, *branches]
        given = [*[signature.leaves[place] for place in signature.places], *signature.branches]
        self.originals = dict(zip(map(id, self._arguments), given, strict=True))
        self._shows_outside = False
        self._inputs = {id(node): place for node, place in zip(nodes, signature.places, strict=True)}
        self._branches: dict[int, int] = {}
        self._built: dict[int, tuple[Any, Any]] = {}
        self._stored_roots: set[int] = set()

    def refer_to(self, branches: Sequence[Any]) -> None:
        """From now on, these copies of the containers among the arguments stand for the originals."""
        self._branches = {id(branch): k for k, branch in enumerate(branches)}

    def add_effect(self, effect: Effect) -> None:
        """What an effect keeps is described when the call ends, and what it only shows, now."""
        if effect.keeps:
            return self._effects.append(effect)
        built, self._built, self._shows_outside = self._built, {}, False
        show = self._call(effect.function, effect.args, effect.kwargs, is_kept=False)
        self._built = built
        self._effects.append(_Output(show, self._moment() if self._shows_outside else []))

    def _moment(self) -> Moment:
        kept = [each.args for each in self._effects if isinstance(each, Effect)]
        moment = moment_of((*self._arguments, *kept), self.captures.origin_of)
        return [*moment, *self.trace.assignments.items()]

    @property
    def has_effects(self) -> bool:
        return bool(self._effects)

    def end(self) -> None:
        """Hear that the call will change nothing more under the recording."""
        for each in self._effects:
            if isinstance(each, _Output):
                keep_differences(each.moment)

    def effects(self) -> list[Builder]:
        return [
            self._call(*each[:3], is_kept=True) if isinstance(each, Effect) else self._output(each)
            for each in self._effects
        ]

    def _output(self, output: _Output) -> Builder:
        if not output.moment:
            return output.show
        moment = self.builder(output.moment, is_kept=True)
        return lambda replay: show_at(moment(replay), output.show, replay)

    def carry_out(self, replay: Replay, plain: Callable[[Any], Any]) -> None:
        """Carry out the effects so far with the call's own objects, which `plain` makes fit to be kept."""
        for each in self._effects:
            if isinstance(each, Effect):
                each.function(*plain(each.args), **plain(each.kwargs))
                if isinstance(place := getattr(each.function, "__self__", None), Item | Slot):
                    note_store(place.holder)
            else:
                show_at(plain(each.moment), each.show, replay)

    def refill(self, branch: Any) -> Builder:
        """The effect that gives a container among the arguments what its copy holds now."""
        k, contents = self._branches[id(branch)], self._contents(branch, is_kept=True)
        return lambda replay: fill(replay.signature.branches[k], *contents(replay))

    def builder(self, value: Any, is_kept: bool = False) -> Builder:
        """`is_kept` tells that the value stays outside, where an argument must be the very object."""
        kind = type(value)
        if issubclass(kind, Node) or kind is np.ndarray:
            return self._array(value, is_kept)
        if kind is Text:
            return self._call(partial(made_now, value.function), (value.args, value.kwargs), {}, False)
        if issubclass(kind, _SHARED) or self.captures.origin_of(value) or is_library_code(value):
            self._shows_outside |= issubclass(kind, Variable) or not issubclass(kind, (*_SHARED, IOBase))
            return lambda replay: value
        if id(value) in self._branches:
            k = self._branches[id(value)]
            return lambda replay: replay.signature.branches[k]
        if id(value) not in self._built:
            self._built[id(value)] = value, None
            self._built[id(value)] = value, self._object(value, is_kept)
        return self._built[id(value)][1] or self.captures.refuse(
            "it returns or stores an object that leads to itself"
        )

    def _array(self, value: Any, is_kept: bool) -> Builder:
        is_node, is_outside = isinstance(value, Node), self.captures.origin_of(value) is not None
        if is_outside and (is_kept or is_node or value.dtype.kind not in "biufc"):
            return lambda replay: value
        if not is_node and value.dtype.kind not in "biufcO":
            kept = value.copy()
            return lambda replay: kept.copy()
        if is_kept and id(value) in self._inputs and value.space.ndim:
            place = self._inputs[id(value)]
            return lambda replay: replay.signature.leaves[place]
        if is_kept and id(value) in self._built:
            return self._built[id(value)][1]
        if is_kept and is_node and value.space.ndim:
            root = id(origin(value)[0])
            if root in self._inputs or root in self._stored_roots:
                self.captures.refuse("it stores an array that shares memory with another")
            self._stored_roots.add(root)
        if is_outside:
            self.captures.watch_contents(value)
        settled = snapshot(settle(value))
        if space_of(settled) != space_of(value):
            self._refuse(value)
        if value.__class__ is float and settled.__class__ is not float:  # a tape has it for a float64
            settled = weaken(settled)
        if not (is_node or is_kept) and value.dtype.kind in "iu":  # such as the indices of a sparse matrix
            return lambda replay: settled.copy("K")
        k = len(self.arrays)
        self.arrays.append(settled)
        if type(settled) is TracedInt:
            return lambda replay: int(replay.outputs[k])
        build: Builder = lambda replay: replay.outputs[k]
        if is_kept:
            self._built[id(value)] = value, build
        return build

    def _refuse(self, value: Any) -> NoReturn:
        self.captures.refuse(f"it returns or stores a {type(value).__name__}, which cannot be rebuilt")

    def _call(self, function: Any, args: tuple, kwargs: dict[str, Any], is_kept: bool) -> Builder:
        parts = [self.builder(arg, is_kept) for arg in args]
        named = [(key, self.builder(arg, is_kept)) for key, arg in kwargs.items()]
        if len(parts) == 1 and not named:
            return lambda replay: function(parts[0](replay))
        return lambda replay: function(
            *[part(replay) for part in parts], **{k: part(replay) for k, part in named}
        )

    def _contents(self, value: Any, is_kept: bool) -> Callable[[Replay], tuple[list[Any], dict[Any, Any]]]:
        items, attributes = contents_of(value)
        parts = [self.builder(item, is_kept) for item in items]
        named = [(key, self.builder(item, is_kept)) for key, item in attributes.items()]
        return lambda replay: ([part(replay) for part in parts], {k: part(replay) for k, part in named})

    def _object(self, value: Any, is_kept: bool) -> Builder:
        kind, base = type(value), base_of(value)
        if kind is tuple:
            parts = [self.builder(item, is_kept) for item in value]
            return lambda replay: tuple([part(replay) for part in parts])
        if (labels := adapter(kind)) and labels.is_tracked_array(value):
            numbers = labels.contents(value)
            build_numbers, blank = self.builder(numbers), labels.like(value, space_of(numbers).zeros())
            if getattr(value, "ndim", 0) < 2 or len(set(map(str, getattr(value, "dtypes", [0])))) == 1:
                return lambda replay: labels.like(blank, build_numbers(replay))
        natives = set(filter(is_native, kind.__mro__)) - {*COLLECTIONS, object, SimpleNamespace}
        is_foreign = is_library_code(kind) and base is object and package_of(kind.__module__) != "types"
        is_foreign = is_foreign and not kind.__module__.startswith(
            ("scipy.sparse._c", "autodiff.scipy.sparse")
        )
        if natives or is_foreign or hasattr(kind, "__del__"):
            self._refuse(value)
        self._shows_outside |= not is_library_code(kind)  # its __repr__ may read anything
        contents, key = self._contents(value, is_kept), object()
        make: Any = (SimpleNamespace if issubclass(kind, SimpleNamespace) else base).__new__
        maxlen = value.maxlen if base is deque else None
        is_own_table = getattr(value, "__dict__", None) is value

        def build(replay: Replay) -> Any:
            if key not in replay.made:
                items, attributes = contents(replay)
                if kind is list or kind is dict:
                    return replay.made.setdefault(
                        key, items if kind is list else dict(zip(items[::2], items[1::2]))
                    )
                new = make(kind, items) if base in (tuple, frozenset) else make(kind)
                if maxlen is not None:
                    deque.__init__(new, (), maxlen)
                if is_own_table:
                    new.__dict__ = new
                replay.made[key] = fill(new, items, attributes)
            return replay.made[key]

        return build
