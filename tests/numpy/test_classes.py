"""Asked what it is, a tracked value answers as its plain value does."""

import copy
import functools
import numbers
import pickle
from collections.abc import Container, Iterable, Sized

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as anp


@functools.singledispatch
def kind_of(x):
    return "other"


kind_of.register(np.ndarray, lambda x: "array")
kind_of.register(float, lambda x: "float")
kind_of.register(np.float32, lambda x: "single")


def succeeds(function, x):
    try:
        function(x)
    except TypeError:
        return False
    return True


def matched(x):
    match x:
        case np.ndarray():
            return "array"
        case float():
            return "float"


def answers(x):
    classes = [np.ndarray, float, complex, int, numbers.Number, numbers.Real, numbers.Integral]
    return (
        [isinstance(x, kind) for kind in (*classes, Iterable, Sized, Container)],
        (np.isscalar(x), np.iterable(x), kind_of(x), matched(x), succeeds(len, x), succeeds(iter, x)),
        (hasattr(x, "__len__"), hasattr(x, "__iter__")),
    )


def taped(f, x):
    with ad.GradientTape() as tape:
        f(tape.watch(x))


def real_sum(f):
    return lambda x: np.sum(np.real(f(x)))


WAYS = {
    "reverse": lambda f, x: ad.vjp(f, x),
    "forward": lambda f, x: ad.jvp(f, x, x),
    "nested": lambda f, x: ad.jvp(ad.grad(real_sum(f)), x, x),
    "tape": taped,
    "variable": lambda f, x: f(ad.Variable(x)),
    "vmap": lambda f, x: ad.vmap(f)(np.stack([x, x])),
    "vmap of grad": lambda f, x: ad.vmap(ad.grad(real_sum(f)))(np.stack([x, x])),
    "jit of grad": lambda f, x: ad.jit(ad.grad(real_sum(f)))(x),
}
VALUES = [2.0, np.float64(2), np.float32(2), np.complex128(1j), np.ones(2), np.ones((2, 2), np.float32)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("x", VALUES, ids=lambda x: f"{type(x).__name__}{np.shape(x)}")
@pytest.mark.parametrize("step", [lambda x: x, np.sin, np.sum], ids=["itself", "sin", "sum"])
def test_questions_about_the_class(way, x, step):
    seen = []
    WAYS[way](lambda x: (seen.append(answers(step(x))), x * x)[1], x)
    assert seen[0] == answers(step(x))


def test_a_buffer_is_an_array():
    seen = []
    ad.grad(lambda x: (seen.extend([answers(anp.zeros(2)), answers(anp.zeros(()))]), x)[1])(1.0)
    assert seen == [answers(np.zeros(2)), answers(np.zeros(()))]


def test_a_scalar_is_never_taken_for_an_empty_sequence():
    with pytest.raises(TypeError, match="not iterable"):
        ad.grad(lambda x: x + sum(x))(1.0)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))])
@pytest.mark.parametrize("x", [2.0, np.array(2.0), np.ones(2)])
def test_a_copy_of_a_variable_is_a_variable_of_the_same_class(clone, x):
    w = clone(ad.Variable(x))
    assert type(w) is ad.Variable and answers(w) == answers(x)


@pytest.mark.parametrize("wrap", [lambda f: f, ad.jit])
def test_code_that_strips_units_finds_none(wrap):
    slope = wrap(ad.grad(lambda x: np.sum(getattr(x, "value", x) ** 2)))
    assert [slope(x).tolist() for x in (1.0, 2.0, np.ones(1))] == [2, 4, [2]]
