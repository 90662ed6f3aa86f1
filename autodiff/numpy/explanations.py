"""The causes behind the errors that libraries raise on tracked values, and the ways out.

A library fails on tracked values in places where it never calls us, so the first that we hear of it is an
error leaving a differentiation.
"""

import re
from collections.abc import Iterator
from traceback import walk_tb
from types import FrameType

import numpy as np

from autodiff.core.errors import (
    LostDerivativeError,
    ThreadError,
    explainers,
    is_adapted,
    is_library_frame,
    package_of,
    place_of,
)
from autodiff.core.node import Node
from autodiff.numpy import quirks, swallowed
from autodiff.numpy.failed_calls import FailedCall, failed_call
from autodiff.primitives.batch import BatchingError

_OWN_RULE = (
    "Write that step with NumPy's functions, give it a rule with ad.primitive, or pass it "
    "ad.stop_gradient(x) if no derivative should flow here."
)
_OBJECT_ARRAY = (
    "Given tracked values, np.array and np.asarray make an object array, which much of NumPy and SciPy "
    "cannot take. Many of their functions call np.asarray themselves, for example on a list.\n"
    "Build the array with np.stack or autodiff.numpy.array."
)
_MASKED_ARRAY = (
    "A masked array can hold tracked values only as objects, which most of numpy.ma cannot take.\n"
    "Compute with m.filled(np.nan) and np.nanmean or its kin, or with m.data and np.where(m.mask, 0, ...)."
)
_READ_ONLY = (
    "np.asarray of a tracked value is read-only, since a write would not reach the value. So are "
    "broadcasts and diagonals.\nWrite to the tracked value itself or to its .copy()."
)
_INTEGER = (
    "Integers in a differentiated argument are read as float64, so they cannot be indices or sizes.\n"
    "Pass them in an argument that is not differentiated, or convert with int(n) or i.astype(int)."
)
_RANDOM = (
    "Random generators take plain parameters. Draw plain noise and transform it, as in "
    "`mean + scale * rng.standard_normal(n)`, or pass ad.stop_gradient(x)."
)
_CAUSES = {
    "Convert the Decimal with float().": quirks.DECIMAL_MESSAGES,
    _OBJECT_ARRAY: quirks.OBJECT_ARRAY_MESSAGES,
    _READ_ONLY: quirks.READ_ONLY_MESSAGES,
    _INTEGER: quirks.INTEGER_MESSAGES,
}
_WAYS_OUT = {  # by the start of a function's name
    "scipy.optimize": "Use the solver of that name in autodiff.scipy.optimize, or give yours to ad.root.",
    "scipy.integrate": "Use quad, solve_ivp or odeint from autodiff.scipy.integrate.",
    "scipy.sparse.linalg": _OWN_RULE,
    "scipy.sparse": "Use the matrices of autodiff.scipy.sparse, or autodiff.scipy.sparse.convert(matrix).",
    "pandas": "Compute it with NumPy's functions on column.to_numpy(), which is tracked. If a plain column "
    "cannot take a tracked value, assign a whole new one. If a column has dtype object, replace it with "
    "np.stack(column).",
    "matplotlib": "Pass it ad.stop_gradient(x).",
    "xarray": "Compute it with NumPy's functions on array.data, which is tracked.",
}


def explain(error: BaseException) -> None:
    """Name the call, the cause and the way out in an error that is leaving a differentiation."""
    swallowed.PRINTER.remove()
    if not isinstance(error, Exception) or getattr(error, "is_explained", False):
        return
    if isinstance(error.__cause__, ThreadError | BatchingError) and quirks.hides_its_cause(error):
        raise error.__cause__.with_traceback(error.__traceback__) from None
    refusal = _refusal_behind(error)
    call = failed_call(error.__traceback__, past_callback=isinstance(error, SystemError))
    adapted = is_adapted(frame for frame, _ in walk_tb(error.__traceback__))
    is_solver = str(call.name).startswith(("scipy.optimize", "scipy.integrate"))
    if refusal is None and is_solver and is_caused_by_tracking(error, call):
        refusal = LostDerivativeError(str(error))
    if refusal is not None:
        _explain_refusal(error, refusal, call, adapted)
    elif is_caused_by_tracking(error, call) or isinstance(error, (TypeError, ValueError, IndexError)):
        _add_notes(error, call, adapted)


def _refusal_behind(error: BaseException) -> LostDerivativeError | None:
    """Our error, if this is one or if a library raised it because of one."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    is_reworded = frames and package_of(frames[-1]) in ("pandas", "xarray")  # they raise its class anew
    link = error.__cause__ if is_reworded else error
    while link is not None and not isinstance(link, LostDerivativeError):
        link = link.__cause__
    if link is error or not frames:
        return link if isinstance(link, LostDerivativeError) else None
    if link is not None:  # the user's own `raise ... from` stays
        return link if is_library_frame(frames[-1]) or quirks.hides_its_cause(error) else None
    latest = swallowed.latest()  # compiled code may have dropped it, and raised its own
    return latest if package_of(frames[-1]) == "scipy" and swallowed.asker(latest) is frames[-1] else None


def _explain_refusal(error: Exception, refusal: LostDerivativeError, call: FailedCall, adapted: bool) -> None:
    message, is_scipy = str(refusal), str(call.name).startswith("scipy")
    is_conversion = _came_from(refusal, "coercions") and not _came_from(refusal, "object_arrays")
    if call.name and (error is not refusal or is_conversion):
        way_out = _way_out(call, adapted) or message.partition("\n")[2]
        cause = "needs plain values, and converting would lose the derivative"
        message = f"{call.name} {cause} ({call.place}).\n{way_out}"
    elif (
        call.name
        and call.name.rpartition(".")[2] not in message.partition("\n")[0]
        and (is_scipy or _came_from(refusal, "unknown"))
    ):
        message = f"{call.name} cannot take these tracked values ({call.place}).\nWithin it: {message}"
    elif not call.name and (outer := failed_call(error.__traceback__, past_callback=True)).name:
        message += f"\nThis is in a function that {outer.name} calls back ({outer.place})."
    is_draw = "random" in str(call.name) or any(_module(x).startswith("numpy.random") for x in call.frames)
    if is_draw and (is_conversion or _came_from(refusal, "unknown")):
        message = f"A random draw was given a tracked parameter ({call.place}).\n{_RANDOM}"
    refusal.args, refusal.is_explained = (message,), True  # type: ignore[attr-defined]
    if not is_scipy and any(map(_works_on_object_array, call.frames)):
        refusal.add_note(_MASKED_ARRAY if _is_in_masked_arrays(call) else _OBJECT_ARRAY)
    if outer_line := _line_behind_package(error):
        refusal.add_note(f"Your code called that package at {outer_line}.")
    if refusal is not error:
        raise refusal.with_traceback(error.__traceback__) from None


def _line_behind_package(error: BaseException) -> str | None:
    """The user's own line, if the error arose within an installed package that we know nothing of."""
    steps = [step for step in walk_tb(error.__traceback__) if not is_library_frame(step[0])]
    own = [step for step in steps if "-packages" not in step[0].f_code.co_filename]
    return place_of(*own[-1]) if own and own[-1] != steps[-1] else None


def _came_from(refusal: LostDerivativeError, module: str) -> bool:
    return any(_module(frame) == f"autodiff.numpy.{module}" for frame, _ in walk_tb(refusal.__traceback__))


def _way_out(call: FailedCall, adapted: bool) -> str:
    """Advice for a call into a library. It is empty for one that we know nothing of."""
    name = str(call.name)
    own = next((text for start, text in _WAYS_OUT.items() if name.startswith(start)), "")
    if name.startswith("scipy") and not adapted:
        return f"Differentiate ad.adapt(f), under which most of SciPy has derivatives. {own or _OWN_RULE}"
    return own or (_OWN_RULE if name.startswith("scipy") else "")


def is_caused_by_tracking(error: BaseException, call: FailedCall | None = None) -> bool:
    """Whether a library's own error is one that it would not have raised on plain values."""
    if not isinstance(error, (TypeError, ValueError, AttributeError, RuntimeError, NotImplementedError)):
        return False
    call = call or failed_call(error.__traceback__)
    if re.search(f"{quirks.OBJECT_ARRAY_MESSAGES}|{quirks.COMPILED_CODE_MESSAGES}", str(error)):
        return True
    is_genuine = isinstance(error, np.linalg.LinAlgError)
    return not is_genuine and any(map(_works_on_object_array, call.frames))


def _add_notes(error: Exception, call: FailedCall, adapted: bool) -> None:
    """Notes leave the error's type as it is, for whoever catches it."""
    message = str(error)
    causes = [cause for cause, pattern in _CAUSES.items() if re.search(pattern, message)]
    if _OBJECT_ARRAY not in causes and any(map(_works_on_object_array, call.frames)):
        causes.append(_OBJECT_ARRAY)
    if _is_in_masked_arrays(call):  # neither np.stack nor `adapt` is any help there
        causes = [_MASKED_ARRAY if cause is _OBJECT_ARRAY else cause for cause in causes]
    advice = "" if adapted else " Or differentiate ad.adapt(f), which takes the code as it is."
    notes = [cause + advice * (cause in (_OBJECT_ARRAY, _READ_ONLY)) for cause in causes]
    if (call.name or not causes) and is_caused_by_tracking(error, call):
        heading = f"{call.name or 'A library function'} cannot take tracked values ({call.place})"
        if error.args == (message,):
            error.args = (f"{heading}: {message}",)
        notes.append(f"{heading}.\n{_way_out(call, adapted) or _compiled_way_out(adapted)}")
    elif adapted and isinstance(error, ValueError):
        pass  # SciPy's own check of its input, which the plain call fails too
    elif str(call.name).startswith("scipy") and any(map(_holds_node, call.frames)):
        notes.append(f"{call.name} was given tracked values ({call.place}).\n{_way_out(call, adapted)}")
    for note in notes:
        error.add_note(note)
    error.is_explained = bool(notes)  # type: ignore[attr-defined]


def _compiled_way_out(adapted: bool) -> str:
    return _OWN_RULE + (
        "" if adapted else " Under ad.adapt(f), a function of numba's is differentiated as it is."
    )


def _foreign_locals(frame: FrameType) -> Iterator[object]:
    return iter(
        frame.f_locals.values() if package_of(frame) in ("numpy", "scipy", "pandas", "xarray") else ()
    )


def _holds_node(frame: FrameType) -> bool:
    return any(isinstance(value, Node) for value in _foreign_locals(frame))


def _works_on_object_array(frame: FrameType) -> bool:
    arrays = [x for x in _foreign_locals(frame) if type(x) is np.ndarray and x.dtype == object]
    return any(isinstance(item, Node) for array in arrays for item in array.flat)


def _is_in_masked_arrays(call: FailedCall) -> bool:
    return any(_module(frame).startswith("numpy.ma.") for frame in call.frames)


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


explainers.append(explain)
