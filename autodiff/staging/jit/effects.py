"""Effects: what a call does to the outside besides returning. A replay carries them out after its guards."""

import io
import logging
import pprint
import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from autodiff.core.spaces import Array
from autodiff.core.variable import Variable
from autodiff.reflection.purity import home_of, owner_of

_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
_OUTPUT = {
    id(f) for f in (print, pprint.pprint, warnings.warn, *[getattr(logging, name) for name in _LEVELS])
}


class Effect(NamedTuple):
    """The call ``function(*args, **kwargs)``, whose arguments may hold traced values.

    Attributes
    ----------
    keeps : whether it keeps its arguments, as `append` does, and so shows what is written to them later
    """

    function: Callable[..., Any]
    args: tuple
    kwargs: dict[str, Any]
    keeps: bool


def assign_at_once(variable: Variable, value: Array, times: int) -> None:
    """Make the last of several assignments that were held back. The version counts them all."""
    contents, version = variable.assign(value).state
    variable.state = contents, version + times - 1


def is_output(function: Any) -> bool:
    """Whether a function only sends its arguments out of the program."""
    owner, name = owner_of(function), getattr(function, "__name__", "")
    if isinstance(owner, logging.Logger | logging.LoggerAdapter):
        return name in _LEVELS
    if isinstance(owner, io.IOBase) or type(owner).__module__ in ("csv", "_csv"):
        return name in ("write", "writelines", "flush", "writerow", "writerows", "writeheader")
    return id(function) in _OUTPUT


_ON_ONE_LINE = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__


@lru_cache(maxsize=256)
def _code_at(file: str, line: int) -> CodeType:
    return _ON_ONE_LINE.replace(co_filename=file, co_firstlineno=line, co_name="<jit>", co_qualname="<jit>")


class Caller(NamedTuple):
    """A line of the user's, with the name and the globals of its function."""

    file: str
    line: int
    name: str
    namespace: dict[str, Any]

    @classmethod
    def of(cls, frame: FrameType) -> "Caller":
        return cls(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, frame.f_globals)


def as_called_from(caller: Caller, function: Callable[..., Any]) -> Callable[..., Any]:
    """A function, called so that if it logs or warns, the call seems to come from that line."""
    if is_logging(function):
        return partial(_log, function, (caller.file, caller.line, caller.name, None))
    return partial(FunctionType(_code_at(caller.file, caller.line), caller.namespace), function)


def is_logging(function: Any) -> bool:
    name = getattr(function, "__name__", "") if type(function) in (FunctionType, MethodType) else ""
    is_loggers = isinstance(owner_of(function), logging.Logger | logging.LoggerAdapter | None)
    return name in (*_LEVELS, "exception") and is_loggers and home_of(function)[0] == "logging"


def _log(function: Any, caller: tuple, /, *args: Any, **kwargs: Any) -> None:
    """A frame with the name of the user's function would do, but a profiler takes that for another run."""
    if owner_of(function) is None and not logging.root.handlers:
        logging.basicConfig()
    getattr(_logger_at(owner_of(function) or logging.root, caller), function.__name__)(*args, **kwargs)


def _logger_at(logger: Any, caller: tuple) -> Any:
    """A twin of a logger or an adapter, which shares its attributes but finds this caller."""
    twin: Any = object.__new__(_twin_class(type(logger)))  # type: ignore[arg-type]
    twin.__dict__, twin.findCaller = vars(logger), lambda *args: caller
    if isinstance(logger, logging.LoggerAdapter):
        twin.logger = _logger_at(logger.logger, caller)
    return twin


@lru_cache(maxsize=16)
def _twin_class(kind: type) -> type:
    own = ("findCaller", "logger") if issubclass(kind, logging.LoggerAdapter) else ("findCaller",)
    return type(kind.__name__, (kind,), {"__slots__": own})
