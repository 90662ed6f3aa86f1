"""`scipy.spatial.transform`. Tracked values go by the Python twins of SciPy's compiled routines."""

from typing import Any

import numpy as np

from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array, holds_nodes
from autodiff.primitives.elementwise import detach
from autodiff.scipy.found_values import with_derivative_of
from autodiff.scipy.namespace import fall_through
from autodiff.scipy.quirks import (
    rigid_transform_compiled,
    rigid_transform_in_python,
    rotation_compiled,
    rotation_in_python,
)
from autodiff.staging.adapt.replacements import replaces
from autodiff.staging.adapt.scipy_calls import in_python, own_code

__getattr__, __dir__ = fall_through("scipy.spatial.transform", globals(), "RigidTransform Rotation Slerp")

for _compiled, _python in (
    (rotation_compiled, rotation_in_python),
    (rigid_transform_compiled, rigid_transform_in_python),
):
    for _name, _routine in vars(_compiled).items():
        if str(getattr(_routine, "__module__", "")).endswith("_cy") and hasattr(_python, _name):
            replaces(_routine)(in_python(getattr(_python, _name)))

# SciPy's forms of the next two take the length of a vector that is 0 at the identity, where fits often
# start. Both are smooth there, as series in the squared length.
_SMALL = 1e-4


@replaces(rotation_in_python.from_rotvec)
def _from_rotvec(rotvec: Any, degrees: bool = False) -> Array:
    half = 0.5 * (np.deg2rad(as_array(rotvec)) if degrees else as_array(rotvec))
    if half.shape[-1:] != (3,):
        raise ValueError(f"Expected `rot_vec` to have shape (..., 3), got {half.shape}")
    square = np.sum(half * half, -1, keepdims=True)
    angle = np.sqrt(np.where(square < _SMALL, 1.0, square))
    ratio = np.where(
        square < _SMALL, np.polyval([-1 / 5040, 1 / 120, -1 / 6, 1], square), np.sin(angle) / angle
    )
    cosine = np.where(square < _SMALL, np.polyval([-1 / 720, 1 / 24, -1 / 2, 1], square), np.cos(angle))
    return np.concatenate([ratio * half, cosine], -1)


@replaces(rotation_in_python.as_rotvec)
def _as_rotvec(quat: Array, degrees: bool = False) -> Array:
    quat = in_python(rotation_in_python.as_quat)(quat, canonical=True)
    square = np.sum(quat[..., :3] * quat[..., :3], -1, keepdims=True)
    sine = np.sqrt(np.where(square < _SMALL, 1.0, square))
    series = np.polyval([5 / 112, 3 / 40, 1 / 6, 1], square)
    rotvec = 2.0 * quat[..., :3] * np.where(square < _SMALL, series, np.arctan2(sine, quat[..., 3:]) / sine)
    return np.rad2deg(rotvec) if degrees else rotvec


@replaces(rotation_in_python._from_matrix_orthogonal)
def _from_orthogonal(matrix: Array) -> Array:
    """SciPy finds the nearest rotation only for a matrix that is not one, so it would miss that step's slope.

    Two turns of Newton's iteration for the nearest rotation supply it.
    """
    nearest = matrix
    for _ in range(2):
        nearest = 0.5 * (nearest + np.linalg.inv(nearest).mT)
    return own_code(rotation_in_python._from_matrix_orthogonal)(with_derivative_of(detach(matrix), nearest))


@replaces(rotation_in_python.pow)
def _power(quat: Array, n: Any) -> Array:
    """SciPy has shortcuts for the powers 0, 1 and -1, which have no slope in the power."""
    if not holds_nodes([n]):
        return own_code(rotation_in_python.pow)(quat, n)
    exact = own_code(rotation_in_python.pow)(detach(quat), detach(n))
    smooth = _from_rotvec(n * _as_rotvec(quat))
    return with_derivative_of(exact, smooth * np.sign(detach(np.sum(smooth * exact, -1, keepdims=True))))
