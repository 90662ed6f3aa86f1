"""Where an operation runs: on which line of the user's, and within whose derivative rule.

This is read off Python's stack, so the passes themselves carry no bookkeeping for it.
"""

import sys
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from autodiff.core.backward import Backward
from autodiff.core.errors import is_library_frame
from autodiff.core.forward import Forward
from autodiff.core.node import Node, contents
from autodiff.core.primitive import Primitive
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Space, space_of
from autodiff.core.tape import Tape
from autodiff.fastpath.scalar_tape import ScalarTape
from autodiff.methods.taylor.mode import Taylor
from autodiff.primitives.kinds import Elementwise
from autodiff.transforms.special_points.forward import ReplayableForward
from autodiff.transforms.tape_forward import push_along

_COMPOSITES = ("autodiff.scipy", "autodiff.numpy.functions", "autodiff.numpy.reductions")
_RECORD, _STEP, _ADD = Tape.process.__code__, Backward.step.__code__, Backward.add.__code__
_FORWARDS, _TAYLOR = (Forward.process.__code__, ReplayableForward.process.__code__), Taylor.process.__code__
_PUSH = getattr(push_along, "__wrapped__", push_along).__code__

LOCALS_READ = {
    _RECORD: ("self", "primitive", "args"),
    _STEP: ("self", "slot", "entry"),
    _ADD: ("self", "slot", "total"),
    **dict.fromkeys(_FORWARDS, ("primitive", "values", "out")),
    _TAYLOR: ("primitive", "values", "out"),
    _PUSH: ("tape", "slot", "entry"),
}
"""The passes, and the only variables of theirs that can be read here. A test fails if one is renamed."""

_READABLE = {id(code): names for code, names in LOCALS_READ.items()}  # hashing a code object is slow


class Line(NamedTuple):
    """A line of the user's, and the composite function that it called, if any."""

    file: str
    number: int
    function: str
    composite: str


@dataclass(frozen=True, slots=True)
class Site:
    """An operation of the user's, or a derivative of it.

    Attributes
    ----------
    primitive : None for an input of a tape
    operands : plain values, with any batch axes in front, and a Space for what was not kept
    line : None if the operation was recorded before anything watched
    modes : of the derivatives that are being taken of it, first order first
    is_sum : whether the contributions to its cotangent are being added up
    """

    primitive: Primitive | None
    operands: tuple
    line: Line | None
    modes: tuple[str, ...] = ()
    is_sum: bool = False


_recorded: WeakKeyDictionary[Tape, dict[int, Site]] = WeakKeyDictionary()


def name_of(site: Site) -> str:
    return site.primitive.name.removeprefix("special_") if site.primitive else "an input"


def _operands(primitive: Primitive, args: Any) -> tuple:
    if not isinstance(primitive, Elementwise):
        return tuple([x if isinstance(x, Space) else contents(x) for x in args])
    rank, operands = max(space_of(x).ndim for x in args), []
    for x in args:
        value = contents(x) if isinstance(x, Node) else snapshot(x)
        own = space_of(x).shape
        if isinstance(value, np.ndarray) and value.ndim > len(own) < rank:  # so that batches broadcast
            value = value.reshape(value.shape[: value.ndim - len(own)] + (1,) * (rank - len(own)) + own)
        operands.append(value)
    return tuple(operands)


def _passes() -> list[FrameType]:
    """The frames of the passes that are running, outermost first."""
    frames, frame = [], sys._getframe(1).f_back
    while frame is not None:
        if id(frame.f_code) in _READABLE:
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def _variables(frame: FrameType) -> dict[str, Any]:
    """Those of a pass's variables in `LOCALS_READ` that it has set so far."""
    found = frame.f_locals
    return {name: found[name] for name in _READABLE[id(frame.f_code)] if name in found}


def _site_of_slot(tape: Tape, slot: int, entry: Any) -> Site:
    known = _recorded.get(tape, {})
    if slot in known:
        return known[slot]
    if entry is None:
        return Site(None, (), None)
    return Site(entry.primitive, _operands(entry.primitive, entry.args), None)


def _within(site: Site | None, frame: FrameType) -> Site | None:
    """What is being computed inside a pass's frame, given what is being computed around it."""
    code, names = frame.f_code, _variables(frame)
    if site and site.modes[-1:] == ("Taylor",):  # it runs other passes, which add no order of their own
        return site
    if code in _FORWARDS or code is _TAYLOR:
        if "out" not in names:  # the value comes first, and then the rule
            return site
        primitive = names["primitive"]
        site = site or Site(primitive, _operands(primitive, names["values"]), line_of(frame))
        return replace(site, modes=(*site.modes, "forward" if code in _FORWARDS else "Taylor"))
    if "slot" not in names:
        return site
    tape = names["tape"] if code is _PUSH else names["self"].tape
    if code is _ADD:
        is_in_step = frame.f_back is not None and frame.f_back.f_code is _STEP
        return replace(site, is_sum=True) if site and is_in_step and "total" in names else site
    site = site or _site_of_slot(tape, names["slot"], names.get("entry"))
    if not isinstance(tape, ScalarTape):  # it transposes a rule, which adds no order
        return site
    return replace(site, modes=(*site.modes, "forward" if code is _PUSH else "reverse"), is_sum=False)


def _is_public(name: str) -> bool:
    return name.isidentifier() and not name.startswith("_")


def line_of(frame: FrameType) -> Line:
    """The user's line from which a frame of ours was reached."""
    composite = ""
    while frame.f_back and is_library_frame(frame):
        module = frame.f_globals.get("__name__", "")
        if module.startswith(_COMPOSITES) and _is_public(frame.f_code.co_qualname):
            composite = frame.f_code.co_name
        frame = frame.f_back
    return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, composite)


def locate() -> Site | None:
    """Whose rule is running, if any. Each tape that is about to record this operation remembers its site."""
    site = None
    for frame in _passes():
        if frame.f_code is not _RECORD:
            site = _within(site, frame)
            continue
        names = _variables(frame)
        tape, primitive = names["self"], names["primitive"]
        own = site or Site(primitive, _operands(primitive, names["args"]), line_of(frame))
        _recorded.setdefault(tape, {})[len(tape.entries)] = own
    return site
