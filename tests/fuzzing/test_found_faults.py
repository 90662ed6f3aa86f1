"""Programs that once failed, as the shrinker left them, and others of their kinds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from tests.fuzzing.comparison import ENGINES, WIDENED, compare
from tests.fuzzing.programs import Program, is_valid

FOUND = {
    "a diagonal's ravel is a copy": Program(
        ("b = np.diagonal(a)", "b = b.ravel('F')", "a *= t"), shape=(2, 3)
    ),
    "a diagonal's ravel can be written to": Program(
        ("c = np.diagonal(c).ravel()", "c[:] *= s"), shape=(2, 3)
    ),
    "a take from no rows checks no index": Program(("c = c[2:, :1]", "a = np.take(c, k, -1)"), shape=(2, 3)),
    "a mapped item keeps its memory order": Program(
        ("view = c.reshape(-1); view[::2] *= t",), shape=(2, 3), layout="Fortran"
    ),
    "a mapped integer takes a view": Program(("b = c[k[0]]", "a = b[:-1]; b *= t"), shape=(2, 3)),
    "a write through a mapped integer": Program(("b = c[k[0]]", "b *= t", "c[:, k[1]][0] = s")),
    "a reshape is a view if an item's is": Program(
        ("a = c[[0, 0, -1]]", "view = a.reshape(-1); view[::2] *= t")
    ),
    "a ravel is a view if an item's is": Program(("a = c[[0, 0, -1]]", "b = a[1:].ravel(); b *= t")),
    "one element of a view takes an array": Program(("a = a.reshape(-1)", "a[1, ...] = b[:1]"), shape=(3,)),
    "a mapped scalar has no views": Program(("b = np.trace(c)", "view = b.reshape(-1); view[::2] *= s")),
    "a buffer keeps its order when it becomes mapped": Program(
        ("a = np.ones_like(a); a[::-1] *= t", "view = a.reshape(-1); view[::2] *= s"), layout="Fortran"
    ),
    "a custom rule sees a broadcast argument as it lies": Program(
        ("b = scaled(np.broadcast_to(b, (2, 3)), t, by=0.5)", "a = b.reshape(3, 2)", "b.flat[1] = s")
    ),
    "a take is in C order": Program(("b = np.take(c, k, -1)", "view = b.reshape(-1); view[::2] *= t")),
    "a checkpoint's capture is rebound to another dtype": Program(
        ("c = ad.checkpoint(lambda u: np.where(np.real(c) < 0.291, u * u, s))(c * b)",), dtypes="dDd"
    ),
    "a checkpointed loop's capture is rebound to a plain array": Program(
        (
            "b = ad.checkpointed_loop(lambda u, n: np.sin(np.sin(u) * a), a * 1, 2, 2)",
            "a = ad.jacobian(lambda u: c * t + u)(b)",
        ),
        shape=(3,),
    ),
    "a capture beneath a transform is rebound to another shape": Program(
        ("b = c[:1]", "b = ad.checkpoint(ad.grad(lambda u: np.sum(np.where(b > 0.137, u * u, t))))(a)"),
        shape=(3,),
    ),
    "the imaginary part of real numbers takes a mapped integer": Program(("c = np.imag(b)", "c = c[k[0]]")),
    "so do the questions about it": Program(("c = c * np.isreal(b)[k[0]] + np.iscomplex(b)[k[1]]",)),
}


@pytest.mark.parametrize("name", FOUND)
def test_found_fault(name):
    assert is_valid(FOUND[name])
    notes = compare(FOUND[name], [*ENGINES, "tiles", "grad_of_jit"])
    assert notes["passed vmap"] and not any("refused" in note or "could not" in note for note in notes)


@pytest.mark.parametrize("line", ["c = c + 1j * s", "s = 0.5j - s; c = c * s"])
def test_a_python_complex_from_a_scalar_is_a_complex128_and_all_else_is_checked(line):
    notes = compare(Program(tuple(line.split("; ")), dtypes="fdd"))
    assert notes[WIDENED] and all(notes[f"passed {engine}"] for engine in ENGINES)


def test_with_the_scalar_first_the_dtype_is_numpys():
    assert not compare(Program(("c = c + s * 1j",), dtypes="fdd"))[WIDENED]


def test_checkpoints_in_a_loop_over_layers_of_different_shapes():
    def loss(layers):
        h = np.ones(2)
        for layer in layers:
            h = ad.checkpoint(lambda h: h @ layer["w"])(h)  # noqa: B023
        return h[0]

    first, second = np.arange(6.0).reshape(2, 3), np.arange(3.0).reshape(3, 1)
    gradient = ad.grad(loss)([{"w": first}, {"w": second}])
    assert_allclose(gradient[0]["w"], np.outer(np.ones(2), second))
    assert_allclose(gradient[1]["w"], first.sum(0)[:, None])
