"""Airy functions, the integrals of Fresnel and of sine and cosine, and trigonometry in degrees."""

import math

import numpy as np

from autodiff.primitives.kinds import Rule, chain
from autodiff.scipy.special import ufuncs as special
from autodiff.scipy.special.kinds import Special, with_tangent

_DEGREE = math.pi / 180


def _several(ufunc: np.ufunc, slopes: Rule) -> None:
    """A function of one argument with several results, and ``slopes(out, x)`` with one for each."""
    with_tangent(ufunc, lambda tangents, out, x: tuple([chain(tangents[0], each) for each in slopes(out, x)]))


_several(special.airy, lambda out, z: (out[1], z * out[0], out[3], z * out[2]))
_several(special.fresnel, lambda out, z: (np.sin(0.5 * math.pi * z * z), np.cos(0.5 * math.pi * z * z)))
_several(special.sici, lambda out, x: (np.sinc(x / math.pi), np.cos(x) / x))
_several(special.shichi, lambda out, x: (0.5 * (special.exprel(x) + special.exprel(-x)), np.cosh(x) / x))

Special(special.sindg, x=lambda out, x: _DEGREE * special.cosdg(x))
Special(special.cosdg, x=lambda out, x: -_DEGREE * special.sindg(x))
Special(special.tandg, x=lambda out, x: _DEGREE * (1.0 + out * out))
Special(special.cotdg, x=lambda out, x: -_DEGREE * (1.0 + out * out))
