"""Running tasks that share one large payload on any `concurrent.futures.Executor`.

An executor cannot address one worker, so the workers ask. A task travels with only the name of its
payload. A worker that does not have that payload says so, and the task is sent again with it. The same
exchange serves a worker that joins late, replaces a dead one, or has let the payload go.
"""

import os
import pickle
import traceback
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from threading import Lock, Thread
from typing import Any, NamedTuple, Self

from autodiff.core.errors import described
from autodiff.core.progenitor import isolated
from autodiff.core.semantics import Semantics, in_force, using
from autodiff.transforms.arguments import Function

_MOST_PAYLOADS = 4


def check_executor(executor: Any) -> None:
    if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, but it is {executor!r}. "
            "Pass ThreadPoolExecutor(), ProcessPoolExecutor() or a Dask client's get_executor()."
        )
    if hasattr(executor, "get_executor"):
        raise TypeError("executor must be a concurrent.futures.Executor. Pass client.get_executor().")


def _pack(value: Any, what: str) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(value)
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"{what} cannot be sent to another process: {error}\n"
            "Keep such objects out of it, or use a ThreadPoolExecutor, which sends nothing."
        ) from error


class _Store:
    """The payloads that this process has been sent, the most recently used last."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.name, self.lock = os.urandom(16).hex(), Lock()
        self.payloads: OrderedDict[str, Any] = OrderedDict()

    def find(self, key: str, packed: bytes | None) -> list[Any]:
        """The payload in a list, which is empty if it is neither here nor `packed`."""
        with self.lock:
            if key not in self.payloads:
                if packed is None:
                    return []
                self.payloads[key] = pickle.loads(packed)
                if len(self.payloads) > _MOST_PAYLOADS:
                    self.payloads.popitem(last=False)
            self.payloads.move_to_end(key)
            return [self.payloads[key]]


_store = _Store()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_store.reset)


def _run(function: Function, payload: Any, args: tuple, semantics: Semantics | None) -> Any:
    # A forked worker inherits the progenitors that were open when it was made.
    with isolated(), using(semantics):
        return function(payload, *args)


def _serve(key: str, call: bytes, packed: bytes | None, attempt: str) -> tuple[str, Any]:
    """A task, on its worker. `attempt` is unique, since Dask takes equal calls for one and runs it once."""
    try:
        found = _store.find(key, packed)
        if not found:
            return "missing", _store.name
        function, args, semantics = pickle.loads(call)
        return "returned", _pack(_run(function, found[0], args, semantics), "A task's result")
    except Exception as error:
        note = f"On the worker:\n{traceback.format_exc()}"
        try:
            failure = pickle.loads(_pack(error, "An exception"))
        except Exception:
            failure = RuntimeError(described(error))
        return "raised", _pack((failure, note), "An exception")


class _Task(NamedTuple):
    call: bytes
    outcome: Future
    retries: int = 3


class Shared:
    """A payload, and an executor on which to run functions of it.

    Each worker process keeps its own copy of the payload as it was when this was made, so a task may
    store derived state on it, though it cannot count on finding that again. Threads of one process
    see the same object, and a thread pool sees the caller's own. Tasks run under the conventions that
    were in force when this was made.

    Leaving a ``with`` block waits for the tasks, or cancels them if an exception is on its way out. The
    block may be entered again.

    Examples
    --------
    >>> with ThreadPoolExecutor(2) as pool, Shared(pool, [10, 20]) as shared:
    ...     shared.submit(lambda payload, k: payload[k] + 1, 1).result()
    21
    """

    def __init__(self, executor: Executor, payload: Any) -> None:
        check_executor(executor)
        self._executor, self._key, self._lock = executor, os.urandom(16).hex(), Lock()
        self.in_process = isinstance(executor, ThreadPoolExecutor)
        self._payload = payload if self.in_process else _pack(payload, "The function or its data")
        self._semantics = in_force()
        self._unfinished: set[Future] = set()
        # For each worker that a payload is on its way for, the other tasks that it has turned down.
        self._waiting: dict[str, list[_Task]] = {}

    def submit(self, function: Function, *args: Any) -> Future:
        """Run ``function(payload, *args)`` on a worker."""
        if self.in_process:
            outcome = self._executor.submit(_run, function, self._payload, args, self._semantics)
        else:
            outcome = Future()
            outcome.add_done_callback(_announce_if_cancelled)
            self._send(_Task(_pack((function, args, self._semantics), "A task"), outcome))
        with self._lock:
            self._unfinished.add(outcome)
        outcome.add_done_callback(self._forget)
        return outcome

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._lock:
            unfinished = list(self._unfinished)
        wait([outcome for outcome in unfinished if error is None or not outcome.cancel()])

    def _forget(self, outcome: Future) -> None:
        with self._lock:
            self._unfinished.discard(outcome)

    def _send(self, task: _Task, asker: str | None = None) -> None:
        """Hand a task to the executor, with the payload if a worker has asked for it."""
        packed = None if asker is None else self._payload
        attempt = self._executor.submit(_serve, self._key, task.call, packed, os.urandom(16).hex())
        # An executor may call back while it holds its own locks, so the answer is read on another thread.
        attempt.add_done_callback(lambda done: Thread(target=self._receive, args=(task, asker, done)).start())

    def _resend(self, task: _Task, asker: str | None = None) -> None:
        try:
            if not task.outcome.cancelled():
                return self._send(task, asker)
        except Exception as error:
            _finish(partial(task.outcome.set_exception, error))
        self._release(asker)

    def _release(self, asker: str | None) -> None:
        with self._lock:
            waiting = [] if asker is None else self._waiting.pop(asker)
        for task in waiting:
            self._resend(task)

    def _receive(self, task: _Task, asker: str | None, attempt: Future) -> None:
        self._release(asker)
        try:
            # A task's own exception comes back as an answer, so this one is the executor's. Dask raises a
            # ValueError if a worker dies just as its result is being fetched.
            if task.retries and isinstance(attempt.exception(), (ValueError, OSError)):
                return self._resend(task._replace(retries=task.retries - 1))
            status, answer = attempt.result()
            if status == "missing":
                return self._supply(task, answer)
            if status == "returned":
                return _finish(partial(task.outcome.set_result, pickle.loads(answer)))
            error, note = pickle.loads(answer)
            error.add_note(note)
            raise error
        except CancelledError:
            task.outcome.cancel()
        except BaseException as error:
            _finish(partial(task.outcome.set_exception, error))

    def _supply(self, task: _Task, asker: str) -> None:
        with self._lock:
            if asker in self._waiting:
                return self._waiting[asker].append(task)
            self._waiting[asker] = []
        self._resend(task, asker)


def _finish(report: Callable[[], None]) -> None:
    with suppress(InvalidStateError):  # the caller has cancelled the task
        report()


def _announce_if_cancelled(outcome: Future) -> None:
    """`concurrent.futures.wait` does not count a cancelled future as done until it is told."""
    if outcome.cancelled():
        outcome.set_running_or_notify_cancel()
