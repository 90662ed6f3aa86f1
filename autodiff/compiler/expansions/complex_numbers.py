"""Complex arrays as two real ones, so that their arithmetic is fused and vectorised like any other.

The formulas are NumPy's, down to the signs of zeros, on which the side of a branch cut depends.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.expansions.terms import Code, Term, new_value
from autodiff.compiler.operations import FLOAT64, MOST_AXES, STORED
from autodiff.compiler.planning.calls import is_planar_length, planar_fft
from autodiff.compiler.program import Instruction, Program, Value
from autodiff.core.primitive import REGISTRY, Primitive
from autodiff.core.spaces import Array
from autodiff.primitives import fft, indexing, linalg, products, reductions, shapes

_COMPLEX = np.dtype(complex)
_LARGEST_SYSTEM = 16
_TRANSFORMS: dict[Primitive, bool] = {
    fft.fft: False,
    fft.rfft: False,
    fft.ifft: True,
    fft.irfft: True,
}  # whether each is an inverse


class Complex(NamedTuple):
    re: Term
    im: Term


def _product(a: Complex, b: Complex, times: Callable[[Term, Term], Term] = Term.__mul__) -> Complex:
    return Complex(times(a.re, b.re) - times(a.im, b.im), times(a.re, b.im) + times(a.im, b.re))


def _quotient(a: Complex, b: Complex) -> Complex:
    """Smith's method, which divides through by the larger part so that nothing overflows."""
    turns = abs(b.re) < abs(b.im)
    large, small = turns.select(b.im, b.re), turns.select(b.re, b.im)
    is_zero = large.code.apply("equal", abs(b.re) + abs(b.im), 0.0)
    ratio = is_zero.select(0.0, small / large)
    scale = 1.0 / is_zero.select(0.0, large + small * ratio)
    re = turns.select(a.re * ratio + a.im, is_zero.select(a.re, a.re + a.im * ratio))
    im = turns.select(a.im * ratio - a.re, is_zero.select(a.im, a.im - a.re * ratio))
    return Complex(re * scale, im * scale)


def _exp(z: Complex) -> Complex:
    code = z.re.code
    code.require(abs(z.re) < 700.0)  # beyond, the modulus may leave the range although a part does not
    modulus = code.apply("exp", z.re)
    return Complex(modulus * code.apply("cos", z.im), modulus * code.apply("sin", z.im))


def _both(name: str, a: Complex, b: Complex) -> Complex:
    return Complex(*[a.re.code.apply(name, x, y) for x, y in zip(a, b)])


_ELEMENTWISE: dict[str, Callable[..., Complex | Term]] = {
    "add": lambda a, b: _both("add", a, b),
    "subtract": lambda a, b: _both("subtract", a, b),
    "multiply": _product,
    "chain": lambda a, b: _product(a, b, lambda x, y: x.code.apply("chain", x, y)),
    "divide": _quotient,
    "square": lambda z: _product(z, z),
    "negative": lambda z: Complex(-z.re, -z.im),
    "conjugate": lambda z: Complex(z.re, -z.im),
    "exp": _exp,
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "absolute": lambda z: z.re.code.apply("hypot", *z),
    "equal": lambda a, b: operator.and_(*_both("equal", a, b)),
    "not_equal": lambda a, b: operator.or_(*_both("not_equal", a, b)),
}
_ON_EACH_PART = {
    *(shapes.reshape, shapes.transpose, shapes.broadcast, shapes.copy, shapes.concatenate, shapes.stack),
    *(shapes.roll, indexing.take, indexing.put, indexing.add_at, reductions.sum_, reductions.cumsum),
}


def split_complex(program: Program) -> Program:
    values = (value for step in program.instructions for value in (*step.operands, *step.results))
    if not any(map(_is_complex, values)):
        return program
    splitter = _Splitter()
    for step in program.instructions:
        if not any(map(_is_complex, (*step.operands, *step.results))):
            splitter.instructions.append(step)
        elif not splitter.split(step):
            splitter.call_on_pairs(step)
    outputs = [splitter.whole(value) for value in program.outputs]
    return Program(program.inputs, splitter.instructions, outputs)


def _is_complex(value: Value) -> bool:
    return value.space.dtype == _COMPLEX


class _Splitter(Code):
    """A complex Value that an instruction `made` is known by its parts, or as pairs on a last axis."""

    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[Value, Complex] = {}
        self.pairs: dict[Value, Value] = {}
        self.made: set[Value] = set()

    def parts_of(self, value: Value) -> Complex:
        if value not in self.parts:
            if value.constant is not None:
                data = np.asarray(value.constant if value.uniform is None else value.uniform, complex)
                halves = [self.term(Value.of(part.copy()[()])) for part in (data.real, data.imag)]
            elif not _is_complex(value):
                same = value.space.dtype == FLOAT64
                re = (
                    self.term(value)
                    if same
                    else self.call(shapes.cast, [value], value.space.shape, dtype=FLOAT64)
                )
                halves = [re, self.term(0.0)]
            else:
                if value not in self.made:
                    self.call_on_pairs(
                        Instruction(shapes.copy, [value], {}, [twin := Value(value.space, value.kind)])
                    )
                pairs = self.term(self.pairs[value if value in self.made else twin])
                halves = [pairs[..., 0], pairs[..., 1]]
            self.parts[value] = Complex(*[half.spread(value.space.shape) for half in halves])
        return self.parts[value]

    def pairs_of(self, value: Value) -> Value:
        if value not in self.pairs:
            self.pairs[value] = self.join([part[..., None] for part in self.parts[value]], -1).value
        return self.pairs[value]

    def whole(self, value: Value) -> Value:
        """The Value itself, for an output."""
        if value not in self.made:
            return value
        result = Value(value.space, value.kind)
        primitive = _on_pairs(shapes.copy, [value.kind], [False])
        self.instructions.append(Instruction(primitive, [self.pairs_of(value)], {}, [result]))
        return result

    def call_on_pairs(self, step: Instruction) -> None:
        """Leave an instruction to NumPy, which sees pairs as the complex numbers that they are in memory."""
        operands = [self.pairs_of(value) if value in self.made else value for value in step.operands]
        kinds = [value.kind if value in self.made else None for value in step.operands]
        for value in filter(_is_complex, step.results):
            self.pairs[value] = new_value((*value.space.shape, 2))
            self.made.add(value)
        results = [self.pairs.get(value, value) for value in step.results]
        primitive = _on_pairs(step.primitive, kinds, [*map(_is_complex, step.results)])
        self.instructions.append(Instruction(primitive, operands, step.options, results))

    def split(self, step: Instruction) -> bool:
        """Write an instruction on real parts, if there is a rule for that."""
        values = (*step.operands, *step.results)
        if len(step.results) != 1 or REGISTRY.get(step.primitive.name) is not step.primitive:
            return False
        if any(v.space.dtype not in (*STORED, _COMPLEX) or v.space.ndim >= MOST_AXES for v in values):
            return False
        (result,), found = step.results, self._rule(step)
        if isinstance(found, Complex):
            self.parts[result] = Complex(*[part.spread(result.space.shape) for part in found])
            self.made.add(result)
        elif found is not None:
            self.define(result, found)
        return found is not None

    def _rule(self, step: Instruction) -> Complex | Term | None:
        primitive, operands, (result,) = step.primitive, step.operands, step.results
        if primitive.name in _ELEMENTWISE and not step.options:
            return _ELEMENTWISE[primitive.name](*map(self.parts_of, operands))
        if primitive in _TRANSFORMS:
            return self._transform(step)
        if not _is_complex(result):
            return None
        if primitive is shapes.cast:
            return self.parts_of(operands[0])
        if primitive.name == "where" and not _is_complex(operands[0]):
            pairs = zip(*map(self.parts_of, operands[1:]))
            return Complex(*[self.apply("where", operands[0], *pair) for pair in pairs])

        def again(*terms: Term | Value) -> Term:
            return self.call(primitive, terms, result.space.shape, **step.options)

        is_linear = primitive in _ON_EACH_PART or (primitive is products.einsum and len(operands) == 1)
        if is_linear and not step.options.get("part"):
            count = getattr(primitive, "operands", None) or len(operands)
            return Complex(
                *[again(*terms, *operands[count:]) for terms in zip(*map(self.parts_of, operands[:count]))]
            )
        if primitive in (products.matmul, products.einsum) and len(operands) == 2:
            a, b = map(self.parts_of, operands)
            if not _is_complex(operands[0]):
                return Complex(again(a.re, b.re), again(a.re, b.im))
            if not _is_complex(operands[1]):
                return Complex(again(a.re, b.re), again(a.im, b.re))
            minus = (-a.im, b.im) if operands[0].space.size < operands[1].space.size else (a.im, -b.im)
            return Complex(again(a.re, b.re) + again(*minus), again(a.re, b.im) + again(a.im, b.re))
        if primitive is linalg.solve and (n := result.space.shape[-2]) <= _LARGEST_SYSTEM:
            a, b = map(self.parts_of, operands)
            matrix = self.join([self.join([a.re, -a.im], -1), self.join([a.im, a.re], -1)], -2)
            *stack, _, m = result.space.shape
            x = self.call(primitive, [matrix, self.join(b, -2)], (*stack, 2 * n, m))
            return Complex(x[..., :n, :], x[..., n:, :])
        return None

    def _transform(self, step: Instruction) -> Complex | Term | None:
        """Each Fourier transform by way of the forward one. With the parts exchanged, that is the inverse."""
        n, axis, is_inverse = step.options["n"], step.options["axis"], _TRANSFORMS[step.primitive]
        space, is_single = step.results[0].space, step.operands[0].space.dtype == np.float32
        if is_single or not is_planar_length(n, space.size // space.shape[axis]):
            return None
        z, before = self.parts_of(step.operands[0]), [slice(None)] * axis
        if step.primitive is fft.irfft:
            re, im = (part[(*before, slice(n // 2 - 1, 0, -1))] for part in z)
            ends = self.term(0.0).spread(z.im[(*before, slice(1))].shape)  # NumPy ignores these two
            inner = z.im[(*before, slice(1, n // 2))]
            z = Complex(self.join([z.re, re], axis), self.join([ends, inner, ends, -im], axis))
        order, results = slice(None, None, -1 if is_inverse else 1), [new_value(z.re.shape) for _ in z]
        self.instructions.append(
            Instruction(planar_fft, [part.value for part in [*z][order]], {"axis": axis}, results)
        )
        scale = {"ortho": n**-0.5, "backward" if is_inverse else "forward": 1 / n}.get(
            step.options["norm"], 1.0
        )
        kept = (*before, slice(step.results[0].space.shape[axis]))
        re, im = (self.term(value)[kept] * scale for value in results[order])
        return re if step.primitive is fft.irfft else Complex(re, im)


def _on_pairs(primitive: Primitive, kinds: Sequence[type | None], gives_pairs: Sequence[bool]) -> Primitive:
    """A primitive that takes pairs for the operands that have a kind here."""

    def as_complex(pairs: np.ndarray, kind: type) -> Array:
        z = (pairs if pairs.strides[-1] == 8 and not primitive.in_place else pairs.copy()).view(complex)[
            ..., 0
        ]
        return z if kind is np.ndarray else kind(z)

    def function(*args: Array, **options: Any) -> Array:
        args = tuple([x if kind is None else as_complex(x, kind) for x, kind in zip(args, kinds)])
        if primitive.in_place and kinds[0] is None:
            args = (np.array(args[0]), *args[1:])
        out = primitive.function(*args, **options)
        parts = zip(out if type(out) is tuple else (out,), gives_pairs)
        results = [np.asarray(x, complex)[..., None].view(float) if flag else x for x, flag in parts]
        return tuple(results) if type(out) is tuple else results[0]

    result = Primitive(function, primitive.name, register=False)
    result.opaque = primitive.opaque
    return result
