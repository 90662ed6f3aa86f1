"""The library's own errors and warnings, and the place in the user's program where they arose."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable
from itertools import chain
from traceback import walk_stack
from types import FrameType

LIBRARIES = ("autodiff", "numpy", "contextlib")
NOT_THE_USERS = {*LIBRARIES, "scipy", "numba", "pandas", "xarray", "polars", "dask", "matplotlib"}
_STANDARD_PLACES = (os.path.dirname(os.__file__), "<frozen")

explainers: list[Callable[[BaseException], None]] = []
"""The seam through which `autodiff.numpy` explains the errors that leave a differentiation."""

refusal_listeners: list[Callable[..., None]] = []
"""The seam through which it hears of each `Refusal`."""


class Refusal(Exception):
    """An error that only tracking causes. It ends the block of `refuser` even if the user catches it."""

    def __init__(self, message: str, refuser: object = None) -> None:
        super().__init__(message)
        for listener in refusal_listeners:
            listener(self, refuser)


class ThreadError(Refusal, RuntimeError):
    """A value that is being differentiated on one thread was used on another."""


class LostDerivativeError(Refusal, TypeError):
    """A tracked value was about to become plain data, which cannot carry its derivative."""


class ConventionError(ArithmeticError):
    """Under ``conventions(strict=True)``, a convention was about to decide a derivative."""


class IndependentOutputWarning(UserWarning):
    """The output of a differentiated function does not depend on its input at all."""


def package_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "").partition(".")[0]


def is_library_frame(frame: FrameType) -> bool:
    """Whether a frame is not the user's, even though their module may be named `code` or `profile`."""
    package = package_of(frame)
    is_standard = frame.f_code.co_filename.startswith(_STANDARD_PLACES)
    return package in NOT_THE_USERS or (is_standard and package in sys.stdlib_module_names)


def is_adapted(frames: Iterable[FrameType] = ()) -> bool:
    """Whether `adapt` or `jit` is at work, here or in these frames, so that advice to use it is no help."""
    everywhere = chain(frames, (frame for frame, _ in walk_stack(sys._getframe(1))))
    return any(frame.f_globals.get("__name__", "").startswith("autodiff.staging.") for frame in everywhere)


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame that is not ours or NumPy's, and how far above the caller it is."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back and package_of(frame) in LIBRARIES:
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def user_line() -> str:
    """The place in the user's program that is running, as in ``model.py, line 12``."""
    frame = sys._getframe(1)
    while frame.f_back and is_library_frame(frame):
        frame = frame.f_back
    return place_of(frame, frame.f_lineno)


def place_of(frame: FrameType, line: int) -> str:
    return f"{os.path.basename(frame.f_code.co_filename)}, line {line}"


def described(error: BaseException) -> str:
    """An error as the last line of its traceback would give it."""
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points at the user's line."""
    warnings.warn(message, category, stacklevel=user_frame()[1] + 1)
