"""The block in which solvers run, where no differentiation sees them and tracked values act as plain ones."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from autodiff.core.progenitor import active, isolated, paused
from autodiff.primitives.batch import Batch
from autodiff.transforms.monitoring import monitor
from autodiff.transforms.user_code import Body


@contextmanager
def unobserved() -> Iterator[None]:
    """Pause all but `vmap`, whose values stand for no single one. A search may meet NaN in silence."""
    stack, token = active(), monitor.set(None)
    # `jit` and custom rules have a say in what a Variable holds, so they must stay within reach.
    apart = isolated() if all(progenitor.differentiates for progenitor in stack) else Body(tracked=False)
    try:
        with paused(p for p in stack if not isinstance(p, Batch)), apart, np.errstate(all="ignore"):
            yield
    finally:
        monitor.reset(token)
