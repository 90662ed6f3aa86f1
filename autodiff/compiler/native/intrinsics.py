"""What Python cannot say to numba: raw memory, atomic operations and calls by address."""

from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from autodiff.compiler.native.lanes import WORD, Cell, Lanes, at, constant, load, loop, store, word
from autodiff.compiler.operations import FLOAT64

real, whole = types.float64, types.int64


def define(signature: Any, emit: Callable[..., Any]) -> Any:
    """A function for kernels to call, whose code is ``emit(builder, *arguments)``."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        result = emit(builder, *args)
        return context.get_dummy_value() if result is None else result

    # numba reads the number of arguments from the signature of the typing function.
    names = ", ".join(f"a{k}" for k in range(len(signature.args)))
    return intrinsic(eval(f"lambda _, {names}: typed", {"typed": (signature, generate)}))


def _cell(builder: Any, address: Any, index: Any) -> Any:
    return builder.inttoptr(at(builder, address, index, 8), WORD.as_pointer())


def _poke(builder: Any, address: Any, index: Any, value: Any) -> None:
    builder.store_atomic(value, _cell(builder, address, index), "release", 8)


def _swap(builder: Any, address: Any, expected: Any, value: Any) -> Any:
    return builder.extract_value(
        builder.cmpxchg(_cell(builder, address, word(0)), expected, value, "seq_cst"), 1
    )


def _call(builder: Any, function: Any, *words: Any) -> Any:
    """A C function of at most three words ignores those that it does not take."""
    return builder.call(builder.inttoptr(function, ir.FunctionType(WORD, [WORD] * 3).as_pointer()), words)


MEMORY = {
    "word": define(whole(whole, whole), lambda builder, *place: builder.load(_cell(builder, *place))),
    "fetch_real": define(real(whole), lambda builder, address: load(builder, address, FLOAT64).value),
    "deposit_real": define(
        types.void(whole, real), lambda builder, to, x: store(Lanes(builder, x), to, FLOAT64)
    ),
    "peek": define(
        whole(whole, whole), lambda builder, *place: builder.load_atomic(_cell(builder, *place), "acquire", 8)
    ),
    "poke": define(types.void(whole, whole, whole), _poke),
    "swap": define(types.boolean(whole, whole, whole), _swap),
    "call": define(whole(*[whole] * 4), _call),
}


def _vectors(builder: Any, count: Any, *starts: Any) -> Iterator[list[Any]]:
    """Emit a loop over at least one vector of four, and yield its address in each array."""
    with loop(builder, count) as k:
        yield [at(builder, start, k, 32) for start in starts]


def _four(builder: Any, address: Any) -> Lanes:
    return load(builder, address, FLOAT64, 4)


def _add_multiple(builder: Any, to: Any, factor: Any, source: Any, count: Any) -> None:
    factors = Lanes(builder, factor).pick([0] * 4)
    for own, other in _vectors(builder, count, to, source):
        store(factors.intrinsic("fmuladd", _four(builder, other), _four(builder, own)), own, FLOAT64)


def _divide_by(builder: Any, to: Any, divisor: Any, count: Any) -> None:
    for (own,) in _vectors(builder, count, to):
        store(_four(builder, own) / Lanes(builder, divisor).pick([0] * 4), own, FLOAT64)


def _exchange(builder: Any, a: Any, b: Any, count: Any) -> None:
    for places in _vectors(builder, count, a, b):
        for values, place in zip([_four(builder, place) for place in places], places[::-1]):
            store(values, place, FLOAT64)


def _dot(builder: Any, a: Any, b: Any, count: Any) -> Any:
    total = Cell(constant(builder, 0.0, 4))
    for x, y in _vectors(builder, count, a, b):
        total.set(total.get() + _four(builder, x) * _four(builder, y))
    return total.get().fold(Lanes.__add__).value


def _butterfly(builder: Any, a: Any, b: Any, root: Any) -> None:
    """``a, b = a + root * b, a - root * b``, where each of a and b is four real parts and four imaginary."""
    places = [builder.add(start, word(offset)) for start in (a, b) for offset in (0, 32)]
    a_re, a_im, b_re, b_im = (_four(builder, place) for place in places)
    cos, sin = (load(builder, builder.add(root, word(offset)), FLOAT64, 4, 0) for offset in (0, 8))
    re, im = cos.intrinsic("fmuladd", b_re, -(sin * b_im)), cos.intrinsic("fmuladd", b_im, sin * b_re)
    for values, place in zip((a_re + re, a_im + im, a_re - re, a_im - im), places):
        store(values, place, FLOAT64)


VECTORS = {
    "butterfly": define(types.void(whole, whole, whole), _butterfly),
    "add_multiple": define(types.void(whole, real, whole, whole), _add_multiple),
    "divide_by": define(types.void(whole, real, whole), _divide_by),
    "exchange": define(types.void(whole, whole, whole), _exchange),
    "dot": define(real(whole, whole, whole), _dot),
}
"""Work on arrays of float64. A count is of vectors of four, and must be at least 1."""
