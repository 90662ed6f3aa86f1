"""The causes behind the errors that NumPy and SciPy raise on tracked values, and the ways out."""

import re
from itertools import dropwhile, takewhile
from traceback import walk_tb
from types import FrameType

import numpy as np

from autodiff.core.errors import LIBRARIES, LostDerivativeError, explainers, package_of, place_of
from autodiff.core.node import Node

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
_RANDOM = (
    "Random generators take plain parameters. Draw plain noise and transform it, as in "
    "`mean + scale * rng.standard_normal(n)`, or pass ad.stop_gradient(x)."
)
_SOLVERS = {
    "scipy.optimize": "Use ad.root(residual, guess, *params), which takes any solver=, or ad.fixed_point. "
    "For a minimum, take the ad.root of the gradient.",
    "scipy.integrate": "Use solve_ivp or odeint from autodiff.scipy.integrate, as ad.adapt(f) does. They can "
    "do an integral too, as can a fixed rule such as scipy.integrate.fixed_quad or np.trapezoid.",
}
_SOLVER_SYMPTOMS = (
    r"not a proper array of floats|not supported for the input types|^A scalar does not support"
)
_SYMPTOMS = {
    "Convert the Decimal with float().": r"^unsupported operand.*'decimal.Decimal'",
    _OBJECT_ARRAY: r"dtype\('O'\)|dtype[ =]object|object arrays|data type.*object|has no callable \w+ method"
    r"|not supported for the input types|^'(float|int)' object has no attribute '(arctan2|hypot|fmod)'",
    _READ_ONLY: r"(destination|array) is read-only",
    _INTEGER: r"^'float\d+' object cannot be interpreted as an integer|^only integers, slices"
    r"|indices must be (of )?integer|or a single integer, got 'Node\(",
}


def explain(error: BaseException) -> None:
    """Give the cause and the way out to an error that is leaving a differentiation.

    NumPy fails on tracked values in places where it never calls us, so this is the first that we hear
    of it. A note leaves the error's type and message as they are, for whoever catches it.
    """
    _explain_solver(error)
    if not isinstance(error, (TypeError, ValueError, IndexError, AttributeError, RuntimeError)):
        return
    message, cause = str(error), error.__cause__
    if isinstance(cause, LostDerivativeError) and "an array element" in message:
        # NumPy hides our error behind "setting an array element with a sequence".
        explain(cause.with_traceback(error.__traceback__))
        raise cause from None
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    notes = [note for note, symptom in _SYMPTOMS.items() if re.search(symptom, message)]
    if any(map(_works_on_object_array, frames)):
        notes.append(_OBJECT_ARRAY)
    if isinstance(error, LostDerivativeError) and any(_module(f).startswith("numpy.random") for f in frames):
        notes.append(_RANDOM)
    for frame in frames:
        if package_of(frame) == "scipy" and (_works_on_object_array(frame) or _holds_node(frame)):
            notes.append(_SPARSE if frame.f_globals["__name__"].startswith("scipy.sparse") else _SCIPY)
            break
    for note in notes:
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)


def _explain_solver(error: BaseException) -> None:
    """Replace the error of a SciPy solver that could not take a tracked value by one that says so."""
    cause, lines = error, dict(walk_tb(error.__traceback__))
    while isinstance(cause, SystemError) and cause.__cause__:  # its C code called back after our error
        cause = cause.__cause__
    is_ours = any(isinstance(link, LostDerivativeError) for link in (cause, cause.__cause__))
    if not (is_ours or re.search(_SOLVER_SYMPTOMS, str(cause))):
        return
    frames = list(lines)
    while cause is not error and frames and package_of(frames[-1]) != "scipy":
        frames.pop()  # the callback that found our error still set
    users = [frame for frame in frames if package_of(frame) not in (*LIBRARIES, "scipy")]
    called = list(dropwhile(lambda frame: frame is not users[-1], frames))[1:] if users else []
    for frame in takewhile(
        lambda frame: _module(frame).startswith(("scipy", "autodiff.staging.adapt")), called
    ):
        if (package := ".".join(_module(frame).split(".")[:2])) in _SOLVERS:
            raise LostDerivativeError(
                f"{package}.{frame.f_code.co_name} needs plain values, and converting would lose the "
                f"derivative ({place_of(users[-1], lines[users[-1]])}).\n{_SOLVERS[package]}"
            ).with_traceback(error.__traceback__) from None


def _holds_node(frame: FrameType) -> bool:
    return any(isinstance(value, Node) for value in frame.f_locals.values())


def _works_on_object_array(frame: FrameType) -> bool:
    if package_of(frame) not in ("numpy", "scipy"):
        return False
    arrays = [x for x in frame.f_locals.values() if type(x) is np.ndarray and x.dtype == object]
    return any(isinstance(item, Node) for array in arrays for item in array.flat)


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


explainers.append(explain)
