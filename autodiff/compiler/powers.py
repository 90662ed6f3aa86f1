"""Small whole and half powers by multiplication, which is ten times as fast as `pow`.

Array kernels and true loops both take the steps from here, so that they give the same bits.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeVar

Number = TypeVar("Number")


def is_easy_power(exponent: Any) -> bool:
    """Each product may lose half a unit in the last place, which limits the exponent."""
    return 0 < abs(exponent) <= 8 and float(2 * float(exponent)).is_integer()


def power_by_products(apply: Callable[..., Number], base: Number, exponent: float) -> Number:
    """`base` to a positive easy power. ``apply(name, *operands)`` writes one step, and gives its result."""
    whole, half = divmod(exponent, 1)
    factors, square = [apply("root", base)] if half else [], apply("absolute", base) if half else base
    for place in range(int(whole).bit_length()):
        square = apply("square", square) if place else square
        factors += [square] * (int(whole) >> place & 1)
    return reduce(partial(apply, "multiply"), factors)
