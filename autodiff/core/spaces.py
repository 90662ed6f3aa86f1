"""Vector spaces: where a value's tangents and cotangents live."""

from functools import lru_cache
from math import prod
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A number, an ndarray or a Node: anything that NumPy's functions take."""

_DOUBLE = {"e": np.float64, "f": np.float64, "F": np.complex128}


class Space:
    """The arrays of one shape and dtype.

    A Space also stands in for a value that a tape did not keep, so a rule may always ask an operand
    for its `shape`, `ndim`, `size` and `dtype`.
    """

    __slots__ = ("dtype", "inexact", "ndim", "shape", "size")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self.ndim, self.size = len(shape), prod(shape)
        self.inexact = dtype.kind in "fc"  # only real and complex values have derivatives

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and self.shape == other.shape and self.dtype == other.dtype

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def zeros(self) -> np.ndarray:
        return np.zeros(self.shape, self.dtype)

    def ones(self) -> Array:
        return np.ones(self.shape, self.dtype) if self.shape else self.dtype.type(1)

    def random(self, generator: np.random.Generator) -> np.ndarray:
        """A standard normal vector."""
        real = generator.standard_normal(self.shape)
        imaginary = 1j * generator.standard_normal(self.shape) if self.dtype.kind == "c" else 0
        return np.asarray(real + imaginary, self.dtype)

    def inner(self, a: Array, b: Array) -> Array:
        """The inner product, with a complex number taken as a pair of reals."""
        return np.sum(np.real(np.conj(a) * b))

    def spread(self, tangent: Array) -> Array:
        """Bring a tangent into this space, broadcasting and casting it as NumPy did its primal."""
        tangent = self._cast(np.float64(tangent) if type(tangent) is float else tangent)
        return tangent if tangent.shape == self.shape else np.broadcast_to(tangent, self.shape)

    def gather(self, cotangent: Array) -> Array:
        """Bring a cotangent into this space: the transpose of `spread`, so it sums over broadcasts."""
        if cotangent.shape != self.shape:
            padded = (1,) * cotangent.ndim + self.shape
            axes = tuple(axis for axis in range(-cotangent.ndim, 0) if padded[axis] != cotangent.shape[axis])
            # NumPy adds rows one by one, and a total in single precision soon stops noticing them.
            wide = _DOUBLE.get(cotangent.dtype.char) if cotangent.size > 512 * self.size else None
            cotangent = cotangent.sum(axes, wide).reshape(self.shape) if self.shape else cotangent.sum()
        return self._cast(cotangent)

    def _cast(self, vector: Array) -> Array:
        if vector.dtype == self.dtype:
            return vector
        return (vector if self.dtype.kind == "c" else vector.real).astype(self.dtype)


space = lru_cache(maxsize=4096)(Space)
"""`Space`, but shared between equal calls, which makes it cheap to keep and to compare."""


def space_of(value: Array) -> Space:
    """The space of a number, an array, a Node or a Space."""
    if type(value) is not np.ndarray and type(known := getattr(value, "space", None)) is Space:
        return known
    try:
        return space(value.shape, value.dtype)
    except AttributeError:
        return space((), np.asarray(value).dtype)
