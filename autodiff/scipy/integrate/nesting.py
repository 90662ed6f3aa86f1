"""One LSODA solve within the right-hand side of another.

SciPy's LSODA keeps its state per thread, so the inner solve would spoil the outer one. The inner solver
therefore gets a thread of its own. Its callbacks come back to the caller's, where tracked values belong.
"""

from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import copy_context
from functools import wraps
from queue import SimpleQueue
from typing import Any

from autodiff.numpy.quirks import is_within_lsoda

_CALLBACKS = ("Dfun", "jac", "events")


def reentrant(solver: Callable[..., Any], fun: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """``solver(fun, *args, **options)``, which leaves a solve that is under way on this thread unharmed."""
    if not is_within_lsoda():
        return solver(fun, *args, **options)
    requests: SimpleQueue = SimpleQueue()
    replies: SimpleQueue = SimpleQueue()

    def relayed(callback: Any) -> Any:
        if not callable(callback):
            return [*map(relayed, callback)] if type(callback) in (list, tuple) else callback

        @wraps(callback)
        def ask(*given: Any) -> Any:
            requests.put((callback, given))
            if (reply := replies.get()) is CancelledError:
                replies.put(reply)  # in case the solver asks again
                raise CancelledError
            return reply

        return ask

    options |= {name: relayed(options[name]) for name in _CALLBACKS if name in options}
    with ThreadPoolExecutor(1) as thread:
        try:
            solve = thread.submit(copy_context().run, solver, relayed(fun), *args, **options)
            solve.add_done_callback(lambda _: requests.put(None))
            for callback, given in iter(requests.get, None):
                replies.put(callback(*given))
        finally:
            replies.put(CancelledError)  # stops the solver, if a callback has failed
    return solve.result()
