"""The answers that users' primitives have given within one call of a compiled function.

A replay may call a primitive and then fail a guard. Whatever takes over must not call it a second time.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

import numpy as np

from autodiff.core.spaces import Array


class Answers:
    """Each attempt at the call makes the same calls in the same order, until their paths part."""

    def __init__(self) -> None:
        self._given: list[tuple[Callable[..., Any], list[np.ndarray], Any]] = []
        self._next, self._keeps = 0, False

    def rewind(self, keeps: bool) -> None:
        """Begin another attempt. `keeps` tells that it may yet fail."""
        self._next, self._keeps = 0, keeps

    def get(self, function: Callable[..., Any], operands: Sequence[Array], ask: Callable[[], Any]) -> Any:
        for known, arrays, answer in self._given[self._next : self._next + 1]:
            if known is function and len(arrays) == len(operands) and all(map(_agree, arrays, operands)):
                self._next += 1
                return deepcopy(answer)
        del self._given[self._next :]
        if not self._keeps:
            return ask()
        arrays, token = [np.array(operand) for operand in operands], answers.set(None)
        try:
            answer = ask()
        finally:
            answers.reset(token)
        self._given.append((function, arrays, deepcopy(answer)))
        self._next += 1
        return answer


answers: ContextVar[Answers | None] = ContextVar("answers", default=None)


def answered(function: Callable[..., Any], operands: Sequence[Array], ask: Callable[[], Any]) -> Any:
    """``ask()``, which calls a function on these operands, unless the answer is known."""
    known = answers.get()
    return ask() if known is None else known.get(function, operands, ask)


def _agree(kept: np.ndarray, operand: Array) -> bool:
    """Native code and NumPy round differently."""
    if kept.shape != np.shape(operand) or kept.dtype.kind not in "fc":
        return np.array_equal(kept, operand)
    rounding = 1000 * np.finfo(kept.dtype).eps * np.max(np.abs(kept), initial=0, where=np.isfinite(kept))
    return np.allclose(kept, operand, rtol=0, atol=rounding, equal_nan=True)
