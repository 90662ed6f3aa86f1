"""Lines of a lazy matrix, computed on an executor.

A tape cannot leave its process. Threads share the caller's, and each other process records its own.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from threading import Lock

import numpy as np

from autodiff.core.progenitor import following
from autodiff.methods.lazy.linearization import Linearization
from autodiff.methods.workers import Shared
from autodiff.primitives.transposition import NotLinearError

_TASKS = 32  # how many tasks a request is cut into at least, and how many are under way at most


class _Recipe:
    """How to record the call, and the recording, once this process has made it."""

    def __init__(self, record: Callable[[], Linearization]) -> None:
        self._record = record
        self._recorded: Linearization | None = None
        self._fingerprint: list[np.ndarray] = []

    def linearization(self) -> Linearization:
        with vars(self).setdefault("lock", Lock()):  # made here, since a lock cannot be sent
            self._recorded = self._recorded or self._record()
            return self._recorded

    def fingerprint(self) -> list[np.ndarray]:
        """Samples of the outputs and of one pullback, by which to know that another process made this call.

        The outputs alone would not do: ``A @ x`` is the same at zero whatever `A` is.
        """
        if not self._fingerprint:
            flat = self.linearization().flat
            outputs = [np.ravel(value) for value in flat.recording.outputs.values if value is not None]
            parts = [np.concatenate([np.zeros(0), *outputs])]
            with suppress(NotLinearError):  # a custom rule may have no reverse mode
                weights = np.random.default_rng(0).uniform(1, 2, (1, flat.items, flat.outputs.size))
                parts.append(flat.pull(weights).ravel())
            self._fingerprint = [part[:: 1 + len(part) // 64].copy() for part in parts]
        return self._fingerprint


def _lines(recipe: _Recipe, numbers: np.ndarray, are_columns: bool) -> tuple[np.ndarray, list[np.ndarray]]:
    return recipe.linearization().lines(numbers, are_columns), recipe.fingerprint()


def _agree(found: np.ndarray, expected: np.ndarray, dtype: np.dtype) -> bool:
    tolerance = np.finfo(dtype).eps ** 0.5  # machines may round differently
    floor = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return found.shape == expected.shape and np.allclose(found, expected, tolerance, floor, equal_nan=True)


class Spread:
    """A call that is recorded here, and can be recorded again on the workers of an executor."""

    def __init__(self, record: Callable[[], Linearization], executor: Executor) -> None:
        if following():
            raise ValueError(
                "executor= cannot be used inside another transform or tape, since tracked values cannot "
                "leave their thread.\nLeave it out, or use ad.stop_recording() if no derivative should flow."
            )
        self._recipe = recipe = _Recipe(record)
        # The function is packed before it runs, so that workers find what it captures in the same state.
        self._shared = Shared(executor, recipe)
        self.linearization = recipe.linearization()

    def stacks(self, numbers: np.ndarray, are_columns: bool) -> Iterator[np.ndarray]:
        size = min(self.linearization.flat.cost.batch, -(-len(numbers) // _TASKS))
        under_way: deque[Future] = deque()
        with self._shared as shared:
            for start in range(0, len(numbers), size):
                under_way.append(shared.submit(_lines, numbers[start : start + size], are_columns))
                if len(under_way) == _TASKS:
                    yield self._checked(under_way.popleft())
            while under_way:
                yield self._checked(under_way.popleft())

    def _checked(self, task: Future) -> np.ndarray:
        stack, found = task.result()
        dtype = self.linearization.flat.dtype
        if not all(_agree(a, b, dtype) for a, b in zip(found, self._recipe.fingerprint())):
            raise RuntimeError(
                f"{self.linearization.name} gave a different result on a worker, so its rows there belong to "
                "another matrix.\nDraw random numbers and read changing state outside the function, or use a "
                "ThreadPoolExecutor, which runs it only once."
            )
        return stack
