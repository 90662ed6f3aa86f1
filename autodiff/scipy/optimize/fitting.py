"""Least squares: a minimum of the sum of squared residuals, or of a robust loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from autodiff.core.primitive import settle
from autodiff.core.spaces import Array
from autodiff.numpy.conversion import as_array
from autodiff.primitives.elementwise import detach
from autodiff.scipy.optimize.answers import (
    answer_in,
    arguments_in,
    follow,
    function_in,
    reach_in,
    with_fields,
)
from autodiff.scipy.optimize.minima import Minimum, limits_in, product
from autodiff.transforms.arguments import Function
from autodiff.transforms.special_points.inner_passes import push

_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}
_WIDEST = 64  # the Jacobian at the answer takes a pass for each unknown, whether it is used or not


class Squares(Minimum):
    def __init__(self, function: Function, args: tuple, given: Mapping[str, Any]) -> None:
        super().__init__(function, args, limits_in(given.get("bounds"), are_pairs=False))
        self.loss, self.scale = given.get("loss", "linear"), given.get("f_scale", 1.0)
        self.kwargs = given.get("kwargs") or {}

    def residuals(self, x: Array) -> Array:
        return settle(np.ravel(as_array(self.function(x, *self.args, **self.kwargs))))

    def objective(self, x: Array) -> Array:
        z = (self.residuals(x) / self.scale) ** 2
        return 0.5 * self.scale**2 * np.sum(self.loss(z)[0] if callable(self.loss) else _LOSSES[self.loss](z))

    def jacobian(self, y: Array) -> Array | None:
        """That of the residuals, if it is what SciPy reports and is cheap enough."""
        if self.loss != "linear" or y.size > _WIDEST:
            return None
        return np.stack([push(self.residuals, [settle(y)], [unit])[1] for unit in np.eye(y.size)], 1)


def _inverse_normal(jacobian: Array) -> Array:
    """The columns are scaled first, or `pinv` would drop a parameter whose units make its column small."""
    sizes = np.max(abs(detach(jacobian)), 0)
    sizes = np.where(sizes > 0, sizes, 1.0)
    inverse = np.linalg.pinv(jacobian / sizes) / sizes[:, None]
    return inverse @ inverse.T


def _fit(name: str, result: Any, squares: Squares, given: Mapping[str, Any]) -> dict[Any, Array] | None:
    """The fields that all these solvers share, or None if nothing is followed."""
    if not squares.is_followed_at(x := answer_in(result)):
        return None
    guess = given.get("x0", given.get("p0"))
    y = follow(name, squares, x, 1.0 if guess is None else guess, reach_in(result, given))
    fields = squares.fields(y)
    fields["cost"] = fields.pop(1)
    fields.pop("jac", None)
    return fields | dict.fromkeys(("fun", "fvec"), squares.residuals(y.copy()))


def least_squares(name: str, result: Any, given: Mapping[str, Any]) -> Any:
    """For `leastsq` too."""
    squares = Squares(function_in(given), arguments_in(name, given), given)
    if (fields := _fit(name, result, squares, given)) is None:
        return None
    if (jacobian := squares.jacobian(fields[0])) is not None:
        fields |= {"jac": jacobian} if name == "least_squares" else {1: _inverse_normal(jacobian)}
    return with_fields(name, result, fields, fields[0])


def _misfit(p: Array, f: Function, x: Any, y: Array, sigma: Array | None) -> Array:
    errors = f(x, *p) - y
    if sigma is not None and sigma.ndim == 2 and sigma.size > 1:
        return np.linalg.solve(np.linalg.cholesky(sigma), errors)
    return errors if sigma is None else errors / sigma


def curve_fit(name: str, result: Any, given: Mapping[str, Any]) -> Any:
    x, y, sigma = given["xdata"], as_array(given["ydata"]), given.get("sigma")
    x = as_array(x).astype(float) if isinstance(x, list | tuple | np.ndarray) else x
    sigma = None if sigma is None else as_array(sigma)
    if given.get("nan_policy") == "omit":
        kept = ~(np.isnan(y) | np.isnan(x).reshape(-1, y.size).any(0))
        x, y = x[..., kept], y[kept]
        if sigma is not None and sigma.size > 1:
            sigma = sigma[kept] if sigma.ndim == 1 else sigma[kept][:, kept]
    squares = Squares(_misfit, (given["f"], x, y, sigma), given)
    if (fields := _fit(name, result, squares, given)) is None:
        return None
    freedom = fields["fun"].size - fields[0].size
    if (jacobian := squares.jacobian(fields[0])) is not None and (freedom > 0 or given.get("absolute_sigma")):
        variance = 1 if given.get("absolute_sigma") else 2 * fields["cost"] / freedom
        fields[1] = _inverse_normal(jacobian) * variance
    return with_fields(name, result, fields, fields[0])


def _linear_misfit(x: Array, A: Any, b: Array) -> Array:
    return product(x, A) - np.ravel(as_array(b))


def linear_squares(name: str, result: Any, given: Mapping[str, Any]) -> Any:
    """For `nnls` and `lsq_linear`."""
    bounds = {"bounds": (0.0, np.inf) if name == "nnls" else given.get("bounds")}
    squares = Squares(_linear_misfit, (given["A"], given["b"]), bounds)
    if (fields := _fit(name, result, squares, given)) is None:
        return None
    return with_fields(name, result, fields | {1: np.linalg.norm(fields["fun"])}, fields[0])


def _damped_misfit(x: Array, A: Any, b: Array, damp: Array, centre: Array) -> Array:
    return np.concatenate([_linear_misfit(x, A, b), damp * (x - centre)])


def damped_squares(name: str, result: Any, given: Mapping[str, Any]) -> Any:
    """For `lsqr` and `lsmr`."""
    centre = 0.0 if given.get("x0") is None else as_array(given["x0"])
    squares = Squares(_damped_misfit, (given["A"], given["b"], given.get("damp", 0.0), centre), {})
    fields = _fit(name, result, squares, given)
    return fields and with_fields(name, result, {0: fields[0]}, fields[0])
