"""How solvers run: where no differentiation sees them, and tracked values act as plain ones."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.core.blocks import block, setting
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import active, isolated, paused
from autodiff.primitives.batch import Batch
from autodiff.transforms.custom.user_code import Body
from autodiff.transforms.monitoring import monitor


class Opaque(Primitive):
    """A function that may run the user's code. It has no derivative, unless a subclass gives it one."""

    opaque = True

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        super().__init__(function, name, register=False)


@block
def unobserved() -> Iterator[None]:
    """Pause all but `vmap`, whose values stand for no single one. A search may meet NaN in silence."""
    stack = active()
    # `jit` and custom rules have a say in what a Variable holds, so they must stay within reach.
    apart = isolated() if all(progenitor.differentiates for progenitor in stack) else Body(tracked=False)
    unbatched = [progenitor for progenitor in stack if not isinstance(progenitor, Batch)]
    with setting(monitor, None), paused(unbatched), apart, np.errstate(all="ignore"):
        yield
