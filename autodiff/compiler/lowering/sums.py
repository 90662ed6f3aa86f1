"""Reductions, norms and products, which add into a target that has a stride of 0."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

import numpy as np

from autodiff.compiler.lowering.emitter import BOOL, FLOAT32, FLOAT64, Emitter, is_native
from autodiff.compiler.native.lane_functions import IDENTITIES
from autodiff.compiler.operations import MOST_AXES, Ref, Shape
from autodiff.compiler.program import Instruction
from autodiff.primitives import reductions

REDUCTIONS = {reductions.sum_: "+=", reductions.max_: "max", reductions.min_: "min"}
_ALL = slice(None)
_BEYOND_THE_CACHE = 1 << 22  # elements
_SMALL_PRODUCT = 16384  # multiplications; a call to BLAS pays only above this


def _fold(code: Emitter, target: Ref, terms: Ref, axis: Shape, mode: str) -> Ref:
    kept = iter(range(len(target.shape)))
    spread = target.select([None if k in axis else next(kept) for k in range(len(terms.shape))])
    code.emit("copy", target, code.number(IDENTITIES[mode]))
    code.emit("copy", spread.broadcast(terms.shape), terms, mode=mode)
    return target


@contextmanager
def _total(code: Emitter, step: Instruction) -> Iterator[Ref]:
    """Where to gather a result. A running total in float32 would soon be too large to notice its terms."""
    result = code.result(step)
    total = Ref.new(result.shape, FLOAT64) if result.buffer.dtype == FLOAT32 else result
    yield total
    if total is not result:
        code.emit("copy", result, total)


def _are_doubles(step: Instruction) -> bool:
    values = (*step.operands, *step.results)
    return is_native(*values) and all(value.space.dtype == FLOAT64 for value in values)


def reduce(code: Emitter, step: Instruction) -> bool:
    (value,), mode = step.operands, REDUCTIONS[step.primitive]
    is_count = value.space.dtype == BOOL and mode == "+="
    if not is_native(value, *step.results) or not (value.space.dtype.kind == "f" or is_count):
        return False
    with _total(code, step) as target:
        _fold(code, target, code.ref(value), step.options["axis"], mode)
    return True


def euclidean_norm(code: Emitter, step: Instruction) -> bool:
    if step.options.get("p", 2) != 2 or not _are_doubles(step):
        return False
    x, result = code.ref(step.operands[0]), code.result(step)
    squares = code.emit("square", Ref.new(x.shape, FLOAT64), x)
    total = _fold(code, Ref.new(result.shape, FLOAT64), squares, step.options["axis"], "+=")
    code.emit("sqrt", result, total)
    return True


def norm_scale(code: Emitter, step: Instruction) -> bool:
    if step.options["p"] < 0 or not _are_doubles(step):
        return False
    x, axis, result = code.ref(step.operands[0]), step.options["axis"], code.result(step)
    result = result.select([k for k in range(len(x.shape)) if k not in axis])
    sizes = code.emit("absolute", Ref.new(x.shape, FLOAT64), x)
    size = _fold(code, Ref.new(result.shape, FLOAT64), sizes, axis, "max")
    is_positive = code.emit("greater", Ref.new(size.shape, BOOL), size, code.number(0.0))
    is_finite = code.emit("less", Ref.new(size.shape, BOOL), size, code.number(np.inf))
    is_of_use = code.emit("logical_and", Ref.new(size.shape, BOOL), is_positive, is_finite)
    code.emit("where", result, is_of_use, size, code.number(1.0))
    return True


def einsum(code: Emitter, step: Instruction) -> bool:
    """One loop for each label, as in NumPy when it does not optimise."""
    *terms, output = step.options["subscripts"].replace("->", ",").split(",")
    pairs = zip(terms, step.operands, strict=True)
    lengths = {label: n for term, value in pairs for label, n in zip(term, value.space.shape)}
    shape = tuple(lengths.values())
    has_better_way = step.options["optimize"] or len(terms) > 2
    if step.results[0].space.dtype not in (FLOAT64, FLOAT32) or len(shape) > MOST_AXES:
        return False
    if not is_native(*step.operands) or (has_better_way and prod(shape) > _SMALL_PRODUCT):
        return False

    def spread(ref: Ref, term: str) -> Ref:
        strides = [sum(s for own, s in zip(term, ref.strides) if own == label) for label in lengths]
        return Ref(ref.buffer, ref.offset, shape, tuple(strides))

    factors = [spread(code.ref(value), term) for value, term in zip(step.operands, terms)]
    while len(factors) > 2:
        factors[:2] = [code.emit("multiply", Ref.new(shape, FLOAT64), *factors[:2])]
    with _total(code, step) as out:
        code.emit("copy", out, code.number(0.0))
        code.emit("multiply" if len(factors) == 2 else "copy", spread(out, output), *factors, mode="+=")
    return True


def matmul(code: Emitter, step: Instruction) -> bool:
    space, depth = step.results[0].space, step.operands[0].space.shape[-1]
    count, largest = space.size * depth, max(value.space.size for value in step.operands)
    # A huge matrix times a vector goes at the speed of memory, and gains from fusion with its neighbours.
    suits_us = count <= _SMALL_PRODUCT or _BEYOND_THE_CACHE <= count <= largest
    if space.dtype not in (FLOAT64, FLOAT32) or not suits_us or space.ndim > MOST_AXES - 3:
        return False
    if not is_native(*step.operands):
        return False
    a, b = map(code.ref, step.operands)
    with _total(code, step) as total:
        out = code.emit("copy", total, code.number(0.0))
        if len(b.shape) == 1:
            b, out = b.part((..., None)), out.part((..., None))
        if len(a.shape) == 1:
            a, out = a.part((None, ...)), out.part((..., None, _ALL))
        # out[..., i, j] += a[..., i, k] * b[..., k, j], over the axes i, k, j.
        out = out.part((..., None, _ALL)).broadcast((*out.shape[:-1], depth, out.shape[-1]))
        code.emit("multiply", out, a.part((..., None)), b.part((..., None, _ALL, _ALL)), mode="+=")
    return True
