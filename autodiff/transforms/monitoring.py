"""The seam through which `detect_anomaly` sees what enters and leaves a transform. It is idle without it."""

from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any, Protocol, TypeVar, cast

from autodiff.compiler.floating_errors import error_state
from autodiff.core.spaces import Array
from autodiff.core.variable import Variable

F = TypeVar("F", bound=Callable[..., Any])

RESULT = "the result"
"""That of `vmap` or `jit`, which to an open tape is only a step on the way."""


class Monitor(Protocol):
    """What `autodiff.explain.anomaly` provides."""

    def admit(self, value: Array, role: str) -> Array:
        """Begin to follow a value, beneath any Nodes that wrap it."""

    def check(self, values: Sequence[Array], what: str) -> None:
        """Raise if any of these results is not finite."""

    def check_output(self, values: Sequence[Array]) -> None:
        """Hear of the output of a function that is being differentiated."""

    def run(self, call: Callable[[], Any], what: str, part: int | None) -> Any:
        """Make a transform's call. If it is the outermost, check its result, or one part of that."""

    def apply_rule(self, rule: Callable[..., list[Array]], *groups: Sequence[Array]) -> list[Array]:
        """``rule(vectors, out, args)``, where a user's rule sees plain arrays if it would with no monitor."""

    def run_compiled(self, f: Callable[..., Any], args: tuple, kwargs: dict, static: Collection) -> Any:
        """Stand in for the compiled form of `f`."""


monitor: ContextVar[Monitor | None] = ContextVar("monitor", default=None)


def admitted(values: Sequence[Array], role: str) -> Sequence[Array]:
    """The inputs or the seeds of a pass, followed by the monitor if there is one."""
    current = monitor.get()
    return values if current is None else [current.admit(value, role) for value in values]


def role_of(variable: Variable) -> str:
    return "a Variable" if variable.name is None else f"the Variable {variable.name!r}"


def monitored(what: str = "the derivative", part: int | None = None) -> Callable[[F], F]:
    """Mark a function whose result, or ``result[part]``, goes to the user, who knows it as `what`."""

    def decorate(function: F) -> F:
        @wraps(function)
        def boundary(*args: Any, **kwargs: Any) -> Any:
            current, errors = monitor.get(), error_state.get()
            try:
                if current is None:
                    return function(*args, **kwargs)
                return current.run(lambda: function(*args, **kwargs), what, part)
            except KeyboardInterrupt:
                error_state.set(errors)  # it may have struck as an `np.errstate` block was ending
                raise

        return cast(F, boundary)

    return decorate
