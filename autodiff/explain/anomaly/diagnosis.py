"""The message of an anomaly: which operation, on what, where, and what to do."""

import linecache
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.spaces import Array, Space, space_of
from autodiff.explain.anomaly.origins import CONSTANT, Fault, Origin, faults, rank, trace_back
from autodiff.explain.anomaly.remedies import GIVEN, for_derivative, for_value
from autodiff.explain.anomaly.sites import Line, Site, name_of
from autodiff.explain.text import printable_lines
from autodiff.primitives.kinds import Elementwise, chain

UNSEEN = "code that could not be followed"
_ORDINALS = {1: "", 2: "second ", 3: "third "}
_MOST_OPERANDS = 4


def _place(line: Line | None) -> str:
    if line is None:
        return "  It was recorded before the block began, so its line is not known."
    source = linecache.getline(line.file, line.number).strip()[:200]
    return f'  File "{line.file}", line {line.number}, in {line.function}' + f"\n    {source}" * bool(source)


def _number(x: Any) -> str:
    return str(np.asarray(x)[()])


def _summary(x: Array) -> str:
    if isinstance(x, Space):
        return repr(x)
    x = np.asarray(x)
    if x.size <= 9:
        return " ".join(np.array2string(x, separator=", ", precision=6).split())
    sizes = np.abs(x) if x.dtype.kind == "c" else x
    return f"{space_of(x)} from {_number(sizes.min())} to {_number(sizes.max())}"


def _at(place: tuple[int, ...]) -> str:
    return f" at index [{', '.join(map(str, place))}]" if place else ""


def _call(site: Site, origin: Origin) -> tuple[str, list[Any]]:
    """An operation on its offending inputs, as text, and those inputs if they are single numbers."""
    assert site.primitive is not None
    name, operands, shape = name_of(site), site.operands, origin.step.out.shape
    if isinstance(site.primitive, Elementwise) or site.primitive.opaque:
        shapes = {space_of(x).shape for x in operands}
        is_aligned = not site.primitive.opaque or len(shapes - {()}) <= 1
        own = np.broadcast_shapes(*shapes) if is_aligned else None
        # A rule's arrays are like those of its operation, behind the axes of any batch of vectors.
        if own is not None and own == shape[max(len(shape) - len(own), 0) :] and operands:
            place = origin.place[len(shape) - len(own) :]
            inputs = [None if isinstance(x, Space) else np.broadcast_to(x, own)[place] for x in operands]
            text = ", ".join("?" if x is None else _number(x) for x in inputs)
            return f"{name}({text}){_at(place)}", [] if any(x is None for x in inputs) else inputs
    texts = [*map(_summary, operands[:_MOST_OPERANDS]), *["..."] * (len(operands) > _MOST_OPERANDS)]
    return f"{name}({', '.join(texts)})" + ("" if site.modes else _at(origin.place)), []


def _site(step: Fault) -> Site:
    return step.rule or Site(step.primitive, tuple(step.operands), step.line)


def _subject(site: Site) -> str:
    name = name_of(site)
    if site.line and site.line.composite not in ("", name):
        name = f"{name} within {site.line.composite}"
    if not site.modes:
        return name
    order = len(site.modes)
    which = f"{_ORDINALS[order]}derivative" if order in _ORDINALS else f"derivative of order {order}"
    return f"the {which} of {name} ({' over '.join(site.modes[::-1])} mode)"


def _made(origin: Origin, what: str) -> list[str]:
    step, site = origin.step, _site(origin.step)
    value, subject = step.out[origin.place], _subject(site)
    if site.modes:
        subject = f"Adding up {subject}" if site.is_sum else subject[0].upper() + subject[1:]
    call, inputs = _call(site, origin) if site.primitive else ("", [])
    lines = [f"{subject} gave {_number(value)}, which reached {what}.", _place(site.line)]
    if not site.modes:
        return [*lines, f"Inputs: {call}", for_value(site, inputs, value)]
    lines.append(f"Inputs: {call}")
    if step.primitive and (step.primitive is chain or site.is_sum):
        inner = _call(Site(step.primitive, tuple(step.operands), step.line), origin)[0]
        lines.append(f"Within the rule: {inner.replace('chain(', 'multiply(', 1)}")
    return [*lines, for_derivative(site, inputs, step.primitive)]


def _given(origin: Origin, what: str) -> list[str]:
    step = origin.step
    value = f"{_number(step.out[origin.place])}{_at(origin.place)}"
    if step.role == UNSEEN:
        return [
            f"There is {value} in {what}, from {UNSEEN}.",
            _place(step.line),
            "It is a constant, or it was computed on plain arrays or before the block began. Make tapes, "
            "pullbacks and lazy matrices inside the block, and compute with NumPy's functions.",
        ]
    line = (step.role == CONSTANT and step.rule and step.rule.line) or step.line
    lines = [f"{step.role[0].upper()}{step.role[1:]} holds {value}, which reached {what}.", _place(line)]
    if origin.user is not None:
        site = _site(origin.user)
        lines += [f"It went into {_subject(site)}."] + [_place(site.line)] * (site.line != line)
    return [*lines, GIVEN]


@np.errstate(all="ignore")
def diagnose(results: Sequence[Fault], what: str) -> str:
    """The message for these results, which are not finite, and which the user knows as `what`."""
    origin, turn = min((trace_back(step, faults(step.out)) for step in results), key=lambda x: rank(x[0]))
    step = origin.step
    lines = _given(origin, what) if step.is_given else _made(origin, what)
    if turn is not None and not np.isnan(step.out[origin.place]):
        site = _site(turn.step)
        call = _call(Site(turn.step.primitive, tuple(turn.step.operands), site.line), turn)[0]
        lines[-1:-1] = [f"It became nan in {_subject(site) if site.modes else call}.", _place(site.line)]
    return printable_lines("\n".join(lines))
