"""Running a loop over a graph: in Python if it is short, and compiled if it is long."""

import inspect
from functools import cache

from autodiff.compiler.native.kernels import compile_kernel
from autodiff.transforms.arguments import Function

_SHORT = 300_000  # so many steps take less time in Python than importing numba does


def for_steps(loop: Function, signature: str, steps: int) -> Function:
    """The faster form of a function that will take about so many steps."""
    return loop if steps <= _SHORT else _compiled(loop, signature)


@cache
def _compiled(loop: Function, signature: str) -> Function:
    return compile_kernel(inspect.getsource(loop).replace(loop.__name__, "kernel", 1), signature)
