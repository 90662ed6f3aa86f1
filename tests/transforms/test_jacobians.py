"""Dense Jacobians and Hessians."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad

X = np.array([1.0, 2.0])
pytestmark = pytest.mark.parametrize("mode", ["auto", "forward", "reverse"])


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_shape_and_dtype(mode, shape, dtype):
    x, weights = np.ones(shape, dtype), np.arange(5.0)
    expected = np.multiply.outer(np.eye(x.size).reshape(shape * 2), weights).astype(dtype)
    jacobian = ad.jacobian(lambda x: x[..., None] * weights, mode=mode)(x)
    assert_array_equal(jacobian, np.moveaxis(expected, -1, x.ndim), strict=True)


def test_the_structure_of_the_output_is_outermost(mode):
    def f(a, p):
        return {"y": a * p["x"], "constant": 1.0, "name": "text"}, 2 * a

    both = ad.value_and_jacobian(f, (0, "p"), mode, has_aux=True)
    (value, aux), jacobian = both(3.0, {"x": X, "s": "text"})
    assert (value["y"].tolist(), aux, jacobian["name"], jacobian["y"][1]["s"]) == ([3, 6], 6, None, None)
    assert_array_equal(jacobian["y"][0], X)
    assert_array_equal(jacobian["y"][1]["x"], 3 * np.eye(2))
    assert_array_equal(jacobian["constant"][1]["x"], np.zeros(2), strict=True)


def test_complex_input_needs_holomorphic(mode):
    z = X + 1j
    with pytest.raises(TypeError, match="holomorphic=True"):
        ad.jacobian(np.sin, mode=mode)(z)
    assert_allclose(ad.jacobian(np.sin, mode=mode, holomorphic=True)(z), np.diag(np.cos(z)))


def test_complex_output_of_real_input(mode):
    k = np.arange(5.0)
    assert_allclose(ad.jacobian(lambda t: np.exp(1j * k * t), mode=mode)(0.5), 1j * k * np.exp(0.5j * k))


def test_second_derivatives(mode):
    def f(x, s):
        return s * x[0] ** 2 * x[1]

    twice = ad.jacobian(ad.jacobian(f, (0, 1), mode), (0, 1), mode)
    for (xx, xs), (sx, ss) in (twice(X, 3.0), ad.hessian(f, (0, 1))(X, 3.0)):
        assert (xx.tolist(), xs.tolist(), sx.tolist(), ss) == ([[12, 6], [6, 0]], [4, 1], [4, 1], 0)


def test_a_jacobian_can_be_differentiated(mode):
    assert_allclose(ad.grad(lambda x: np.sum(ad.jacobian(lambda x: x**3, mode=mode)(x)))(X), 6 * X)
