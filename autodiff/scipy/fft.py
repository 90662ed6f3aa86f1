"""`scipy.fft` with derivatives. On tracked values, its Fourier transforms are those of `numpy.fft`.

`overwrite_x` and `workers` only permit a faster way to the same result, so they change nothing there.

Examples
--------
>>> import numpy as np, autodiff as ad
>>> ad.grad(lambda x: rfft(x)[0].real)(np.zeros(3))
array([1., 1., 1.])
"""

import inspect
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

import numpy as np
import scipy.fft
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, as_inexact, holds_nodes
from autodiff.primitives.kinds import Linear
from autodiff.scipy.namespace import fall_through
from autodiff.transforms.arguments import Function

_FOURIER = "fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn".split()
_REAL = "dct dctn dst dstn idct idctn idst idstn".split()
__all__ = [*_FOURIER, *_REAL]
__getattr__, __dir__ = fall_through("scipy.fft", globals(), "fftshift ifftshift")

_PARTNER = {1: 1, 2: 3, 3: 2, 4: 4}
"""The type of cosine or sine transform whose kernel is the transpose of each type's."""

_HALVED = {("dct", 1): [0, -1], ("dct", 3): [0], ("dst", 3): [-1]}


def _fourier(name: str, given: dict[str, Any]) -> Array:
    if given.get("plan") is not None:
        raise NotImplementedError(f"{name} takes no plan on tracked values. Leave it out.")
    options: dict[str, Any] = {key: given[key] for key in ("n", "axis", "norm") if key in given}
    # SciPy takes one number for a sequence, and without `axes` it takes `s` for the last axes.
    options |= {key: np.ravel(given[key]).tolist() for key in ("s", "axes") if given.get(key) is not None}
    if "axes" not in options and (name.endswith("n") or "axes" in given):
        options["axes"] = range(-len(options["s"]), 0) if "s" in options else None
    return getattr(np.fft, name)(as_array(given["x"]), **options)


def _plain_real(
    x: np.ndarray, name: str, type: int, axis: int, transposed: bool, **options: Any
) -> np.ndarray:
    """The transpose is the partner's transform. Unless orthogonalized, each counts some end points half."""
    transform = getattr(scipy.fft, name)
    if not transposed:
        return transform(x, type, axis=axis, **options)

    def weigh(y: np.ndarray, type: int, factor: float) -> np.ndarray:
        kind = name[-3:], _PARTNER[type] if name[0] == "i" else type
        np.moveaxis(y, axis, 0)[[] if options["orthogonalize"] else _HALVED.get(kind, [])] *= factor
        return y

    doubled = weigh(x.copy(), _PARTNER[type], 2.0)
    return weigh(transform(doubled, _PARTNER[type], axis=axis, overwrite_x=True, **options), type, 0.5)


_real: Linear = Linear(
    _plain_real,
    lambda g, x, transposed, **options: _real(g, transposed=not transposed, **options),
    name="signal_cosine",
)
_real.fresh_shares = True


def _cosine_or_sine(name: str, given: dict[str, Any]) -> Array:
    x, norm, orthogonalize = as_inexact(given["x"]), given.get("norm"), given.get("orthogonalize")
    if name.endswith("n"):
        sizes, named = (None if given.get(key) is None else np.ravel(given[key]) for key in ("s", "axes"))
        axes = range(-(x.ndim if sizes is None else len(sizes)), 0) if named is None else named
        steps = dict(zip(axes, [-1] * len(axes) if sizes is None else sizes, strict=True))
        if len({k % x.ndim for k in axes}) < len(axes):
            raise ValueError("all axes must be unique")
    else:
        steps = {given.get("axis", -1): given.get("n")}
    for axis, n in steps.items():
        axis = normalize_axis_index(axis, x.ndim)
        if n is not None and not (n == -1 and name.endswith("n")):
            if n < 1:
                raise ValueError(f"invalid number of data points ({n}) specified")
            x = x[(slice(None),) * axis + (slice(n),)]
            x = np.pad(x, [(0, (n - m) * (k == axis)) for k, m in enumerate(x.shape)])
        options = {"norm": norm, "orthogonalize": norm == "ortho" if orthogonalize is None else orthogonalize}
        x = _real(
            x, name=name.removesuffix("n"), type=given.get("type", 2), axis=axis, transposed=False, **options
        )
    return x


def stand_in(module: ModuleType, name: str, ours: Callable[[str, dict[str, Any]], Array]) -> Function:
    """One of SciPy's transforms, which turns to ``ours(name, arguments)`` for tracked values."""
    theirs = getattr(module, name)
    signature = inspect.signature(theirs)

    @wraps(theirs, assigned=("__name__", "__qualname__"), updated=())
    def transform(*args: Any, **kwargs: Any) -> Array:
        if not holds_nodes([*args, *kwargs.values()]):
            return theirs(*args, **kwargs)
        return ours(name, signature.bind(*args, **kwargs).arguments)

    transform.__doc__ = f"`{module.__name__}.{name}`, differentiable in `x`."
    return transform


globals().update({name: stand_in(scipy.fft, name, _fourier) for name in _FOURIER})
globals().update({name: stand_in(scipy.fft, name, _cosine_or_sine) for name in _REAL})
