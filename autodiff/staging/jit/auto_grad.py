"""`AutoGrad`: gradients of one function, behind an object, for programs that are built that way."""

import logging
import sys
from typing import Any

from autodiff.staging.jit.function import jit
from autodiff.transforms.arguments import Function, derived
from autodiff.transforms.derivatives import grad, value_and_grad
from autodiff.transforms.transformed import Transformed


class AutoGrad:
    """Holds a scalar function, and gives its gradient with respect to its first argument.

    Parameters
    ----------
    verbose : bool
        Whether to log each Program that is compiled: to the logger "autodiff.AutoGrad" if logging is
        set up, and to standard error if not.

    Examples
    --------
    >>> import autodiff as ad
    >>> a = ad.AutoGrad()
    >>> a.set_function(lambda x, scale=1.0: scale * x * x)
    >>> print(*a.gradient_and_value(3.0, scale=2.0), a.get_gradient_jit_fn()(3.0))
    12.0 18.0 6.0
    """

    def __init__(self, verbose: bool = False) -> None:
        self.verbose = verbose
        self._function: Function | None = None
        self._compiled: dict[Any, Function] = {}

    @property
    def backend(self) -> str:
        """What compiles the functions."""
        return "numba"

    def set_function(self, f: Function) -> None:
        """Choose the function. Compiled functions that were handed out keep the one that they had."""
        if not callable(f):
            raise TypeError(f"set_function takes a function, but got {f!r}. Pass f itself, and not f(x).")
        self._function, self._compiled = f, {}

    def gradient(self, variable: Any, **kwargs: Any) -> Any:
        """The gradient at `variable`. Keyword arguments go to the function."""
        return grad(self._get_function())(variable, **kwargs)

    def gradient_and_value(self, variable: Any, has_aux: bool = False, **kwargs: Any) -> tuple[Any, Any]:
        """``(gradient, out)``, or with `has_aux`, ``(gradient, (out, aux))``."""
        return self._gradient_first(has_aux)(variable, **kwargs)

    def get_gradient_jit_fn(self) -> Function:
        """A compiled function that gives the gradient."""
        return self._compile("gradient", grad(self._get_function()))

    def get_gradient_and_value_jit_fn(self, has_aux: bool = False, disable_jit: bool = False) -> Function:
        """A function with the results of `gradient_and_value`, compiled unless `disable_jit` is set."""
        function = self._gradient_first(has_aux)
        return function if disable_jit else self._compile(bool(has_aux), function)

    def _get_function(self) -> Function:
        if self._function is None:
            raise ValueError("This AutoGrad has no function yet. Call set_function(f) first.")
        return self._function

    def _gradient_first(self, has_aux: bool) -> Function:
        return _gradient_and_value(self._get_function(), has_aux)

    def _compile(self, key: Any, function: Function) -> Function:
        if key not in self._compiled:
            compiled = self._compiled[key] = jit(function)
            compiled.on_record = _log if self.verbose else None
        return self._compiled[key]


def _gradient_and_value(f: Function, has_aux: bool) -> Function:
    both = value_and_grad(f, has_aux=has_aux)
    named = derived(lambda *args, **kwargs: both(*args, **kwargs)[::-1], f, "gradient_and_value")
    return Transformed(named, _gradient_and_value, f, has_aux)


def _log(message: str) -> None:
    logger = logging.getLogger("autodiff.AutoGrad")
    logger.setLevel(logging.INFO)
    if logger.hasHandlers():
        logger.info(message)
    else:
        print(message, file=sys.stderr)
