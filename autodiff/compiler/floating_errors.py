"""What `np.errstate` has set. Native code never raises, so it must stand aside if NumPy would."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

error_state: ContextVar[Any] = ContextVar("unused", default=None)
"""Where NumPy keeps what `np.errstate` sets."""

try:
    from numpy._core.umath import _extobj_contextvar  # type: ignore[attr-defined]

    error_state = _extobj_contextvar
    _error_state: Callable[[], object] = error_state.get
except ImportError:  # without this shortcut, every call asks `np.geterr`
    _error_state = object
_quiet_state = None


def floating_errors_raise() -> bool:
    """Whether `np.errstate` has turned floating-point warnings into control flow."""
    global _quiet_state
    state = _error_state()
    if state is _quiet_state:
        return False
    if not {"raise", "call"}.isdisjoint(np.geterr().values()):
        return True
    _quiet_state = state
    return False
