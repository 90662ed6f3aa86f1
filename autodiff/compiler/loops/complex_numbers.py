"""Complex numbers, as pairs of floats. A routine never sees anything else, so its derivatives need no change.

In memory the imaginary part follows the real one, and strides count floats.
"""

from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.loops.arrays import ArrayBuilder, Reader, Shape, View
from autodiff.compiler.loops.builder import is_same
from autodiff.compiler.loops.statements import Memory, Operand
from autodiff.core.spaces import Array

ON_PAIRS = frozenset(
    "add subtract multiply divide negative positive square conjugate absolute exp sin cos where chain".split()
) | {"stop_gradient", "equal", "not_equal"}
"""The elementwise primitives that have native code for complex numbers."""

_PART_BY_PART = ("add", "subtract", "negative", "positive", "accumulate", "stop_gradient", "single")


class Pair(NamedTuple):
    """The two parts of a complex number, or the two variables that hold them."""

    real: Any
    imag: Any


def as_floats(z: Array) -> Array:
    """An array with one more axis, for the two parts. It may be a Node."""
    if type(z) is np.ndarray and z.dtype.kind == "c":
        return z[..., None].view(z.real.dtype)
    return np.stack([np.real(z), np.imag(z)], -1)


def from_floats(parts: Array) -> Array:
    if type(parts) is np.ndarray and parts.dtype == float and parts.ndim > 1 and parts.flags.c_contiguous:
        return parts.view(complex)[..., 0]
    return parts[..., 0] + 1j * parts[..., 1]


def _is_complex(x: Any) -> bool:
    return type(x) in (Pair, complex)


class ComplexBuilder(ArrayBuilder):
    """Takes a `Pair` wherever it takes an operand."""

    def convert(self, x: Operand, kind: type) -> Operand:
        x = Pair(x.real, x.imag) if type(x) is complex else x
        if kind is complex:
            return x if type(x) is Pair else Pair(super().convert(x, float), 0.0)
        if type(x) is Pair:
            return self.compare("not_equal", x, 0) if kind is bool else super().convert(x.real, kind)
        return super().convert(x, kind)

    # Memory
    def cell(self, kind: type) -> Any:
        return Pair(Memory(float), Memory(float)) if kind is complex else Memory(kind)

    def variable(self, value: Operand) -> Any:
        return (
            Pair(*map(super().variable, self.convert(value, complex)))
            if _is_complex(value)
            else super().variable(value)
        )

    def load(self, memory: Any, index: Operand = None) -> Any:
        return Pair(*map(super().load, memory)) if type(memory) is Pair else super().load(memory, index)

    def store(self, memory: Any, index: Operand, value: Operand) -> None:
        if type(memory) is Pair:
            for cell, part in zip(memory, self.convert(value, complex), strict=True):
                super().store(cell, None, part)
        else:
            super().store(memory, index, value)

    def allocate(self, shape: Shape, dtype: np.dtype) -> View:
        if dtype.kind != "c":
            return super().allocate(shape, dtype)
        parts = super().allocate((*shape, 2), np.dtype(float))
        return View(parts.buffer, 0, tuple(shape), parts.strides[:-1], dtype)

    def fill(self, shape: Shape, dtype: np.dtype, element: Reader) -> View:
        if dtype.kind != "c":
            return super().fill(shape, dtype, element)
        out = self.allocate(shape, dtype)
        with self.each(shape) as indices:
            self.put(out, indices, element(indices))
        return out

    def get(self, x: View, indices: Any, once: bool = False) -> Operand:
        if x.dtype.kind != "c":
            return super().get(x, indices, once)
        address = self.address(x, indices)
        return Pair(self.load(x.buffer, address), self.load(x.buffer, self.plus(address, 1)))

    def put(self, x: View, indices: Any, value: Operand) -> None:
        if x.dtype.kind != "c":
            return super().put(x, indices, value)
        for k, part in enumerate(self.convert(value, complex)):
            self.store(x.buffer, self.plus(self.address(x, indices), k), part)

    # Arithmetic
    def select(self, test: Operand, a: Operand, b: Operand) -> Operand:
        if not (_is_complex(a) or _is_complex(b)):
            return super().select(test, a, b)
        return Pair(*map(super().select, (test, test), self.convert(a, complex), self.convert(b, complex)))

    def compare(self, operation: str, a: Operand, b: Operand) -> Operand:
        if not (_is_complex(a) or _is_complex(b)):
            return super().compare(operation, a, b)
        tests = map(
            super().compare, (operation, operation), self.convert(a, complex), self.convert(b, complex)
        )
        return self.logical({"equal": "and", "not_equal": "or"}[operation], *tests)

    def apply(self, name: str, *operands: Operand, dtype: Any = None) -> Operand:
        if not any(map(_is_complex, operands)) or name in ("equal", "not_equal"):
            return super().apply(name, *operands, dtype=dtype)
        real, pairs = super().apply, [self.convert(x, complex) for x in operands]
        if name == "where":
            return Pair(*[real(name, operands[0], *parts) for parts in zip(*pairs[1:], strict=True)])
        if name in _PART_BY_PART:
            return Pair(*[real(name, *parts) for parts in zip(*pairs, strict=True)])
        z, w = pairs[0], pairs[-1]
        if name == "conjugate":
            return Pair(z.real, real("negative", z.imag))
        if name == "absolute":
            return real("hypot", *z)
        if name == "exp":
            return self.product(
                "multiply", Pair(real("exp", z.real), 0.0), Pair(real("cos", z.imag), real("sin", z.imag))
            )
        if name in ("sin", "cos"):
            sin, cos = real("sin", z.real), real("cos", z.real)
            first, second = (sin, cos) if name == "sin" else (cos, real("negative", sin))
            return Pair(
                real("multiply", first, real("cosh", z.imag)), real("multiply", second, real("sinh", z.imag))
            )
        if name == "divide":
            return self.quotient(z, w)
        return self.product("chain" if name == "chain" else "multiply", z, w)

    def product(self, times: str, z: Pair, w: Pair) -> Pair:
        def combined(sign: str, first: tuple, second: tuple) -> Operand:
            terms = [
                0.0 if is_same(x, 0.0) or is_same(y, 0.0) else self.apply(times, x, y)
                for x, y in (first, second)
            ]
            return terms[0] if is_same(terms[1], 0.0) else self.apply(sign, *terms)

        real = combined("subtract", (z.real, w.real), (z.imag, w.imag))
        return Pair(real, combined("add", (z.imag, w.real), (z.real, w.imag)))

    def quotient(self, z: Pair, w: Pair) -> Pair:
        if is_same(w.imag, 0.0):
            return Pair(*[self.apply("divide", part, w.real) for part in z])
        # Scaled, so that the squares neither overflow nor underflow. The result is the same for any scale.
        scale = self.apply(
            "maximum", *[self.apply("absolute", self.apply("stop_gradient", part)) for part in w]
        )
        scaled = self.apply("conjugate", self.quotient(w, Pair(scale, 0.0)))
        return self.quotient(
            self.product("multiply", z, scaled), Pair(self.product("multiply", w, scaled).real, 0.0)
        )
