"""A fast path for the commonest replay: few arrays, all small, and a Program that is native throughout.

It is `Frame.run` and `Path.result` with their loops unrolled for one signature, which for a small
function are most of the cost.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from autodiff.staging.jit.recording import Path

MISS = object()
"""In place of a result: the call must take the usual way."""

_SOURCE = """\
def replay(args):
    if len(args) != {count}:
        return MISS
    [{args}] = args
    if not ({fits} and is_current()):
        return MISS
    try:
        frame = idle.pop()
    except IndexError:
        return MISS
    address, [{inputs}], [{outputs}] = frame.ports
    {fill}
    result = MISS if interpret(address, {start}, {stop}) else {result}
    idle.append(frame)
    return result
"""


def direct_replay(path: "Path", args: tuple) -> Callable[[tuple], Any] | None:
    """A function from arguments like these to the result of a pure Path that has just run, or to `MISS`."""
    idle = path.executable.idle
    frame = next(iter(idle[:1]), None)
    if frame is None or not frame.is_simple:
        return None
    names: dict[str, Any] = {
        "MISS": MISS,
        "idle": idle,
        "interpret": frame.interpret,
        "is_current": path.is_current,
    }
    fits = ["True"]
    for k, arg in enumerate(args):
        names[f"kind{k}"], names[f"dtype{k}"] = type(arg), getattr(arg, "dtype", None)
        fits.append(f"type(x{k}) is kind{k}")
        if type(arg) is np.ndarray:
            fits.append(
                f"x{k}.dtype == dtype{k} and x{k}.shape == {arg.shape} and x{k}.strides == {arg.strides}"
            )
    names |= {f"take{k}": take for k, (_, take) in enumerate(frame.outputs)}
    taken = [f"take{k}(out{k})" for k in range(len(frame.outputs))]
    listed, names["rebuild"] = "".join(f"{part}, " for part in taken), path.result
    if path.result_form is np.ndarray:
        result = taken[0]
    elif path.result_form is tuple:
        result = f"({listed})"
    else:
        result = f"rebuild([{listed}])"
    source = _SOURCE.format(
        count=len(args),
        args=", ".join(f"x{k}" for k in range(len(args))),
        fits=" and ".join(fits),
        inputs=", ".join(f"in{k}" for k in range(len(args))),
        outputs=", ".join(f"out{k}" for k in range(len(taken))),
        fill="; ".join(f"in{k}[...] = x{k}" for k in range(len(args))),
        start=frame.stages[0].start,
        stop=frame.stages[0].stop,
        result=result,
    )
    exec(source, names)
    return names.pop("replay")
