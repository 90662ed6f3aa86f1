"""Guards for the object arrays that `np.array` and `np.asarray` make of tracked values.

NumPy computes on such an array element by element, which is right for real numbers. But it takes the array
for real, does not look for NaN in it, and fails on it in ways that the user's ``except`` may hide. None of
that calls us. So where the code is at risk, a trace function watches it until the differentiation ends.
"""

import dis
import os
import re
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from numbers import Number
from threading import get_ident
from types import CodeType, FrameType, FunctionType
from typing import Any, NoReturn
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from autodiff.core.errors import (
    NOT_THE_USERS,
    LostDerivativeError,
    explainers,
    is_adapted,
    is_library_frame,
    package_of,
    user_line,
)
from autodiff.core.node import Node, primal
from autodiff.core.progenitor import PAUSED, Progenitor, active
from autodiff.numpy import quirks, swallowed
from autodiff.numpy.explanations import is_caused_by_tracking

_OUR_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PARTS = ("real", "imag")
_ORDERING_METHODS = {"argmax", "argmin", "argsort", "argpartition", "sort", "partition"}
_RISKY_NAMES = {"suppress", "issubdtype", *quirks.COPIES_RAW_MEMORY, *quirks.MISSES_NAN}
_NEVER_FROM_TRACKING = """ArithmeticError FloatingPointError ImportError KeyboardInterrupt KeyError
    LinAlgError ModuleNotFoundError OSError OverflowError StopIteration ZeroDivisionError""".split()

# The progenitors that have had a value put in an object array, with the code that was judged then.
_boxers: WeakKeyDictionary[Progenitor, set[object]] = WeakKeyDictionary()
_tabulators: WeakSet[Progenitor] = WeakSet()


def _refuse(cause: str) -> NoReturn:
    error = LostDerivativeError(
        f"{cause} ({user_line()}).\nnp.array and np.asarray make an object array of tracked values. Build it "
        f"with np.stack or autodiff.numpy.array{'' if is_adapted() else ', or differentiate ad.adapt(f)'}."
    )
    error.debugger = getattr(sys.gettrace(), "previous", None)  # type: ignore[attr-defined]
    raise error


def _restore_debugger(error: BaseException) -> None:
    """Python drops a trace function that raises, and with ours went any that it stood in for."""
    if sys.gettrace() is None and (debugger := getattr(error, "debugger", None)):
        sys.settrace(debugger)


explainers.append(_restore_debugger)


def note_boxing(node: Node, caller: FrameType) -> None:
    """Hear that `caller` is putting a tracked value in an object array."""
    if (scanned := _boxers.get(node.progenitor)) is None:
        scanned = _boxers[node.progenitor] = set()
    if node.space.dtype.kind == "c":
        note_complex(node)
    if (route := (caller.f_code, caller.f_back and caller.f_back.f_code)) in scanned:
        return
    if not is_library_frame(caller):
        scanned.add(route)
    frames = _frames_within(caller)
    for frame in frames:
        if frame.f_code.co_name in quirks.COPIES_RAW_MEMORY and package_of(frame) == "scipy":
            _refuse_raw_copy(frame)
        if frame.f_code not in scanned and not is_library_frame(frame):
            scanned.add(frame.f_code)
            if complex in map(type, frame.f_code.co_consts):  # as in np.array([x, 2j])
                note_complex(node)
            elif _watcher() is None and _is_at_risk(frame):
                _watch(node.progenitor, frames)


def note_handover(node: Node) -> None:
    """Hear that a library is taking a tracked value for an object, and may fail or go wrong on it."""
    if isinstance(node, Node) and node.progenitor.differentiates and _watcher() is None:
        _boxers.setdefault(node.progenitor, set())
        _watch(node.progenitor, _frames_within(sys._getframe(1)))


def note_column(node: Node) -> None:
    """Hear that pandas is taking a tracked array. Its compiled code fails on one with errors of its own."""
    if node.progenitor.differentiates and node.progenitor not in _tabulators:
        _tabulators.add(node.progenitor)
        frames = _frames_within(sys._getframe(1))
        if _watcher() is None and any(_is_at_risk(frame) for frame in frames if not is_library_frame(frame)):
            _watch(node.progenitor, frames)


def note_complex(node: Node) -> None:
    """Hear of a tracked complex number, which may be in an object array if there are any."""
    if node.progenitor in _boxers and not getattr(_watcher(), "sees_parts", False):
        _watch(node.progenitor, _frames_within(sys._getframe(1)), sees_parts=True)


def check_truth(node: Node, caller: FrameType) -> None:
    """Before a tracked number is taken for a truth, which NumPy may be doing in an object array."""
    code = caller.f_code
    if node.progenitor in _boxers and not {"logical_and", "logical_or"}.isdisjoint(code.co_names):
        if "CALL" in dis.opname[code.co_code[caller.f_lasti]] and "bool" not in code.co_names:
            _refuse("np.logical_and and np.logical_or of an object array give an operand, not a truth")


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
    pending, seen = [(frame.f_code, frame.f_globals)], {frame.f_code}
    variables = frame.f_locals
    while pending:
        code, scope = pending.pop()
        if (names := _names_unless_at_risk(code)) is None:
            return True
        named = [table[name] for table in (variables, scope) for name in names.intersection(table.keys())]
        classes = {each if type(each) is type else type(each) for each in named}
        owners = [vars(base) for cls in classes if _is_users(cls.__module__) for base in cls.__mro__]
        named += [table[name] for table in owners for name in names.intersection(table.keys())]
        for each in named:
            if type(each) is FunctionType and each.__code__ not in seen:
                if each.__name__ in quirks.COPIES_RAW_MEMORY:
                    return True
                if _is_users(each.__globals__.get("__name__")):
                    seen.add(each.__code__)
                    pending.append((each.__code__, each.__globals__))
    return False


def _is_users(module: str | None) -> bool:
    package = str(module).partition(".")[0]
    return package not in NOT_THE_USERS and package not in sys.stdlib_module_names


@lru_cache(maxsize=1024)
def _names_unless_at_risk(code: CodeType) -> frozenset[str] | None:
    """The names in some code and in the code within it, or None if it shows a risk itself."""
    inner = [_names_unless_at_risk(each) for each in code.co_consts if type(each) is CodeType]
    steps = pairwise(dis.get_instructions(code)) if code.co_exceptiontable else ()
    may_hide = any(
        (second.opname == "CHECK_EXC_MATCH" and first.argval not in _NEVER_FROM_TRACKING)
        or (first.opname, second.opname) == ("PUSH_EXC_INFO", "POP_TOP")
        for first, second in steps
    )
    if may_hide or None in inner or not _RISKY_NAMES.isdisjoint(code.co_names):
        return None
    return frozenset(["__call__", *code.co_names, *code.co_freevars, *code.co_varnames]).union(*inner)  # type: ignore[arg-type]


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
    previous : the trace function of a debugger or a coverage tool, which is shown all that it would have seen
    sees_parts : whether it looks at each ``.real`` and ``.imag``, since complex values are about
    unclaimed : the frame that has just read such a part, until a Node is seen to supply it
    """

    def __init__(self, progenitor: Progenitor) -> None:
        self.progenitor, self.thread, self.sees_parts = progenitor, get_ident(), False
        self.previous: Any = sys.gettrace()
        self.previous = self.previous.previous if type(self.previous) is _Watcher else self.previous
        self.unclaimed: FrameType | None = None

    def is_over(self) -> bool:
        return self.progenitor.thread not in (self.thread, PAUSED)

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Callable[..., Any] | None:
        self.unclaimed = None
        if self.previous:
            frame.f_trace = self.previous(frame, event, argument)
            if sys.gettrace() is not self:  # a coverage tool puts itself back whenever it is called
                sys.settrace(self)
        if self.progenitor.thread == self.thread and frame.f_code.co_filename.startswith(_OUR_FOLDER):
            return None  # nearly every call
        if self.is_over():
            sys.settrace(self.previous)
            return None
        if package_of(frame) in ("numpy", "scipy"):
            self._check_call(frame)
        self.attach(frame)
        return None

    def attach(self, frame: FrameType) -> None:
        if not is_library_frame(frame):
            theirs = frame.f_trace.args[0] if type(frame.f_trace) is partial else frame.f_trace
            frame.f_trace, frame.f_trace_lines = partial(self._within, theirs), theirs is not None
            frame.f_trace_opcodes = self.sees_parts and bool(_reads_of_parts(frame.f_code))

    def _check_call(self, frame: FrameType) -> None:
        name, code = frame.f_code.co_name, frame.f_code
        if name == "issubdtype" and frame.f_back and not is_library_frame(frame.f_back):
            dtype, wanted = list(frame.f_locals.values())[:2]
            if dtype is np.dtype(object) and np.issubdtype(float, wanted):
                _refuse("The dtype of this array of tracked floats is object")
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

    def _within(self, theirs: Any, frame: FrameType, event: str, argument: Any) -> None:
        if theirs and event != "opcode":
            theirs(frame, event, argument)
        if self.is_over():
            return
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


def _watch(progenitor: Progenitor, frames: list[FrameType], sees_parts: bool = False) -> None:
    watcher = _watcher() or _Watcher(progenitor)
    watcher.sees_parts |= sees_parts
    sys._getframe().f_trace_opcodes = sees_parts  # Python 3.12 gives no such events unless a frame has asked
    sys.settrace(watcher)
    for frame in frames:
        watcher.attach(frame)
