"""Blocks that always end, wherever Ctrl-C strikes, and that know when a generator holds them."""

import sys
from collections.abc import Callable, Generator, Iterator
from contextvars import ContextVar
from functools import partial, wraps
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR
from types import FrameType, MethodType
from typing import TYPE_CHECKING, Any, Self
from weakref import ref


class _Exit:
    """An ``__exit__`` that notices if it is never run, or is cut short.

    Python may raise `KeyboardInterrupt` on entering any function, ``__exit__`` included, so no ``finally``
    can be relied on. But a ``with`` statement looks ``__exit__`` up before it enters, and holds the result
    for just as long as it lasts. When that is dropped and the block is still open, it is ended there.
    """

    def __get__(self, block: "Block | None", owner: type | None = None) -> Any:
        if block is None:
            return Block._leave
        if block.is_open:
            return MethodType(Block._leave, block)
        leave = partial(Block._leave, block)
        block._alarm = ref(leave, block._abandon)
        return leave


class Block:
    """A context manager whose `end` is sure to finish."""

    is_open = False
    _alarm: object = None

    def begin(self) -> None:
        """Make the change that lasts for the block."""

    def end(self, error: BaseException | None) -> None:
        """Undo it. This must be safe to repeat, and after any part of `begin`."""

    def comment(self, error: BaseException) -> None:
        """Add to an error that is leaving the block, or raise a better one."""

    def review(self) -> None:
        """Raise if the block, though it has ended with no error, should not have."""

    def __enter__(self) -> Self:
        self.is_open = True
        self.begin()
        return self

    def _leave(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.end(error)
        self.is_open, self._alarm = False, None
        if error is None:
            self.review()
        else:
            self.comment(error)

    def _abandon(self, alarm: object) -> None:
        if self.is_open:
            self.end(GeneratorExit())
        self.is_open, self._alarm = False, None

    if TYPE_CHECKING:

        def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None: ...
    else:
        __exit__ = _Exit()


class finishing(Block):
    """A block that ends with ``action(*args)``, which must be safe to repeat."""

    def __init__(self, action: Callable[..., object], *args: Any) -> None:
        self.action, self.args = action, args

    def end(self, error: BaseException | None) -> None:
        self.action(*self.args)


class setting(Block):
    """A block in which a context variable has another value."""

    def __init__(self, variable: ContextVar, value: object) -> None:
        self.variable, self.value, self.before = variable, value, variable.get()

    def begin(self) -> None:
        self.variable.set(self.value)

    def end(self, error: BaseException | None) -> None:
        self.variable.set(self.before)


class Steps(Block):
    """What a function under `block` returns. It can also decorate a function."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make
        self.steps: Generator = make()

    def __enter__(self) -> Any:
        if self.is_open or self.steps.gi_frame is None:  # type: ignore[attr-defined]
            raise RuntimeError("This block has been entered already. Make one for each `with` statement.")
        self.is_open = True
        return next(self.steps)

    def end(self, error: BaseException | None) -> None:
        if error is None:
            next(self.steps, None)
        else:
            self.steps.close()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        make = self.make

        @wraps(function)
        def within(*args: Any, **kwargs: Any) -> Any:
            with Steps(make):
                return function(*args, **kwargs)

        return within


def block(generator: Callable[..., Iterator[Any]]) -> Callable[..., Steps]:
    """Like `contextlib.contextmanager`, for a generator that leaves all its undoing to other Blocks."""
    return wraps(generator)(lambda *args, **kwargs: Steps(partial(generator, *args, **kwargs)))


GENERATORS = CO_GENERATOR | CO_ASYNC_GENERATOR

# These open a block on behalf of their caller, as does a generator that they run. The last is pytest's.
_AGENTS = {"__enter__", "__aenter__", "enter_context", "enter_async_context", "call_fixture_func"}


def holder() -> FrameType:
    """The frame of the code that is opening a block."""
    frame = sys._getframe(1)
    while (caller := frame.f_back) is not None and (
        frame.f_code.co_name in _AGENTS
        or frame.f_globals.get("__name__", "").startswith("autodiff.")
        or (frame.f_code.co_flags & GENERATORS and caller.f_code.co_name in _AGENTS)
    ):
        frame = caller
    return frame


def is_suspended(frame: FrameType | None, kinds: int = GENERATORS | CO_COROUTINE) -> bool:
    """Whether a frame is that of a generator or a coroutine that has handed control to other code."""
    return frame is not None and bool(frame.f_code.co_flags & kinds) and frame.f_back is None
