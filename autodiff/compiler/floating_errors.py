"""What `np.errstate` has set. Native code never raises, so it must stand aside if NumPy would."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from autodiff.numpy.quirks import ERROR_STATE

error_state: ContextVar[Any] = ERROR_STATE or ContextVar("unused", default=None)
error_settings: Callable[[], object] = ERROR_STATE.get if ERROR_STATE else object  # or else always new
"""It gives the same object for as long as the settings stay as they are."""

_quiet_state = None


def floating_errors_raise() -> bool:
    """Whether `np.errstate` has turned floating-point warnings into control flow."""
    global _quiet_state
    state = error_settings()
    if state is _quiet_state:
        return False
    if not {"raise", "call"}.isdisjoint(np.geterr().values()):
        return True
    _quiet_state = state
    return False
