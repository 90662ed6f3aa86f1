"""A registered class goes in and out of every transform."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff import extend
from autodiff.training import SGD, Adam, fit


class Quaternion:
    def __init__(self, w, v, frame="body"):
        self.w, self.v, self.frame = w, v, frame


extend.register_type(
    Quaternion, lambda q: ((q.w, q.v), q.frame), lambda parts, frame: Quaternion(*parts, frame)
)


@extend.register_type
class Polynomial:
    __slots__ = ("c",)

    def __init__(self, c):
        self.c = np.asarray(c, float)


Q = Quaternion(2.0, np.array([1.0, -1.0, 3.0]), "world")


def square(q):
    return Quaternion(q.w**2 - q.v @ q.v, 2 * q.w * q.v, q.frame)


def real_part(q):
    return square(q).w


def flat(q):
    assert (type(q), q.frame) == (Quaternion, "world")
    return np.append(q.w, q.v)


def test_transforms_take_it_and_return_it():
    compiled = ad.jit(ad.grad(real_part))
    for gradient in (ad.grad(real_part), compiled, compiled, ad.grad(ad.jit(real_part))):
        assert_allclose(flat(gradient(Q)), [4, -2, 2, -6])
    assert "eagerly" not in compiled.report()
    assert_allclose(flat(ad.jvp(square, Q, Q)[1]), 2 * flat(square(Q)))
    many = ad.vmap(square)(Quaternion(np.array([2.0, 0.0]), np.stack([Q.v, Q.v]), "world"))
    assert_allclose(many.w, [-7, -11])
    assert ad.check_grads(square, Q).verdict == "pass"


def test_an_optimiser_takes_it():
    loss = lambda q, target: (q.w - target) ** 2 + q.v @ q.v
    assert_allclose(flat(fit(loss, Q, [5.0], SGD(0.5)).params), [5, 0, 0, 0])
    assert_allclose(flat(fit(loss, Q, [5.0], Adam(0.5)).params), [2.5, 0.5, -0.5, 2.5], rtol=1e-6)


def test_by_default_attributes_are_the_parts_for_subclasses_too():
    class Named(Polynomial):
        pass

    for kind in (Polynomial, Named):
        slope = ad.grad(lambda tree: np.polyval(tree["p"].c, 2.0))({"p": kind([1, 1, 1])})["p"]
        assert type(slope) is kind
        assert_allclose(slope.c, [4, 2, 1])


def test_jit_notices_a_change_in_a_captured_one():
    p = Polynomial([1.0, 2.0])
    compiled = ad.jit(lambda x: x * extend.VectorSpace(p).inner(p, p))
    assert compiled(1.0) == compiled(1.0) == 5.0
    p.c = np.array([3.0, 4.0])
    assert compiled(1.0) == 25.0


def test_vector_space():
    x = {"q": Q, "z": np.complex64(1 + 2j), "name": "x"}
    space = extend.VectorSpace(x)
    assert space.size == 5
    assert_allclose(flat(space.zeros()["q"]), 0)
    assert_allclose(flat(space.add(x, space.scale(2, x))["q"]), 3 * flat(Q))
    assert space.inner(x, x) == 20
    v = space.random(0)
    assert (v["z"].dtype, v["name"]) == (np.complex64, None)
    assert space.inner(v, v) == space.inner(v, space.random(0)) > 0
    assert_allclose(flat(ad.grad(lambda y: space.inner(y, v))(x)["q"]), flat(v["q"]))


def test_mistakes_are_named():
    class Bad:
        pass

    with pytest.raises(ValueError, match="must have the structure"):
        extend.VectorSpace(Q).add(Q, Quaternion(Q.w, Q.v, "body"))
    for args in [(dict,), (np.ndarray,), (Q,), (Bad, tuple)]:
        with pytest.raises(TypeError, match="register_type takes"):
            extend.register_type(*args)
    for split, message in [(lambda x: (1.0, 2.0), "must return"), (lambda x: ([1.0], []), "unhashable")]:
        extend.register_type(Bad, split, lambda parts, static: Bad())
        with pytest.raises(TypeError, match=message):
            ad.grad(lambda x: 0.0)(Bad())


def test_a_vector_with_labels_is_read_by_them():
    pd = pytest.importorskip("pandas")
    x, y = pd.Series({"a": 1.0, "b": 2.0}), pd.Series({"b": 10.0, "a": 100.0})
    assert extend.VectorSpace(x).inner(x, y) == 120.0


def test_a_recorded_function_sees_the_labels_of_its_argument():
    pd = pytest.importorskip("pandas")
    tape = extend.record(lambda s: s["a"] * s["b"], pd.Series({"a": 3.0, "b": 2.0}))
    assert tape.value == 6.0 and tape.steps[0].adjoint.tolist() == [2.0, 3.0]
