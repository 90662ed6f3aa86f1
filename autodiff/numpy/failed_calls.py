"""Which call of the user's failed, as read from a traceback."""

import ast
import builtins
import dis
import linecache
import sys
from collections import ChainMap
from contextlib import suppress
from itertools import takewhile
from types import BuiltinFunctionType, FrameType, ModuleType, TracebackType
from typing import NamedTuple

from autodiff.core.errors import is_library_frame, package_of, place_of, user_line


class FailedCall(NamedTuple):
    """The last call from the user's code on the way to an error.

    Attributes
    ----------
    name : of what was called, if that can be told and is not this library's or NumPy's
    place : the user's file and line
    frames : those of the libraries that it led to
    """

    name: str | None
    place: str
    frames: list[FrameType]


def failed_call(traceback: TracebackType | None, past_callback: bool = False) -> FailedCall:
    """`past_callback` is for compiled code that called the user's back with an earlier error still set."""
    steps = []
    while traceback is not None:
        if traceback.tb_frame.f_code.co_name != "<jit>":  # it only stands in for the frame that called
            steps.append(traceback)
        traceback = traceback.tb_next
    while past_callback and any(package_of(step.tb_frame) == "scipy" for step in steps[:-1]):
        if package_of(steps[-1].tb_frame) == "scipy":
            break
        steps.pop()
    frames = [step.tb_frame for step in takewhile(lambda step: is_library_frame(step.tb_frame), steps[::-1])]
    frames.reverse()
    if len(frames) == len(steps):  # a library's function was itself differentiated
        return FailedCall(_entry_name(frames), user_line(), frames)
    last = steps[-len(frames) - 1]
    name = _entry_name(frames) or _written_name(last.tb_frame, last.tb_lasti)
    return FailedCall(name, place_of(last.tb_frame, last.tb_lineno), frames)


def _public_module(module: str) -> str:
    parts = list(takewhile(lambda part: not part.startswith("_"), module.split(".")))
    return ".".join(parts if parts[:1] == ["scipy"] else parts[:1])


def _entry_name(frames: list[FrameType]) -> str | None:
    """The first function of SciPy or pandas among these frames, past any decorators."""
    foreign = [frame for frame in frames if package_of(frame) in ("scipy", "pandas", "xarray", "matplotlib")]
    for frame in foreign:
        code, module = frame.f_code, _public_module(frame.f_globals["__name__"])
        if "<locals>" in code.co_qualname:  # a decorator's wrapper holds the function that it wraps
            held = [frame.f_locals.get(name) for name in code.co_freevars]
            for function in filter(callable, held):
                home = _public_module(str(getattr(function, "__module__", "")))
                if getattr(sys.modules.get(home), getattr(function, "__name__", ""), None):
                    return f"{home}.{function.__name__}"
            continue
        owner = frame.f_locals.get("self")
        kind = type(getattr(owner, "dist", owner) if module == "scipy.stats" else owner).__name__
        if "." in code.co_name:  # Cython makes up a frame, with a dotted name
            return None
        name = (
            code.co_name
            if owner is None
            else f"{kind.removesuffix('_gen').removeprefix('Tracked')}.{code.co_name}"
        )
        return f"{module}.{name}".removesuffix(".__init__").removesuffix(".__call__")
    return None


def _written_name(frame: FrameType, offset: int) -> str | None:
    """Compiled code has no frame, so its name is taken from the source of the call."""
    with suppress(SyntaxError, StopIteration, TypeError, IndexError, ValueError):
        where = next(op.positions for op in dis.get_instructions(frame.f_code) if op.offset + 2 > offset)
        if where is None or where.lineno is None:
            return None
        lines = linecache.getlines(frame.f_code.co_filename, frame.f_globals)[
            where.lineno - 1 : where.end_lineno
        ]
        text = "".join(lines).encode()
        text = text[where.col_offset : len(text) - len(lines[-1].encode()) + (where.end_col_offset or 0)]
        call = ast.parse(f"({text.decode()})", mode="eval").body
        if isinstance(call, ast.Call):
            return _in_full(ast.unparse(call.func), frame)
    return None


def _in_full(written: str, frame: FrameType) -> str | None:
    """A dotted name, with the full name of its module. None if that is this library or NumPy."""
    first, dot, rest = written.partition(".")
    named = ChainMap(dict(frame.f_locals), frame.f_globals).get(first)
    if named is None and hasattr(builtins, first):
        return None
    if isinstance(named, BuiltinFunctionType) and named.__module__:
        written = f"{_public_module(named.__module__) or named.__module__}.{named.__name__}{dot}{rest}"
    elif isinstance(named, ModuleType):
        written = named.__name__ + dot + rest
    elif (module := _public_module(str(getattr(named, "__module__", "")))).startswith("scipy"):
        written = f"{module}.{getattr(named, '__name__', first)}{dot}{rest}" if callable(named) else written
    home = (
        written
        if isinstance(named, ModuleType)
        else str(getattr(named, "__module__", type(named).__module__))
    )
    return None if home.startswith(("autodiff", "numpy")) and "random" not in home else written
