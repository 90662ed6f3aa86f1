"""The `t` and `y` of `solve_ivp` without `t_eval`, while `jit` records.

The number of the solver's steps varies from call to call, so no Program can hold them all. But most code
reads only the last, as in ``y[:, -1]``. Any other use ends the recording, and the call runs eagerly.
"""

from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from autodiff.core.spaces import Array
from autodiff.staging.jit.handover import observer


def is_recording() -> bool:
    return observer.get() is not None


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    reason = "it reads the steps of solve_ivp, whose number varies. Give it t_eval"
    if is_recording():
        observer.get().refuse(reason)
    raise TypeError(reason)


class LastStep:
    """An array with an axis of steps, its first or its last, of which only the final one is known."""

    __class__ = property(lambda self: np.ndarray)  # type: ignore[assignment]
    __array__ = __array_ufunc__ = __array_function__ = __getattr__ = __setitem__ = _refuse
    __bool__ = __eq__ = __ne__ = __repr__ = _refuse  # type: ignore[assignment]

    def __init__(self, last: Array, is_first: bool = False) -> None:
        self._last, self._is_first = last, is_first or not last.ndim
        if is_recording():
            observer.get().lacks_values = True

    @property
    def T(self) -> "LastStep":
        return LastStep(self._last, not self._is_first)

    def __len__(self) -> int:
        return _refuse() if self._is_first else len(self._last)

    def __iter__(self) -> Iterator["LastStep"]:
        return iter([self[k] for k in range(len(self))])

    def __getitem__(self, index: Any) -> Any:
        parts = index if type(index) is tuple else (index,)
        if not parts or not all(type(part) in (int, slice, type(...)) for part in parts):
            _refuse()
        if len(parts) == 1 and not self._is_first and parts[0] is not ...:
            return LastStep(self._last[parts])
        step, rest = (parts[0], parts[1:]) if self._is_first else (parts[-1], parts[:-1])
        if step != -1:
            _refuse()
        return self._last[rest]
