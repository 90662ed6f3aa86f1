"""Rules that raise where a convention would decide. The checks are primitives, which `jit` can follow."""

from collections.abc import Sequence

import numpy as np

from autodiff.core.errors import ConventionError
from autodiff.core.node import layers
from autodiff.core.primitive import Primitive
from autodiff.core.progenitor import ENDED
from autodiff.core.spaces import Array
from autodiff.primitives.batching import by_broadcasting
from autodiff.primitives.checks import provided
from autodiff.primitives.kinds import General, Linear, Multilinear, scale
from autodiff.primitives.kinks import Kink, zero_meets_infinity
from autodiff.primitives.reductions import restore_axes
from autodiff.primitives.transposition import Transposer

_WAY_OUT = (
    "Move the point, smooth the function there, or accept a convention with ad.conventions(strict=False)."
)


def _strict_product(a: Array, b: Array, message: str) -> Array:
    if np.any(zero_meets_infinity(a, b)):
        raise ConventionError(message)
    return np.multiply(a, b)


def _unless_on(vector: Array, special: Array, message: str) -> Array:
    if np.any(np.logical_and(special, vector != 0)):
        raise ConventionError(message)
    return np.broadcast_arrays(vector, special)[0].copy()[()]


strict_product: Multilinear = Multilinear(
    _strict_product,
    lambda k, g, *factors, message: strict_product(g, factors[1 - k], message=message),
    batch=by_broadcasting,
)
unless_on: Linear = Linear(
    _unless_on, lambda g, _, special, message: unless_on(g, special, message=message), batch=by_broadcasting
)
"""A tangent or cotangent, provided that it is zero at the special points."""


def _marker(name: str, kind: str) -> General:
    """``marker(x, special)`` is `x`. Through it, a function with no rule of its own declares its kinks."""
    return General(
        lambda x, special: np.broadcast_arrays(x, special)[0].copy()[()],
        lambda tangents, out, x, special: tangents[0],
        lambda g, out, x, special: (g, None),
        name=name,
        batch=by_broadcasting,
        kink=Kink(kind, lambda out, x, special: special),
    )


ranking, interpolation = _marker("ranking", "tie"), _marker("interpolation", "kink")


def strict_scale(vector: Array, slope: Array, name: str, line: str) -> Array:
    """`scale`, with no strong zero to fall back on."""
    if type(slope) is float:
        return scale(vector, slope)
    event = f"A zero meets an infinity or a NaN in the derivative of {name} ({line})"
    return strict_product(vector, slope, message=f"{event}, so a convention would decide.\n{_WAY_OUT}")


class Strict(Primitive):
    """The rules of another primitive, for tangents and cotangents that stay clear of its kinks."""

    differentiable = True

    def __init__(self, primitive: Primitive, kink: Kink, line: str) -> None:
        super().__init__(primitive.function, primitive.name, register=False, batch=primitive.batch)
        self.primitive, self.kink = primitive, kink
        self.message = (
            f"{primitive.name} is at a {kink.kind} ({line}), where it has no derivative, "
            f"so a convention would decide.\n{_WAY_OUT}"
        )

    def _checked(self, vector: Array, special: Array, args: Sequence[Array]) -> Array:
        # A vector may vanish where the kink still counts: where it is itself differentiated, as in
        # abs(x)**2 at 0, and where it is the tangent of a sum of squares that is 0.
        outer = [layer.progenitor for arg in args for layer in layers(arg)]
        if self.name == "length" or any(other.differentiates and other.thread > ENDED for other in outer):
            return provided(vector, np.logical_not(special), ConventionError, self.message)
        return unless_on(vector, special, message=self.message)

    def _of_operands(self, special: Array, args: Sequence[Array], options: dict) -> Array:
        """From the special outputs, the elements of the operands that bear on them."""
        if type(options.get("axis")) is tuple:
            return restore_axes(special, args[0], options["axis"])
        return special if self.batch is by_broadcasting else np.any(special)

    def jvp(self, tangents: Sequence[Array], out: Array, args: Sequence[Array], options: dict) -> Array:
        special = self._of_operands(self.kink.where(out, *args, **options), args, options)
        checked = [None if tangent is None else self._checked(tangent, special, args) for tangent in tangents]
        return self.primitive.jvp(checked, out, args, options)

    def vjp(
        self, g: Array, out: Array, args: Sequence[Array], options: dict, tracked: tuple[bool, ...]
    ) -> Sequence[Array]:
        special = self.kink.where(out, *args, **options)
        g = self._checked(g, special, args)
        shares = self.primitive.vjp(g, out, args, options, tracked)
        # A step function hands nothing on, and a check whose result is unused would be dropped.
        shares = [g * 0.0 if wanted and share is None else share for share, wanted in zip(shares, tracked)]
        if not any(isinstance(layer.progenitor, Transposer) for layer in layers(g)):
            return shares
        # The double-backward trick will send tangents in from this side.
        special = self._of_operands(special, args, options)
        return [None if share is None else self._checked(share, special, args) for share in shares]
