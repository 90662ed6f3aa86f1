"""What to do about a NaN or an infinity, by the operation that made it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.explain.anomaly.sites import Site, name_of

GIVEN = (
    "It was not finite before any tracked operation saw it. Check the data and the plain NumPy that made it "
    "with np.isfinite, or leave those elements out with np.where. For a mask, a large finite number will do."
)
_LOGARITHMS = ("log", "log2", "log10", "log1p")
_EXPONENTIALS = ("exp", "exp2", "expm1", "sinh", "cosh")
_DIVISIONS = ("divide", "reciprocal", "floor_divide", "remainder", "fmod")
_SUMS = ("add", "subtract", "sum", "cumsum", "add_at", "matmul", "einsum")
_DOMAINS = {
    "arcsin": "from -1 to 1",
    "arccos": "from -1 to 1",
    "arctanh": "strictly between -1 and 1",
    "arccosh": "from 1 upwards",
}
_RESCALE = "Scale the values down, work with their logarithms, or use a wider dtype."
_GUARD = "or select the valid elements with np.where, whose unused branch does no harm."


def for_value(site: Site, inputs: Sequence[Any], value: Any) -> str:
    """The remedy for an operation that made `value` of finite inputs, which are given if they are known."""
    assert site.primitive is not None
    name = name_of(site)
    if site.primitive.opaque:
        return f"The fault is in the code of {name} itself. Call it on these inputs, and mend or guard it."
    if name in _LOGARITHMS and np.isnan(value):
        return (
            "The logarithm of a negative number is not real. Keep its argument positive, as by making it the "
            f"exp of a parameter or by np.maximum(x, tiny), {_GUARD}"
        )
    if name in _LOGARITHMS:
        return (
            "The logarithm of zero is -inf. If a probability underflowed, keep to logarithms (np.logaddexp, "
            "logsumexp, log_softmax). Use xlogy for x * log(x). Otherwise add a small epsilon."
        )
    if name == "sqrt":
        return (
            "The square root of a negative number is not real. If rounding made it negative, use "
            f"np.sqrt(np.maximum(x, tiny)), {_GUARD}"
        )
    if name in _EXPONENTIALS:
        return (
            "The exponential overflowed. Subtract the maximum first, or use np.logaddexp, or logsumexp, "
            "softmax or expit from autodiff.scipy.special."
        )
    if name in _DIVISIONS and inputs and inputs[-1] == 0:
        if inputs[0] == 0 and len(inputs) == 2:
            return (
                "0/0 has no value. Give the limit there with np.where, or add an epsilon to the denominator."
            )
        return f"This is a division by zero. Add a small epsilon to the denominator, {_GUARD}"
    if name == "power" and inputs and np.isnan(value):
        return "A negative base has no real fractional power. Use np.abs(x) ** p, np.cbrt, or complex input."
    if name == "power" and inputs and inputs[0] == 0:
        return f"A negative power of zero is a division by zero. Add a small epsilon to the base, {_GUARD}"
    if name in _DOMAINS:
        return f"The domain of {name} is {_DOMAINS[name]}. Use np.clip to keep its argument just inside."
    if name in ("slogdet", "inv", "solve"):
        return "The matrix is singular, or nearly so. Add a small multiple of the identity."
    if name in _SUMS:
        return f"The sum overflowed, though every term is finite. {_RESCALE}"
    if name in ("multiply", "square", "power", "prod", "cumprod", "p_norm", "cast", *_DIVISIONS):
        return f"The result overflowed its dtype. {_RESCALE}"
    return (
        f"These inputs are outside the domain of {name}, or at a pole, or its result overflowed. "
        f"Move them away from there, {_GUARD}"
    )


def for_derivative(site: Site, inputs: Sequence[Any], step: Primitive | None) -> str:
    """The remedy for a rule that made a fault of finite values, in `step` if that is known."""
    name = name_of(site)
    if site.is_sum:
        return f"Each contribution to the derivative is finite, but their sum overflowed. {_RESCALE}"
    if site.primitive and site.primitive.opaque:
        return f"The custom rule of {name} is at fault. Guard it for these inputs, and try ad.check_grads."
    if step is not None and step.name == "chain":
        return f"Each factor of the chain rule is finite, but their product overflowed. {_RESCALE}"
    if name in ("sqrt", "cbrt", "power") and inputs and inputs[0] == 0:
        slope = "The slope" if site.modes in (("forward",), ("reverse",)) else "This derivative"
        return (
            f"{slope} of {name} is infinite at 0. Add a small epsilon, as in np.sqrt(x + 1e-12). For a "
            "length, np.linalg.norm and np.hypot have the derivative 0 there."
        )
    if name == "power" and inputs and np.real(inputs[0]) < 0:
        return (
            "The derivative in the exponent needs the logarithm of the base, which is negative. Use "
            "np.abs(x) ** p, or ad.stop_gradient on the exponent."
        )
    if name in _DOMAINS:
        return f"The slope of {name} is infinite at the edge of its domain. Use np.clip to stay just inside."
    if name in (*_LOGARITHMS, *_DIVISIONS):
        return f"The slope of {name} is unbounded near 0. Add a small epsilon there, {_GUARD}"
    if name in (*_SUMS, *_EXPONENTIALS, "multiply", "square", "power", "prod", "cumprod", "cast", "take"):
        return f"The derivative overflowed its dtype. {_RESCALE}"
    return (
        f"{name} has no finite derivative at these inputs. Move them away from there (for a matrix, add a "
        "small multiple of the identity, or separate repeated values), or use ad.custom_gradient."
    )
