"""Ufuncs that have no rule here, from any library. `jit` and `vmap` follow them, and derivatives stop."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn

import numpy as np

from autodiff.core.errors import LostDerivativeError, user_line
from autodiff.core.primitive import Primitive
from autodiff.primitives.batching import by_broadcasting


def no_rule(name: str) -> LostDerivativeError:
    """The error for a derivative that reaches a function we do not know."""
    return LostDerivativeError(
        f"{name} has no derivative yet, and was called on a tracked value ({user_line()}).\n"
        "Write it with other NumPy functions, give it a rule with ad.primitive or ad.custom_gradient, "
        "or pass it ad.stop_gradient(x) if no derivative should flow here."
    )


class _Unknown(Primitive):
    """A function of floats. It claims a derivative, so that it is asked for one and can refuse."""

    differentiable = True

    def _refuse(self, *args: Any) -> NoReturn:
        raise no_rule(self.name)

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
