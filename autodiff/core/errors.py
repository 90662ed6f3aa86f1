"""The library's own errors and warnings, where they arose, and the causes behind NumPy's."""

import os
import re
import sys
import warnings
from traceback import walk_tb
from types import FrameType

import numpy as np

from autodiff.core.node import Node

_LIBRARIES = ("autodiff", "numpy", "contextlib")

_OBJECT_ARRAY = (
    "Given tracked values, np.array and np.asarray make an object array, which much of NumPy and SciPy "
    "cannot take. Many of their functions call np.asarray themselves, on a list for one.\n"
    "Build the array with np.stack or autodiff.numpy.array, or differentiate ad.adapt(f), which does so for "
    "you. If a library made it, write that step with NumPy's functions, or "
    "give it a rule with ad.primitive."
)
_READ_ONLY = (
    "np.asarray of a tracked value is read-only, since a write would not reach the value. So are "
    "broadcasts and diagonals.\n"
    "Write to the tracked value itself or to its .copy(), or use autodiff.numpy.asarray or ad.adapt(f)."
)
_INTEGER = (
    "Integers in a differentiated argument are read as float64, so they cannot be indices or sizes.\n"
    "Pass them in an argument that is not differentiated, or convert with int(n) or i.astype(int)."
)
_SCIPY = (
    "Of SciPy itself, only the ufuncs of scipy.special take tracked values.\n"
    "Use the function of the same name in autodiff.scipy, or differentiate ad.adapt(f). If this fails too, "
    "it has no derivative yet: write it with NumPy's functions, or give it a rule with ad.primitive."
)
_SPARSE = (
    "SciPy's own sparse matrices do not defer to tracked values, in `matrix @ x` or elsewhere.\n"
    "Use those of autodiff.scipy.sparse, or autodiff.scipy.sparse.convert(matrix), or ad.adapt(f)."
)
_SYMPTOMS = {
    _OBJECT_ARRAY: r"dtype\('O'\)|dtype[ =]object|object arrays|data type.*object|has no callable \w+ method"
    r"|not supported for the input types|^'(float|int)' object has no attribute '(arctan2|hypot|fmod)'",
    _READ_ONLY: r"(destination|array) is read-only",
    _INTEGER: r"^'float\d+' object cannot be interpreted as an integer|^only integers, slices"
    r"|indices must be (of )?integer|or a single integer, got 'Node\(",
}


class LostDerivativeError(TypeError):
    """A tracked value was about to become plain data, which cannot carry its derivative."""


class ConventionError(ArithmeticError):
    """Under ``conventions(strict=True)``, a convention was about to decide a derivative."""


class IndependentOutputWarning(UserWarning):
    """The output of a differentiated function does not depend on its input at all."""


def _package(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame that is not ours or NumPy's, and how far above the caller it is."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back and _package(frame) in _LIBRARIES:
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def user_line() -> str:
    """The place in the user's program that is running, as in ``model.py, line 12``."""
    frame, _ = user_frame()
    return f"{os.path.basename(frame.f_code.co_filename)}, line {frame.f_lineno}"


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the user's line."""
    warnings.warn(message, category, stacklevel=user_frame()[1] + 1)


def explain(error: BaseException) -> None:
    """Give the cause and the way out to an error that is leaving a differentiation.

    NumPy fails on tracked values in places where it never calls us, so this is the first that we hear
    of it. A note leaves the error's type and message as they are, for whoever catches it.
    """
    if not isinstance(error, (TypeError, ValueError, IndexError, AttributeError, RuntimeError)):
        return
    message, cause = str(error), error.__cause__
    if isinstance(cause, LostDerivativeError) and "an array element" in message:
        # NumPy hides our error behind "setting an array element with a sequence".
        explain(cause.with_traceback(error.__traceback__))
        raise cause from None
    notes = [note for note, symptom in _SYMPTOMS.items() if re.search(symptom, message)]
    if any(_works_on_object_array(frame) for frame, _ in walk_tb(error.__traceback__)):
        notes.append(_OBJECT_ARRAY)
    for frame, _ in walk_tb(error.__traceback__):
        if _package(frame) == "scipy" and (_works_on_object_array(frame) or _holds_node(frame)):
            notes.append(_SPARSE if frame.f_globals["__name__"].startswith("scipy.sparse") else _SCIPY)
            break
    for note in notes:
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)


def _holds_node(frame: FrameType) -> bool:
    return any(isinstance(value, Node) for value in frame.f_locals.values())


def _works_on_object_array(frame: FrameType) -> bool:
    if _package(frame) not in ("numpy", "scipy"):
        return False
    arrays = [x for x in frame.f_locals.values() if isinstance(x, np.ndarray) and x.dtype == object]
    return any(isinstance(item, Node) for array in arrays for item in array.flat)
