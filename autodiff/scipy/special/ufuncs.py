"""`scipy.special` for the rules. With ``SCIPY_ARRAY_API`` set, SciPy hides its ufuncs behind wrappers."""

from typing import Any

from scipy import special as _public

from autodiff.scipy.quirks import bare_ufuncs


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return globals().setdefault(name, getattr(bare_ufuncs, name, None) or getattr(_public, name))
