"""A traced Program computes what its function did, under any transform, or says why it cannot."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff import extend

X, Y = np.array([0.3, 0.7, 1.1]), np.array([0.9, -0.4, 2.0])


def model(x, wave=np.sin):
    y = wave(x)
    tail = y[1:]
    y[0] = y[1] * x[2]
    tail *= x[:2]
    return y @ y if x[0] > 0 else np.sum(y)


def swap(step, *operands):
    return np.cos(*operands) if step.primitive.name == "sin" else NotImplemented


def slope(f, x):
    return [(f(x + 1e-6 * e) - f(x - 1e-6 * e)) / 2e-6 for e in np.eye(3)]


FORMS = {
    "plain": lambda program: program,
    "simplified": extend.Program.simplify,
    "compiled": extend.Program.compile,
    "jit": ad.jit,
    "vmap": lambda program: lambda x: ad.vmap(program)(np.stack([X, x]))[1],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_rewritten_program(form):
    traced, expected = extend.trace(model, X), lambda x: model(x, np.cos)
    program = FORMS[form](traced.rewrite(swap))
    for x in (X, Y, Y):
        assert_allclose(program(x), expected(x))
        assert_allclose(ad.grad(program)(x), slope(expected, x), rtol=1e-7)
        assert_allclose(traced(x), model(x))
    for run in (program, ad.grad(program)):
        with pytest.raises(extend.GuardFailed, match=r"bool.*test_traced_programs.py, line 20"):
            run(-X)


def test_a_rule_that_keeps_everything_changes_nothing():
    program = extend.trace(ad.grad(model), X)
    assert str(program.rewrite(lambda *_: NotImplemented)) == str(program)


def test_instructions_can_be_replaced_as_data():
    program = extend.trace(lambda x: np.sin(x) * x, X)
    first, second = program.instructions
    changed = extend.Instruction(extend.lookup(np.add), second.operands, {}, second.results)
    assert_allclose(program.replace([first, changed]).compile()(Y), np.sin(Y) + Y)
    assert_allclose(program.replace([first], first.results)(Y), np.sin(Y))
    with pytest.raises(ValueError, match="no instruction before it"):
        program.replace([second, first])


def test_containers_variables_and_static_arguments():
    w = ad.Variable(2.0)
    program = extend.trace(lambda p, n: {"y": w * p["a"] * p["x"] ** n, "n": n}, {"a": 1.0, "x": X}, 3)
    w.assign(5.0)
    for run in (program, program.compile(), program.rewrite(swap)):
        assert_allclose(run({"a": 2.0, "x": Y}, 3)["y"], 10 * Y**3)
    assert_allclose(ad.grad(lambda a: program({"a": a, "x": Y}, 3)["y"][0])(1.0), 5 * Y[0] ** 3)
    for args in [({"a": 1.0, "x": X}, 2), ({"a": 1.0, "x": X[:2]}, 3), (X, 3)]:
        with pytest.raises(extend.GuardFailed, match="was traced for"):
            program(*args)


def test_a_shape_that_depends_on_values_is_guarded():
    with pytest.raises(extend.GuardFailed):
        extend.trace(lambda x: np.mean(x[x > 0]), X)(Y)


def test_a_program_that_lost_the_derivative_says_so():
    program = extend.trace(lambda x: x * math.exp(x), 1.0)
    assert program(1.0) == math.e
    for f in (program, program.compile(), program.rewrite(swap)):
        with pytest.raises(ad.LostDerivativeError, match="does not have its derivative"):
            ad.grad(f)(1.0)


def test_bad_functions_and_rules():
    with pytest.raises(TypeError, match="writes to an argument"):
        extend.trace(lambda x: x.__iadd__(1), X.copy())
    with pytest.raises(ValueError, match="Return NotImplemented"):
        extend.trace(model, X).rewrite(lambda *_: None)
    with pytest.raises(extend.GuardFailed, match="rewritten instructions"):
        extend.trace(lambda x: x if np.sin(x[0]) < 0.5 else -x, X).rewrite(swap)
