"""Functions that have no rule here, from any library. Derivatives stop at them with an error.

`jit` and `vmap` still follow an elementwise ufunc. Anything else runs on plain values.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.core.snapshots import same_bits
from autodiff.numpy.conversion import TRACKABLE, reveal
from autodiff.primitives.batching import by_broadcasting

REFUSALS: dict[Callable[..., Any], str] = {}
"""The functions that refuse a value with a derivative: the reason, and the way out."""


def missing_rule(message: str) -> LostDerivativeError:
    """A refusal that is marked as being for want of a rule."""
    vars(error := LostDerivativeError(message))["lacks_rule"] = True
    return error


def lacks_rule(error: BaseException) -> bool:
    return "lacks_rule" in vars(error)


def _no_rule(name: str) -> LostDerivativeError:
    """The error for a derivative that reaches a function we do not know."""
    return missing_rule(
        f"{name} has no derivative yet, and was called on a tracked value ({user_line()}).\n"
        "Write it with other NumPy functions, give it a rule with ad.primitive or ad.custom_gradient, "
        "or pass it ad.stop_gradient(x) if no derivative should flow here."
    )


class _Unknown(Primitive):
    """A function of floats. It claims a derivative, so that it is asked for one and can refuse."""

    differentiable = True

    def _refuse(self, *args: Any) -> NoReturn:
        raise _no_rule(self.name)

    jvp = vjp = needs = _refuse  # type: ignore[assignment]


@lru_cache(maxsize=1024)
def follow(ufunc: np.ufunc) -> Callable[..., Any] | None:
    """An elementwise ufunc as a primitive. One that calls Python, as `np.frompyfunc` makes, is none."""
    results = {code for loop in ufunc.types for code in loop.partition("->")[2]} - {"O"}
    if ufunc.signature or not results:
        return None
    kind = Primitive if results.isdisjoint(np.typecodes["AllFloat"]) else _Unknown
    # Behind a lambda, the compiler cannot take it for a ufunc of NumPy's that has the same name.
    return kind(lambda *args: ufunc(*args), ufunc.__name__, register=False, batch=by_broadcasting)


def on_plain_values(function: Callable[..., Any], name: str, args: Sequence[Any], kwargs: dict) -> Any:
    """Run a function that we do not implement. That is only right if no derivative is at stake."""
    lent: list[tuple[Any, np.ndarray, np.ndarray]] = []

    def plain(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(plain, value))
        if not isinstance(value, TRACKABLE):
            return value
        contents = reveal(value, name)
        if type(contents) is not np.ndarray:
            return contents
        lent.append((value, contents, contents.copy("K")))
        return lent[-1][2]

    try:
        args, kwargs = plain(tuple(args)), {key: plain(value) for key, value in kwargs.items()}
    except LostDerivativeError:
        if function not in REFUSALS:
            raise _no_rule(name) from None
        message = f"{name} cannot take a tracked value ({user_line()}).\n{REFUSALS[function]}"
        raise LostDerivativeError(message) from None
    kwargs.pop("like", None)
    result = function(*args, **kwargs)
    for owner, before, after in lent:
        if not same_bits(before, after):
            owner[...] = after
        if result is after and isinstance(owner, Node):
            result = owner
    return result
