"""Telling the exceptions that the plain call would raise too from those that a traced value may have caused.

One of the first kind passes through a recording as it would through the plain call. For any other, the step
is taken again on plain values, or failing that, the whole call is.
"""

import dis
from collections.abc import Callable
from traceback import walk_tb
from types import CodeType, TracebackType
from typing import Any

import numpy as np

from autodiff.core.errors import Refusal, is_library_frame, place_of, user_line
from autodiff.core.node import Node
from autodiff.core.variable import Variable
from autodiff.reflection.libraries import ATOMS

# Where our stand-ins raise what Python would, with no primitive involved.
_LIKE_PYTHON = ("staging.", "compiler.tracing", "numpy.floats", "numpy.absent")
_EXPECTED = (LookupError, ArithmeticError, AttributeError, NameError, StopIteration)


def _innermost(error: BaseException) -> TracebackType:
    last: Any = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    return last


def is_like_pythons(error: BaseException, operands: tuple) -> bool:
    """Whether a step has failed as Python's own would, as for a missing key. A buffer lacks attributes."""
    module = _innermost(error).tb_frame.f_globals.get("__name__", "")
    if isinstance(error, AttributeError) and isinstance(operands[0], Node) and operands[0].space.ndim:
        return False
    return isinstance(error, _EXPECTED) and module.startswith(tuple(f"autodiff.{x}" for x in _LIKE_PYTHON))


def are_plain(operands: tuple, is_outside: Callable[[Any], bool]) -> bool:
    """Whether nothing that a step was given can hold a traced value."""
    return all(
        type(x) in ATOMS
        or type(x) is np.ndarray
        or _is_routine(x)
        or (is_outside(x) and not isinstance(x, Variable))
        for x in leaves_of(operands)
    )


def is_deliberate(error: BaseException, is_rewritten: Callable[[CodeType], bool]) -> bool:
    """Whether the user's code raised it, or one of our transforms did, as for an output that is no scalar."""
    last = _innermost(error)
    frame = last.tb_frame
    is_raised = dis.opname[frame.f_code.co_code[last.tb_lasti]] in ("RAISE_VARARGS", "RERAISE")
    if is_library_frame(frame):
        is_complaint = frame.f_globals.get("__package__") == "autodiff.transforms"
        return is_raised and is_complaint and not isinstance(error, Refusal)
    return is_raised or (isinstance(error, Exception) and is_rewritten(frame.f_code))


def leaves_of(values: Any) -> list[Any]:
    """The operands of a step, through their nests and the owners of methods."""
    found, pending, seen = [], [values], set()
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen.add(id(value))
            if type(value) in (list, tuple, dict):
                pending += value.values() if type(value) is dict else value
            else:
                found.append(value)
                pending += [value.__self__] if _is_routine(value) and hasattr(value, "__self__") else []
    return found


def _is_routine(value: Any) -> bool:
    return callable(value) and type(value).__module__ in ("builtins", "numpy")


def line_of(error: BaseException) -> str:
    """The innermost line of the user's that an exception came through, or that is running."""
    steps = list(walk_tb(error.__traceback__))
    found = next((step for step in steps[::-1] if not is_library_frame(step[0])), None)
    return place_of(*found) if found else user_line()


def reason_for(error: BaseException) -> str:
    return f"recording it raised {error!r:.200} ({line_of(error)})"
