"""Running a loop over a graph: in Python if it is short, and compiled if it is long."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

from autodiff.compiler.native.kernels import compile_kernel

_SHORT = 300_000  # so many steps take less time in Python than importing numba does


def for_steps(loop: Callable[..., Any], signature: str, steps: int) -> Callable[..., Any]:
    """The faster form of a function that will take about so many steps."""
    return loop if steps <= _SHORT else _compiled(loop, signature)


@cache
def _compiled(loop: Callable[..., Any], signature: str) -> Callable[..., Any]:
    return compile_kernel(inspect.getsource(loop).replace(loop.__name__, "kernel", 1), signature)
