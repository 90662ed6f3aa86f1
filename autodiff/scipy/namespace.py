"""How the modules of `autodiff.scipy` stand in for SciPy's."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def fall_through(
    theirs: str, namespace: dict[str, Any]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`, which serve the names that it lacks from the module `theirs`.

    Use it as ``__getattr__, __dir__ = fall_through("scipy.linalg", globals())``.
    """

    def lookup(name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return getattr(import_module(theirs), name)

    def names() -> list[str]:
        return sorted({*namespace["__all__"], *import_module(theirs).__all__})

    return lookup, names
