"""Reductions, norms and products, which add into a target that has a stride of 0."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod, sqrt
from string import ascii_uppercase

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.compiler.lowering import arithmetic
from autodiff.compiler.lowering.emitter import Emitter, is_native
from autodiff.compiler.native.lane_functions import IDENTITIES
from autodiff.compiler.operations import BOOL, FLOAT32, FLOAT64, MOST_AXES, Ref, Shape
from autodiff.compiler.program import Instruction, Program, Value
from autodiff.primitives import elementwise, indexing, products, reductions

REDUCTIONS = {reductions.sum_: "+=", reductions.max_: "max", reductions.min_: "min"}
_THIN = 16  # with a side this short, packing the factors costs more than it gains
_SMALL_MATRIX = 8192  # elements; the factors of a product with one such matrix need no packing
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


def any_or_all(code: Emitter, step: Instruction) -> bool:
    value, options = step.operands[0], step.options
    named = dict(zip(("a", "axis"), options["args"])) | dict(options["kwargs"])
    if options["places"] != (0,) or len(options["args"]) > 2 or not is_native(value) or not value.space.size:
        return False
    if named.keys() - {"a", "axis", "keepdims"}:
        return False
    rank = value.space.ndim
    axes = normalize_axis_tuple(range(rank) if named.get("axis") is None else named["axis"], rank or 1)
    truths = code.emit("not_equal", Ref.new(value.space.shape, BOOL), code.ref(value), code.number(0.0))
    total = Ref.new(tuple([n for k, n in enumerate(truths.shape) if k not in axes]), FLOAT64)
    _fold(code, total, truths, axes, "max" if step.primitive.name == "any" else "min")
    code.emit("copy", code.result(step)._replace(shape=total.shape, strides=total.strides), total)
    return True


def convolve(code: Emitter, step: Instruction) -> bool:
    """Each result is a window on the longer factor, padded with zeros, times the shorter one reversed."""
    if not (code.for_kernels and _are_doubles(step)):
        return False
    (short, long), (length,) = (
        sorted(map(code.ref, step.operands), key=lambda ref: ref.shape),
        step.results[0].space.shape,
    )
    (m,), (n,), zero = short.shape, long.shape, code.number(0.0)
    first = step.options["start"] - m + 1  # of the longer factor's places, in the first window
    padded = code.emit("copy", Ref.new((length + m - 1,), FLOAT64), zero)
    low, high = max(first, 0), max(min(first + length + m - 1, n), first, 0)
    code.emit("copy", padded.part((slice(low - first, high - first),)), long.part((slice(low, high),)))
    # The padding must meet no infinity.
    strays = code.emit("copy", Ref.new((), FLOAT64), zero)
    code.emit("subtract", strays.broadcast((m,)), short, short, mode="+=")
    code.emit("assumption", strays, zero, mode="guard")
    out = code.emit("copy", code.result(step), zero).part((slice(None), None)).broadcast((length, m))
    windows = Ref(padded.buffer, 0, (length, m), (1, 1))
    code.emit("multiply", out, windows, short.part((slice(None, None, -1),)), mode="+=")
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


def _terms(step: Instruction) -> tuple[list[str], str]:
    """The labels of each factor of a product and of its result, as in `einsum`."""
    if step.primitive is products.einsum:
        *terms, output = step.options["subscripts"].replace("->", ",").split(",")
        return terms, output
    (a, b), rank = (value.space.ndim for value in step.operands), step.results[0].space.ndim
    stack = ascii_uppercase[:rank]
    if step.primitive is elementwise.multiply:
        return [stack[rank - a :], stack[rank - b :]], stack
    row, column = "i" * (a > 1), "j" * (b > 1)
    stack = stack[len(row + column) :]
    left, right = (stack[len(stack) - max(ndim - 2, 0) :] for ndim in (a, b))
    return [f"{left}{row}k", f"{right}k{column}"], stack + row + column


def _lengths(step: Instruction) -> dict[str, int]:
    """The length of each label. The result comes last, since a factor may be broadcast."""
    terms, output = _terms(step)
    pairs = zip([*terms, output], [*step.operands, *step.results], strict=True)
    return {label: n for term, value in pairs for label, n in zip(term, value.space.shape)}


def _is_native_product(code: Emitter, step: Instruction) -> bool:
    """Whether a product is better as a statement than as a call to BLAS."""
    dtype = step.results[0].space.dtype
    if dtype not in (FLOAT64, FLOAT32) or not is_native(*step.operands, *step.results):
        return False
    lengths = _lengths(step)
    if len(lengths) > MOST_AXES:
        return False
    if prod(lengths.values()) <= _SMALL_PRODUCT or step.primitive is elementwise.multiply:
        return True
    if step.primitive is products.einsum and not step.options["optimize"]:
        return len(step.operands) <= 2
    if len(step.operands) > 2 or not code.for_kernels:
        return False
    sides = [set(term) for term in (*_terms(step)[0], _terms(step)[1])]
    stack = set.intersection(*sides)
    if step.primitive is products.matmul:
        stack |= set(ascii_uppercase)
    sizes = [prod([lengths[label] for label in side - stack]) for side in sides]
    # For sides m, k and n these are mk, kn and mn, in some order.
    first, second, last = sorted(sizes)
    shortest = sqrt(first * second / last)
    is_one_matrix = step.primitive is products.matmul and step.operands[1].space.ndim == 2
    return shortest <= 1 or (first <= _SMALL_MATRIX and (shortest <= _THIN or not is_one_matrix))


def add_product(code: Emitter, step: Instruction, target: Ref) -> None:
    """Add a product into `target`, with one loop for each label."""
    (terms, output), lengths = _terms(step), _lengths(step)
    order = [*output[:-1], *[label for label in lengths if label not in output], *output[-1:]]
    shape = tuple([lengths[label] for label in order])

    def spread(ref: Ref, term: str) -> Ref:
        axes = list(zip(term, ref.shape, ref.strides))
        strides = [sum(s for own, n, s in axes if own == label and n > 1) for label in order]
        return Ref(ref.buffer, ref.offset, shape, tuple(strides))

    factors = [spread(code.ref(value), term) for value, term in zip(step.operands, terms)]
    while len(factors) > 2:
        factors[:2] = [code.emit("multiply", Ref.new(shape, FLOAT64), *factors[:2])]
    code.emit("multiply" if len(factors) == 2 else "copy", spread(target, output), *factors, mode="+=")


def product(code: Emitter, step: Instruction) -> bool:
    if not _is_native_product(code, step):
        return False
    with _total(code, step) as total:
        add_product(code, step, code.emit("copy", total, code.number(0.0)))
    return True


def add(code: Emitter, step: Instruction) -> bool:
    """A sum of which one term is a deferred product."""
    for position, value in enumerate(step.operands):
        if value in code.deferred:
            other, space = step.operands[1 - position], step.results[0].space
            if other.space == space:
                target = code.writable(step, 1 - position)
            else:
                target = code.emit("copy", code.result(step), code.ref(other))
            add_product(code, code.deferred[value], target)
            return True
    return arithmetic.elementwise(code, step)


def defer_products(code: Emitter, program: Program) -> None:
    """Find the products that are only added to something. They can go straight into that."""
    readers = program.count_reads()
    makers: dict[Value, Instruction] = {}
    for now, step in enumerate(program.instructions):
        primitive, operands = step.primitive, step.operands
        if primitive in (products.matmul, products.einsum, elementwise.multiply):
            if readers[step.results[0]] == 1 and step.results[0].space.ndim:
                makers[step.results[0]] = step
            continue
        if primitive is elementwise.add:
            terms = [v for v in operands if v in makers and v.space == step.results[0].space]
            terms = [v for v in terms if not _is_elementwise(makers[v])]
        elif primitive is indexing.add_at and len(operands) == 2 and operands[1] in makers:
            part = Ref.new(operands[0].space.shape, FLOAT64).part(step.options["index"])
            terms = [operands[1]] if part.shape == operands[1].space.shape else []
        else:
            continue
        for term in terms[-1:]:
            if _are_doubles(makers[term]) and _is_native_product(code, makers[term]) and _adds_natively(step):
                code.deferred[term] = makers[term]
                code.last_read |= {v: max(now, code.last_read[v]) for v in makers[term].operands}


def _is_elementwise(step: Instruction) -> bool:
    """Whether a product is best left to fusion. An outer product is not."""
    sizes = [value.space.size for value in step.operands]
    return (
        step.primitive is elementwise.multiply
        and prod(sizes) * (min(sizes) > 1) != step.results[0].space.size
    )


def _adds_natively(step: Instruction) -> bool:
    return is_native(*step.operands) and step.results[0].space.dtype == FLOAT64
