"""The kinds of primitive. Each kind derives both modes from the one rule that a primitive declares.

Rules are written with NumPy's functions, so they can be differentiated in turn. They need not undo
broadcasting or casting: the passes bring whatever a rule returns into the right space.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.core.spaces import Array, space_of
from autodiff.primitives.batching import BatchRule, by_broadcasting, derived_for_linear
from autodiff.primitives.formulas import Formula, symbols, trace_formula
from autodiff.primitives.kinks import Kink
from autodiff.primitives.transposition import transpose_map

Rule = Callable[..., Any]

LARGE = 1 << 15
"""From this many elements, a pass over an array costs more than finding out that it is not needed."""


def or_zeros(vector: Array, like: Array) -> Array:
    """A tangent or cotangent, with a symbolic zero made real."""
    return space_of(like).zeros() if vector is None else vector


def scale(vector: Array, partial: Array) -> Array:
    """Multiply a tangent or cotangent by a partial derivative, as cheaply as that partial allows."""
    if type(partial) is float and partial and partial - partial == 0:
        return vector if partial == 1.0 else vector * partial
    return chain(vector, partial)


class Elementwise(Primitive):
    """A function of single elements, with one partial derivative per argument.

    A partial is ``lambda out, *args: ...`` with no Python branch in it, or None for an argument that
    has no derivative. `kink` says where a convention stands in for the partials, and
    ``singular(out, *args)`` where one of them is infinite, which is at some value of the argument
    `singular_in`. If the function has a pole or a root there, ``in_powers(*args)`` can write it with
    `np.power` or `np.log`, so that limits can be taken through it.
    """

    differentiable = fresh_shares = True
    in_powers: Rule | None = None
    singular_in = -1

    def __init__(
        self,
        function: Rule,
        *partials: Rule | None,
        name: str | None = None,
        kink: Kink | None = None,
        singular: Rule | None = None,
    ) -> None:
        super().__init__(function, name, not self.opaque, by_broadcasting)
        self.partials, self.product, self.kink, self.singular = partials, scale, kink, singular
        self.watched = bool(singular or (kink and kink.convention))
        self.jumps = bool(kink and kink.convention == "side")
        self._needs: dict[tuple[bool, ...], tuple[bool, Sequence[bool]]] = {}

    def formula(self, position: int) -> Formula:
        """One partial as an expression, in which symbol 0 is the output and the arguments follow."""
        return trace_formula(self._partial(position), 1 + len(self.partials))

    def _partial(self, position: int) -> Rule:
        partial = self.partials[position]
        if partial is None:
            raise TypeError(
                f"{self.name} has no derivative with respect to its argument {position}, which is tracked.\n"
                "Pass a plain value, or ad.stop_gradient(x), there."
            )
        return partial

    def needs(self, tracked: tuple[bool, ...]) -> tuple[bool, Sequence[bool]]:
        if tracked not in self._needs:
            read = set().union(*[symbols(self.formula(k)) for k, wanted in enumerate(tracked) if wanted])
            self._needs[tracked] = 0 in read, [1 + k in read for k in range(len(tracked))]
        return self._needs[tracked]

    def is_linear(self, tracked: tuple[bool, ...]) -> bool:
        reads_out, reads = self.needs(tracked)
        is_step = any(wanted and self.formula(k) == 0.0 for k, wanted in enumerate(tracked))
        return not (reads_out or is_step or any(a and b for a, b in zip(reads, tracked, strict=True)))

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        total = None
        for position, tangent in enumerate(tangents):
            if tangent is not None:
                term = self.product(tangent, self._partial(position)(out, *args))
                total = term if total is None else total + term
        return total

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        shares: list[Array] = []
        for partial, wanted in zip(self.partials, tracked):
            slope = partial(out, *args) if wanted else 0.0  # type: ignore[misc]
            shares.append(None if type(slope) is float and not slope else self.product(g, slope))
        return shares


def _has_nan(x: Array) -> bool:
    """Faster than ``np.isnan(x).any()``: a NaN shows in a sum of squares, and in a maximum."""
    if x.ndim:
        x = np.vdot(x, x) if x.size < 2000 else x.max()  # on longer arrays BLAS would wake its threads
    return x != x


def _is_harmless(factor: Array, other: Array, dtype: np.dtype) -> bool:
    """Whether a factor is one number throughout, with which no zero can meet an infinity or a NaN."""
    factor = np.asarray(factor)
    if any(factor.strides):
        return False
    number = dtype.type(factor.flat[0])
    return np.isfinite(number) and (number != 0 or space_of(other).dtype == bool)


def _chain(a: Array, b: Array) -> Array:
    """``a * b``, where an exact zero beats an infinity or a NaN."""
    product = np.multiply(a, b)
    if product.size >= LARGE and (_is_harmless(a, b, product.dtype) or _is_harmless(b, a, product.dtype)):
        return product
    if not _has_nan(product):
        return product
    return np.where((a == 0) | (b == 0), product.dtype.type(0), product)[()]


chain = Elementwise(_chain, lambda out, a, b: b, lambda out, a, b: a)
"""The product in the chain rule. Its zero is strong, so an unused branch cannot poison a result."""


class Linear(Primitive):
    """A function that is linear in its first `operands` arguments together. The rest are indices.

    ``transpose(g, *args, **options)`` sees only the Spaces of the linear arguments. It returns a
    cotangent, or a sequence of them when `operands` is not 1 (None means that all are linear).
    """

    differentiable = True

    def __init__(
        self,
        function: Rule,
        transpose: Rule,
        operands: int | None = 1,
        in_place: bool = False,
        name: str | None = None,
        batch: BatchRule = derived_for_linear,
    ) -> None:
        is_ufunc = isinstance(function, np.ufunc)
        super().__init__(function, name, not self.opaque, by_broadcasting if is_ufunc else batch)
        self.transpose, self.operands, self.in_place = transpose, operands, in_place

    def needs(self, tracked: tuple[bool, ...]) -> tuple[bool, Sequence[bool]]:
        linear = self.operands or len(tracked)
        return False, (False,) * linear + (True,) * (len(tracked) - linear)

    def is_linear(self, tracked: tuple[bool, ...]) -> bool:
        return True

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        linear = self.operands or len(args)
        return self(*map(or_zeros, tangents[:linear], args), *args[linear:], **options)

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        shares = self.transpose(g, *args, **options)
        return (shares,) if self.operands == 1 else shares


class Multilinear(Primitive):
    """A product: linear in each argument while the others are held.

    ``transpose(position, g, *args, **options)`` gives the cotangent of one argument, of which it may
    read only the Space. That cotangent is a new array.
    """

    differentiable = fresh_shares = True

    def __init__(
        self, function: Rule, transpose: Rule, name: str | None = None, batch: BatchRule | None = None
    ) -> None:
        super().__init__(function, name, not self.opaque, batch)
        self.transpose = transpose

    def needs(self, tracked: tuple[bool, ...]) -> tuple[bool, Sequence[bool]]:
        count = sum(tracked)
        return False, [count > wanted for wanted in tracked]

    def is_linear(self, tracked: tuple[bool, ...]) -> bool:
        return sum(tracked) == 1

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        total = None
        for k, tangent in enumerate(tangents):
            if tangent is not None:
                term = self(*args[:k], tangent, *args[k + 1 :], **options)
                total = term if total is None else total + term
        return total

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        return [
            self.transpose(k, g, *args, **options) if wanted else None for k, wanted in enumerate(tracked)
        ]


class General(Primitive):
    """Any other function. It declares a JVP or a VJP, and the other is the transpose of that.

    ``jvp(tangents, out, *args, **options)`` gets None for the tangent of an untracked argument.
    ``vjp(g, out, *args, **options)`` returns a tuple of cotangents. A function may return a plain
    tuple of arrays, and then `out`, `g` and the result of `jvp` are tuples too, with None for zero.
    `linear_in` lists the positions in which the function is linear while the others are held.
    `fresh_shares` promises that the cotangents are new arrays, which then need no copy.
    """

    differentiable = True

    def __init__(
        self,
        function: Rule,
        jvp: Rule | None = None,
        vjp: Rule | None = None,
        linear_in: tuple[int, ...] = (),
        name: str | None = None,
        batch: BatchRule | None = None,
        fresh_shares: bool = False,
        kink: Kink | None = None,
        singular: Rule | None = None,
    ) -> None:
        super().__init__(function, name, not self.opaque, batch)
        self.fresh_shares, self.kink, self.singular = fresh_shares, kink, singular
        self.watched = bool(singular or (kink and kink.convention))
        self.jvp_rule, self.vjp_rule, self.linear_in = jvp, vjp, linear_in

    def is_linear(self, tracked: tuple[bool, ...]) -> bool:
        return sum(tracked) == 1 and tracked.index(True) in self.linear_in

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        if self.jvp_rule is not None:
            return self.jvp_rule(tuple(tangents), out, *args, **options)
        return jvp_from_vjp(self, tangents, out, args, options)

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        if self.vjp_rule is not None:
            return self.vjp_rule(g, out, *args, **options)
        return vjp_from_jvp(self, g, out, args, options, tracked)


def kind_of(primitive: Primitive) -> str:
    """One of "elementwise", "linear", "multilinear", "general" and "discrete"."""
    if not primitive.differentiable:
        return "discrete"
    if isinstance(primitive, Elementwise):
        return "elementwise"
    if isinstance(primitive, Linear):
        return "linear"
    return "multilinear" if isinstance(primitive, Multilinear) else "general"


def jvp_from_vjp(
    primitive: Primitive,
    tangents: Sequence[Array],
    out: Array,
    args: Sequence[Array],
    options: dict,
    check: bool = False,
) -> Array:
    """The double-backward trick: a VJP is linear in its cotangent, and its transpose is the JVP."""
    several, tracked = type(out) is tuple, tuple([tangent is not None for tangent in tangents])

    def pullback(gs: Sequence[Array]) -> Sequence[Array]:
        shares = primitive.vjp(gs if several else gs[0], out, args, options, tracked)
        triples = zip(shares, args, tracked, strict=False)
        return [space_of(arg).gather(s) if wanted and s is not None else None for s, arg, wanted in triples]

    results = transpose_map(
        pullback, [space_of(part) for part in (out if several else [out])], tangents, check
    )
    return results if several else results[0]


def vjp_from_jvp(
    primitive: Primitive,
    g: Array,
    out: Array,
    args: Sequence[Array],
    options: dict,
    tracked: tuple[bool, ...],
    check: bool = False,
) -> Sequence[Array]:
    """Transposition: a JVP is linear in its tangents, and its transpose is the VJP."""
    several = type(out) is tuple

    def pushforward(tangents: Sequence[Array]) -> Sequence[Array]:
        results = primitive.jvp(tangents, out, args, options)
        pairs = zip(results, out, strict=True) if several else [(results, out)]
        return [None if tangent is None else space_of(part).spread(tangent) for tangent, part in pairs]

    spaces = [space_of(arg) if wanted else None for arg, wanted in zip(args, tracked, strict=True)]
    return transpose_map(pushforward, spaces, g if several else [g], check)
