"""Writes of elements that wait give what NumPy's would, whatever next uses the array."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
import autodiff.numpy as anp
from autodiff.fastpath.element_writes import Written

X = np.array([0.3, 0.7, 1.1])
INDEX = np.array([2, 0, -1])


def filled(x, shape=(3, 3), order="C"):
    a = anp.ones(shape, order=order)
    rest = (0,) * (len(shape) - 1)
    for i in INDEX:
        a[(i, *rest)] += x[i] * a[(1, *rest)]
        a[(1, *rest)] = a[(i, *rest)] ** 2 / 3
    a[(0, *rest)] = 2
    return a


def older_view(x):
    a = x * np.ones((2, 3))
    row = a[1]
    a[1, 0], a[1, 2] = x[1] ** 2, 5.0
    first = row[0]
    a[1, 0] = x[2]
    return first * np.sum(row**2)


def while_paused(x):
    a = filled(x)
    with ad.stop_recording():
        np.sum(a)
    return np.sum(a**2)


def in_a_checkpoint(x):
    a = filled(x)
    return ad.checkpoint(lambda y: y * a[1, 0] + np.sum(a))(x[0]) * a[2, 0]


def in_place(x):
    a = filled(x)
    a *= x
    a[2, 2] = a[1, 0]
    return np.sum(a @ a)


PROGRAMS = {
    "one axis": lambda x: np.sum(filled(x, (3,)) ** 2),
    "three axes": lambda x: np.sum(filled(x, (3, 2, 2)) ** 2),
    "Fortran order": lambda x: filled(x, order="F").ravel("K")[1],
    "an element": lambda x: filled(x)[1, 0],
    "in an inner derivative": lambda x: ad.jvp(lambda y, a=filled(x): y * np.sum(a**2), 1.0)[1],  # noqa: B008
    **{f.__name__: f for f in (older_view, while_paused, in_a_checkpoint, in_place)},
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_value_and_gradient(name):
    f = PROGRAMS[name]
    value, slope = ad.value_and_grad(f)(X)
    assert_allclose(value, f(X), rtol=1e-14)
    assert_allclose(slope, [(f(X + step) - f(X - step)) / 2e-6 for step in 1e-6 * np.eye(3)], 1e-7, 1e-8)


def test_the_writes_wait_and_outlast_their_tape():
    kept = []
    ad.grad(lambda x: kept.append(filled(x)) or x[0])(X)
    assert type(kept[0]) is Written
    assert_allclose(np.array(kept[0], float), filled(X))


def test_bad_writes_raise_at_once():
    def f(x):
        a = filled(x)
        with pytest.raises(IndexError):
            a[3, 0] = x[0]
        a[0, 0] = x[0]
        a.flags.writeable = False
        with pytest.raises(ValueError, match="read-only"):
            a[0, 0] = x[1]
        return a[0, 0]

    assert_allclose(ad.grad(f)(X), [1, 0, 0])


def test_an_operation_that_completes_the_writes_keeps_what_it_read():
    def f(x):
        b = x * 1.0
        for _ in range(2):
            b[-1] = np.sin((b * x[0]) @ x)
        b[:1] = b[1:2] * b[2:]
        return np.sum(b * b)

    expected = [f(X + 1e-30j * unit).imag * 1e30 for unit in np.eye(3)]
    assert_allclose(ad.grad(f)(X), expected, rtol=1e-13)
