"""Guards for the object arrays that `np.array` and `np.asarray` make of tracked values.

NumPy computes on such an array element by element, which is right for real numbers. But it takes the array
for real, does not look for NaN in it, and fails on it in ways that the user's ``except`` may hide. None of
that calls us. So where the code is at risk, a trace function watches it until the differentiation ends.
"""

import dis
import os
import re
import sys
from collections import ChainMap
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from numbers import Number
from threading import get_ident
from types import CodeType, FrameType, FunctionType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

import numpy as np

from autodiff.core.errors import (
    NOT_THE_USERS,
    LostDerivativeError,
    is_adapted,
    is_library_frame,
    package_of,
    user_line,
    warn,
)
from autodiff.core.node import Node, primal
from autodiff.core.progenitor import PAUSED, Progenitor, active
from autodiff.numpy import quirks, swallowed
from autodiff.numpy.explanations import is_caused_by_tracking

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PARTS = ("real", "imag")
_ORDERING_METHODS = {"argmax", "argmin", "argsort", "argpartition", "sort", "partition"}

# The progenitors that have had a value put in an object array, with the code that was judged then.
_boxers: WeakKeyDictionary[Progenitor, set[CodeType]] = WeakKeyDictionary()


def _refuse(cause: str) -> NoReturn:
    raise LostDerivativeError(
        f"{cause} ({user_line()}).\nnp.array and np.asarray make an object array of tracked values. Build it "
        f"with np.stack or autodiff.numpy.array{'' if is_adapted() else ', or differentiate ad.adapt(f)'}."
    )


def note_boxing(node: Node) -> None:
    """Hear that a tracked value is entering an object array."""
    scanned, caller = _boxers.setdefault(node.progenitor, set()), sys._getframe(3)  # past __array__
    if node.space.dtype.kind == "c":
        note_complex(node)
    if (
        caller.f_code in scanned
        and caller.f_back
        and caller.f_back.f_code in scanned
        and not is_library_frame(caller)
    ):
        return
    frames = _frames_within(caller)
    for frame in frames:
        if frame.f_code.co_name in quirks.COPIES_RAW_MEMORY and package_of(frame) == "scipy":
            _refuse_raw_copy(frame)
        if frame.f_code not in scanned and not is_library_frame(frame):
            if complex in map(type, frame.f_code.co_consts):  # as in np.array([x, 2j])
                note_complex(node)
            elif _watcher() is None and _is_at_risk(frame):
                _watch(node.progenitor, frames)
        scanned.add(frame.f_code)


def note_handover(node: Node) -> None:
    """Hear that a library is taking a tracked value for an object, and may fail or go wrong on it."""
    if isinstance(node, Node) and node.progenitor.differentiates and _watcher() is None:
        _boxers.setdefault(node.progenitor, set())
        _watch(node.progenitor, _frames_within(sys._getframe(1)))


def note_complex(node: Node) -> None:
    """Hear of a tracked complex number, which may be in an object array if there are any."""
    if node.progenitor not in _boxers or getattr(_watcher(), "sees_parts", False):
        return
    if not _watch(node.progenitor, _frames_within(sys._getframe(1)), sees_parts=True):
        warn(
            "Tracked complex values may be in an object array, whose .real and .imag are wrong. That cannot "
            "be checked under a debugger or a coverage tool. Build the array with np.stack.",
            RuntimeWarning,
        )


def check_comparison(node: Node, other: object, ufunc: np.ufunc) -> None:
    """Before a tracked scalar is ordered against another, which NumPy may be doing in an object array."""
    if node.progenitor not in _boxers or not isinstance(other, Number):
        return
    frame = sys._getframe(1)
    while frame.f_back and package_of(frame) == "autodiff":
        frame = frame.f_back
    names = frame.f_code.co_names
    if dis.opname[frame.f_code.co_code[frame.f_lasti]] == "COMPARE_OP" or ufunc.__name__ in names:
        return
    if node.space.dtype.kind == "c" and "sign" in names:
        _refuse("np.sign takes the complex numbers in an object array for real")
    # Python's own max, min and sorted use < and >, and treat a plain NaN in the same way.
    is_numpys = ufunc in (np.less_equal, np.greater_equal) or package_of(frame) == "numpy"
    if (is_numpys or not _ORDERING_METHODS.isdisjoint(names)) and (node != node or other != other):
        _refuse("NumPy would skip a NaN, since it does not look for one in an object array")


def _refuse_raw_copy(frame: FrameType) -> NoReturn:
    _refuse(f"{frame.f_code.co_name} would hand an object array to compiled code, which cannot take one")


def _frames_within(frame: FrameType | None) -> list[FrameType]:
    """The frames from this one out to where the outermost differentiation began, but for our own."""
    stack = active()
    holder, depth = getattr(stack[0], "holder", None) if stack else None, len(stack)
    frames, within = [], None
    while frame is not None and (depth or holder):
        module = frame.f_globals.get("__name__", "")
        if not module.startswith("autodiff."):
            frames.append(frame)
        elif module in ("autodiff.transforms.passes", "autodiff.transforms.quick_gradient"):
            depth, within = max(depth - 1, 0), len(frames)
        frame = None if frame is holder else frame.f_back
    # A rule may open more progenitors than there are transforms, as the adjoint of an ODE does.
    return frames if holder else frames[:within]


def _is_at_risk(frame: FrameType) -> bool:
    """Whether this code, or a function or method that it names, could hide an error or misuse an array."""
    pending, seen = [(frame.f_code, ChainMap(dict(frame.f_locals), frame.f_globals))], set()
    while pending:
        code, namespace = pending.pop()
        if code in seen:
            continue
        seen.add(code)
        if _shows_risk(code) or code.co_name in quirks.COPIES_RAW_MEMORY:
            return True
        pending += [(inner, namespace) for inner in code.co_consts if type(inner) is CodeType]
        named = [namespace.get(name) for name in (*code.co_names, *code.co_freevars, *code.co_varnames)]
        owners = {cls for each in named for cls in type(each).__mro__} | {x for x in named if type(x) is type}
        named += [vars(owner).get(name) for owner in owners for name in (*code.co_names, "__call__")]
        for function in named:
            if type(function) is FunctionType and _is_worth_reading(function):
                pending.append((function.__code__, ChainMap(function.__globals__, namespace)))
    return False


def _is_worth_reading(function: FunctionType) -> bool:
    package = function.__globals__.get("__name__", "").partition(".")[0]
    is_library = package in NOT_THE_USERS or package in sys.stdlib_module_names
    return not is_library or function.__name__ in quirks.COPIES_RAW_MEMORY


@lru_cache(maxsize=1024)
def _shows_risk(code: CodeType) -> bool:
    if not {"suppress", *quirks.COPIES_RAW_MEMORY, *quirks.MISSES_NAN}.isdisjoint(code.co_names):
        return True
    names = (
        [instruction.opname for instruction in dis.get_instructions(code)] if code.co_exceptiontable else []
    )
    return "CHECK_EXC_MATCH" in names or ("PUSH_EXC_INFO", "POP_TOP") in pairwise(names)


def _elements(value: Any) -> list[Node]:
    """The Nodes in a value, if it is an object array."""
    is_objects = type(value) is np.ndarray and value.dtype == object
    return [item for item in value.flat if isinstance(item, Node)] if is_objects else []


def _has_complex(value: Any) -> bool:
    return bool(_elements(value)) and any(np.iscomplexobj(item) for item in value.flat)


class _Watcher:
    """The trace function. It takes itself away once its progenitor has ended.

    Attributes
    ----------
    sees_parts : whether it looks at each ``.real`` and ``.imag``, since complex values are about
    unclaimed : the frame that has just read such a part, until a Node is seen to supply it
    """

    def __init__(self, progenitor: Progenitor) -> None:
        self.progenitor, self.thread, self.sees_parts = progenitor, get_ident(), False
        self.unclaimed: FrameType | None = None

    def is_over(self) -> bool:
        return self.progenitor.thread not in (get_ident(), PAUSED)

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Callable[..., Any] | None:
        self.unclaimed = None
        if self.progenitor.thread == self.thread and frame.f_code.co_filename.startswith(_OUR_FOLDER):
            return None  # nearly every call
        if self.is_over():
            sys.settrace(None)
            return None
        if package_of(frame) in ("numpy", "scipy"):
            self._check_call(frame)
        return self.attach(frame)

    def attach(self, frame: FrameType) -> Callable[..., Any] | None:
        frame.f_trace = None if is_library_frame(frame) else self._within
        frame.f_trace_lines = False
        frame.f_trace_opcodes = (
            self.sees_parts and not is_library_frame(frame) and bool(_reads_of_parts(frame.f_code))
        )
        return frame.f_trace

    def _check_call(self, frame: FrameType) -> None:
        name, code = frame.f_code.co_name, frame.f_code
        if name not in quirks.GOES_WRONG_ON_OBJECTS or not code.co_argcount:
            return
        given: Any = frame.f_locals.get(code.co_varnames[0])
        nodes = _elements(given)
        if nodes and name in quirks.COPIES_RAW_MEMORY:
            _refuse_raw_copy(frame)
        if name in quirks.TAKES_FOR_REAL and _has_complex(given):
            _refuse(f"np.{name} takes the complex numbers in an object array for real")
        if nodes and name in quirks.MISSES_NAN and not np.isfinite([primal(x) for x in given.flat]).all():
            _refuse(f"np.{name} does not look for a NaN or an infinity in an object array")

    def _within(self, frame: FrameType, event: str, argument: Any) -> Callable[..., Any] | None:
        if self.is_over():
            return None
        if self.unclaimed is frame and event != "exception":
            self.unclaimed = None
            _refuse(
                "This may take .real or .imag of complex numbers in an object array, which NumPy gets wrong"
            )
        if event == "exception":
            self.unclaimed = None
            error = argument[1].with_traceback(argument[2])
            if is_caused_by_tracking(error) or re.search(quirks.READ_ONLY_MESSAGES, str(error)):
                swallowed.keep(error, self.progenitor)
        elif event == "opcode" and frame.f_lasti in (reads := _reads_of_parts(frame.f_code)):
            if (name := reads[frame.f_lasti]) is None:
                self.unclaimed = frame
            elif _has_complex(frame.f_locals.get(name, frame.f_globals.get(name))):
                _refuse("NumPy takes the complex numbers in an object array for real, in .real and .imag")
        return self._within


@lru_cache(maxsize=1024)
def _reads_of_parts(code: CodeType) -> dict[int, str | None]:
    """The offset of each ``.real`` and ``.imag``, with the variable that it is read from, if it is one."""
    reads: dict[int, str | None] = {}
    if quirks.TAKES_PARTS_OF_OBJECTS:
        return reads
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for before, step in pairwise(steps):
        if step.opname == "LOAD_ATTR" and step.argval in _PARTS:
            is_variable = before.opname.startswith(("LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME"))
            name = before.argval[-1] if type(before.argval) is tuple else before.argval
            reads[step.offset] = name if is_variable and not step.is_jump_target else None
    return reads


def _watcher() -> _Watcher | None:
    watcher = sys.gettrace()
    return watcher if type(watcher) is _Watcher and not watcher.is_over() else None


def _watch(progenitor: Progenitor, frames: list[FrameType], sees_parts: bool = False) -> bool:
    """Start to watch, unless a debugger or a coverage tool has the one trace function of this thread."""
    if sys.gettrace() is not None and type(sys.gettrace()) is not _Watcher:
        return False
    watcher = _watcher() or _Watcher(progenitor)
    watcher.sees_parts |= sees_parts
    sys._getframe().f_trace_opcodes = sees_parts  # Python 3.12 gives no such events unless a frame has asked
    sys.settrace(watcher)
    for frame in frames:
        watcher.attach(frame)
    return True
