"""Lines of a lazy matrix, computed on an executor.

A tape cannot leave its process. Threads share the caller's, and each other process records its own.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from threading import Lock

import numpy as np

from autodiff.transforms.lazy.linearization import Linearization, following
from autodiff.transforms.workers import Shared

_TASKS = 32  # how many tasks a request is cut into at least, and how many are under way at most


class _Recipe:
    """How to record the call, and the recording, once this process has made it."""

    def __init__(self, record: Callable[[], Linearization]) -> None:
        self._record = record
        self._recorded: Linearization | None = None

    def linearization(self) -> Linearization:
        with vars(self).setdefault("lock", Lock()):  # made here, since a lock cannot be sent
            self._recorded = self._recorded or self._record()
            return self._recorded


def _fingerprint(linearization: Linearization) -> np.ndarray:
    """A few of the call's outputs, by which to know that another process made the same call."""
    outputs = [np.ravel(value) for value in linearization.recording.outputs.values if value is not None]
    joined = np.concatenate([np.zeros(0), *outputs])
    return joined[:: 1 + len(joined) // 64].copy()


def _lines(recipe: _Recipe, numbers: np.ndarray, are_columns: bool) -> tuple[np.ndarray, np.ndarray]:
    linearization = recipe.linearization()
    return linearization.lines(numbers, are_columns), _fingerprint(linearization)


class Spread:
    """A call that is recorded here, and can be recorded again on the workers of an executor."""

    def __init__(self, record: Callable[[], Linearization], executor: Executor) -> None:
        if following():
            raise ValueError(
                "executor= cannot be used inside another transform or tape, since tracked values cannot "
                "leave their thread.\nLeave it out, or use ad.stop_recording() if no derivative should flow."
            )
        recipe = _Recipe(record)
        # The function is packed before it runs, so that workers find what it captures in the same state.
        self._shared = Shared(executor, recipe)
        self.linearization = recipe.linearization()
        self._expected = _fingerprint(self.linearization)

    def stacks(self, numbers: np.ndarray, are_columns: bool) -> Iterator[np.ndarray]:
        size = min(self.linearization.cost.batch, -(-len(numbers) // _TASKS))
        under_way: deque[Future] = deque()
        with self._shared as shared:
            for start in range(0, len(numbers), size):
                under_way.append(shared.submit(_lines, numbers[start : start + size], are_columns))
                if len(under_way) == _TASKS:
                    yield self._checked(*under_way.popleft().result())
            while under_way:
                yield self._checked(*under_way.popleft().result())

    def _checked(self, stack: np.ndarray, found: np.ndarray) -> np.ndarray:
        expected = self._expected
        tolerance = np.finfo(self.linearization.dtype).eps ** 0.5  # machines may round differently
        floor = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if found.shape != expected.shape or not np.allclose(
            found, expected, tolerance, floor, equal_nan=True
        ):
            raise RuntimeError(
                f"{self.linearization.name} gave a different result on a worker, so its rows there belong to "
                "another matrix.\nDraw random numbers and read changing state outside the function, or use a "
                "ThreadPoolExecutor, which runs it only once."
            )
        return stack
