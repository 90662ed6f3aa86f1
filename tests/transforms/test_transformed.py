"""Transformed functions can be pickled, and otherwise act as functions do."""

import copy
import inspect
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.scipy.integrate import solve_ivp

X = np.array([1.0, 2.0])


def cubes(scale, x):
    return scale * np.sum(x**3)


@ad.jit
@ad.grad
def decorated(x):
    return np.sum(x**3)


@ad.checkpoint
def block(x):
    return x * x


CASES = {
    "grad": (ad.grad(cubes, "x"), [6, 24]),
    "value_and_grad": (ad.value_and_grad(cubes), [18, 9]),
    "elementwise_grad": (ad.elementwise_grad(cubes, 1), [6, 24]),
    "jacobian": (ad.jacobian(cubes, 1, "forward"), [6, 24]),
    "value_and_jacobian": (ad.value_and_jacobian(cubes), [18, 9]),
    "hessian": (ad.hessian(cubes, 1, holomorphic=True), np.diag([12, 24])),
    "sparse_hessian": (ad.sparse_hessian(cubes, 1), np.diag([12, 24])),
    "laplacian": (ad.laplacian(cubes, 1), 36),
    "vmap": (ad.vmap(cubes, (None, 0)), [2, 16]),
    "nested": (ad.jit(ad.grad(ad.checkpoint(ad.adapt(cubes)), 1)), [6, 24]),
}


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
@pytest.mark.parametrize(("function", "expected"), CASES.values(), ids=CASES)
def test_a_transform_keeps_its_options_through_pickle(function, expected, dumps):
    result = pickle.loads(dumps(function))(2.0, X)
    assert_allclose(result.toarray() if hasattr(result, "toarray") else result, expected)


@pytest.mark.parametrize("function", [decorated, block])
def test_a_decorated_function_goes_by_its_name(function):
    assert pickle.loads(pickle.dumps(function)) is function


def test_cloudpickle_sends_a_scripts_decorated_function_whole():
    script = """
import sys, cloudpickle, autodiff as ad
@ad.jit
@ad.grad
def slope(x):
    return x * x
sys.stdout.buffer.write(cloudpickle.dumps(slope))
"""
    sent = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert pickle.loads(sent)(3.0) == 6


def test_it_is_a_method_with_a_signature_and_attributes():
    class Model:
        slope = ad.grad(lambda self, x: x * x, 1)

    event = ad.grad(cubes)
    event.terminal = True
    assert Model().slope(3.0) == 6
    assert inspect.signature(event) == inspect.signature(cubes)
    assert pickle.loads(pickle.dumps(event)).terminal
    assert copy.deepcopy(event) is event


def test_an_ode_finds_what_a_transformed_function_captured():
    def final(k):
        force = ad.grad(lambda t, y: -k * np.sum(y * y) / 2, 1)
        return solve_ivp(force, (0, 1), [1.0], rtol=1e-9, atol=1e-9).y[0, -1]

    assert_allclose(ad.grad(final)(2.0), -np.exp(-2), rtol=1e-6)
