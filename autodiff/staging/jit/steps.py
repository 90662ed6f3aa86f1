"""Each step of recorded code passes through here, so that the call can be handed over at any of them.

A step is first tried under the recording. If that refuses it, or fails for a traced value, nothing of it
has happened yet. The call is then handed over, and the step is taken on plain values, as are all later ones.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from autodiff.core.errors import user_frame
from autodiff.reflection.bindings import Binding
from autodiff.reflection.captures import Unreplayable
from autodiff.reflection.libraries import is_library_code
from autodiff.staging.adapt.calls import ADAPTING, Unhooked
from autodiff.staging.jit import text
from autodiff.staging.jit.effects import Caller, as_called_from, is_logging
from autodiff.staging.jit.handover import handed_over, observer
from autodiff.staging.jit.plain_values import PlainValues

Function = Callable[..., Any]

_READ_THE_CALLERS_FRAME = {id(f) for f in (eval, exec, locals, breakpoint, sys._getframe)}
_BY_NAME = {("inspect", "currentframe"), ("inspect", "stack"), ("pandas", "query"), ("pandas", "eval")}


def plain(value: Any) -> Any:
    """With no handover in force, the code is that of a generator which has outlived its call."""
    return (handed_over.get() or PlainValues({}))(value)


class _Unobserved:
    """In the observer's place when there is none: all is done at once."""

    def read(self, place: Binding) -> Any:
        return place.value

    def write(self, place: Binding, value: Any) -> None:
        place.set(plain(value))

    def defer(self, effect: Any) -> None:
        effect.function(*plain(effect.args), **plain(effect.kwargs))

    text = staticmethod(text.made_now)

    def __getattr__(self, name: str) -> Function:
        return lambda *args: None


def watching() -> Any:
    """The observer, or one that lets everything through."""
    return observer.get() or _Unobserved()


def take_step(recorded: Function, eager: Function, operands: tuple, may_repeat: bool = True) -> Any:
    """``recorded(*operands)`` while the recording lasts, and then `eager` on the plain operands."""
    watcher = observer.get()
    if watcher is not None and watcher.handover is None:
        return recorded(*operands)
    if watcher is not None:
        watcher.carry_on()
        handover, steps, was_misled = watcher.handover, watcher.steps, watcher.trace.is_misled
        assignments = sum(watcher.trace.held.values())
        try:
            result = recorded(*operands)
        except (Exception, Unreplayable) as error:
            has_assigned = sum(watcher.trace.held.values()) != assignments
            if has_assigned and watcher.steps == steps and not handover.plain:
                # The library has undone its update, but the recording still holds half of it.
                watcher.trace.set_obstacle("an update of Variables failed", misleads=True)
                raise
            may_repeat = may_repeat and watcher.steps == steps and not was_misled
            if handover.plain or not handover.after(error, operands, may_repeat):
                raise
        else:
            if watcher.trace.obstacle and not (handover.plain or handover.begin(watcher.trace.obstacle)):
                watcher.captures.stop(Unreplayable(watcher.trace.obstacle))
            return handover.plain(result) if handover.plain else result
    return eager(*map(plain, operands))


def call_step(recorded: Function, function: Any, may_repeat: bool, /, *args: Any, **kwargs: Any) -> Any:
    """A call as one step. `recorded` is what the recording calls for `function`."""
    has_iterator = any(issubclass(type(x), Iterator) for x in args)

    def attempt(function: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        try:
            return recorded(*args, **kwargs)
        except Exception:
            if has_iterator and (watcher := observer.get()):  # it may have been advanced
                watcher.steps += 1
            raise

    return take_step(attempt, _call_eagerly, (function, args, kwargs), may_repeat)


def reads_callers_frame(function: Any) -> bool:
    home = str(getattr(function, "__module__", "")).partition(".")[0], getattr(function, "__name__", "")
    return id(function) in _READ_THE_CALLERS_FRAME or home in _BY_NAME


def eager_callee(function: Any) -> Any:
    """What code that began under a recording calls for a function, once the recording has ended."""
    if type(function) is Unhooked:
        return function if function.func is locals else partial(_offer_loop, function)
    is_routine = is_library_code(getattr(function, "__func__", function))
    if function is super or (is_routine and reads_callers_frame(function)):
        return function
    return partial(_call_on_plain_values, function)


def _offer_loop(function: Unhooked, /, *args: Any) -> Any:
    """The dict of a frame's variables is filled anew for each look."""
    return function(*[plain(dict(x) if type(x) is dict else x) for x in args])


def _call_on_plain_values(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _call_eagerly(function, tuple(map(plain, args)), {k: plain(x) for k, x in kwargs.items()})


def _call_eagerly(function: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Logging and warnings must see the user's line as the caller."""
    if function is vars and not args:
        return user_frame()[0].f_locals
    is_plain_log = is_logging(function) and kwargs.keys().isdisjoint(("stacklevel", "stack_info"))
    stand_in = function if is_plain_log else ADAPTING.callee(function)
    if function is hasattr or id(function) in ADAPTING.built_in or type(function) is Unhooked:
        return stand_in(*args, **kwargs)
    return as_called_from(Caller.of(user_frame()[0]), stand_in)(*args, **kwargs)
