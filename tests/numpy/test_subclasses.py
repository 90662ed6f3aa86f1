"""Tracked arrays viewed as a user's subclass of ndarray."""

import numpy as np
from numpy.testing import assert_allclose

import autodiff as ad


class Signal(np.ndarray):
    def __new__(cls, values, names):
        signal = np.asarray(values).view(cls)
        signal.names = names
        return signal

    def __array_finalize__(self, source):
        self.names = getattr(source, "names", None)

    def __getitem__(self, key):
        return super().__getitem__(self.names.index(key) if isinstance(key, str) else key)

    @property
    def power(self):
        return np.sum(np.asarray(self) ** 2)


def program(x):
    signal = Signal(x, ["a", "b", "c"])
    scaled = np.sin(2 * signal)
    assert isinstance(scaled, Signal) and isinstance(scaled, np.ndarray) and scaled.names == signal.names
    assert not isinstance(np.asarray(signal), Signal)
    scaled[0] = x[2]
    return scaled["b"] + scaled["a"] + signal[1:].power + np.ones(3) @ signal


def test_a_subclass_keeps_its_members_and_the_derivative():
    x = np.array([0.3, 0.5, 0.7])
    value, gradient = ad.value_and_grad(ad.adapt(program))(x)
    assert_allclose(value, program(x))
    assert_allclose(gradient, [1, 2 * np.cos(1.0) + 2, 3.4])
    assert_allclose(ad.jit(ad.grad(program))(x), gradient)


def test_an_update_by_a_subclass_is_a_write():
    class Signal(np.ndarray):
        pass

    def f(x):
        y = alias = 1.0 * x
        y += (x * x).view(Signal)
        return alias.sum()

    assert ad.grad(f)(np.array([1.0, 2.0])).tolist() == [3.0, 5.0]
