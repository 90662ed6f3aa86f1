"""Ops and pipelines, against gradients in closed form."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.training import SGD, GradientOp, Op, run_ops

X = np.array([1.0, -2.0, 3.0])
CUBE = Op(lambda x: x**3, "x", "y")


@pytest.mark.parametrize("retain", [None, False, True])
def test_the_tape_is_kept_for_all_finals_but_the_last(retain):
    op = GradientOp(["a", "b"], ["da", "db"], inputs=["x", "y"], retain_graph=retain)
    with ad.GradientTape() as tape:
        x, y = tape.watch([2.0, 5.0])
        a, b = x * x * y, x * y * y
    assert op.inputs == ["x", "y", "a", "b"]
    assert op.forward([x, y, a, b], {"tape": tape}) == [20, 20]
    if retain:
        assert tape.gradient(a, y) == 4
    else:
        with pytest.raises(RuntimeError, match="record is gone"):
            tape.gradient(a, y)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda w, b, frozen: SimpleNamespace(trainable_variables=[w, b]),
        lambda w, b, frozen: SimpleNamespace(trainable_variables=lambda: (w, b)),
        lambda w, b, frozen: {"a": [w, frozen], "b": (b, w, "name")},
    ],
)
def test_a_model_gets_a_list_for_each_final(wrap):
    w, b, frozen = ad.Variable(X), ad.Variable(2.0), ad.Variable(3.0, trainable=False)
    ops = [
        Op(lambda x: (frozen * b * (w @ x), np.sum(w * w)), "x", ["p", "q"]),
        GradientOp(["p", "q"], ["dp", "dq"], model=wrap(w, b, frozen)),
    ]
    out = run_ops(ops, {"x": X}, "train")
    np.testing.assert_equal([out["dp"], out["dq"]], [[6 * X, 42], [2 * X, 0]])


def test_a_model_may_make_its_variables_on_its_first_call():
    model = SimpleNamespace(trainable_variables=[])

    def call(x):
        model.trainable_variables.append(ad.Variable(np.ones_like(x)))
        return model.trainable_variables[0] @ x

    out = run_ops([Op(call, "x", "y"), GradientOp("y", "g", model=model)], {"x": X}, "train")
    assert_array_equal(out["g"], [X])


@pytest.mark.parametrize("retain", [False, True])
@pytest.mark.parametrize("transform", [lambda f: f, ad.jit])
def test_gradients_of_gradients_are_plain_arrays(retain, transform):
    steps = [("y", "d1"), ("d1", "d2"), ("d2", "d3")]
    ops = [CUBE, *[GradientOp(*keys, inputs="x", retain_graph=retain) for keys in steps]]
    run = transform(lambda x: run_ops(ops, {"x": x}, "eval"))
    for x in (X, 2 * X):
        out = run(x)
        assert {type(value) for value in out.values()} == {np.ndarray}
        assert_allclose([out[key] for key in ("y", "d1", "d2", "d3")], [x**3, 3 * x**2, 6 * x, [6] * 3])


def test_a_gradient_penalty_reaches_the_model():
    w = ad.Variable(X)
    ops = [
        Op(lambda x: np.sum(w * x * x), "x", "y"),
        GradientOp("y", "slope", inputs="x"),
        Op(lambda slope: np.sum(slope**2), "slope", "penalty"),
        GradientOp("penalty", "g", model=w),
    ]
    assert_allclose(run_ops(ops, {"x": X + 1}, "train")["g"], [8 * X * (X + 1) ** 2])


def test_sources_may_be_outputs_of_ops_and_of_gradient_ops():
    ops = [
        Op(lambda text: np.array(text.split(), float), "x", "x"),
        CUBE,
        GradientOp("y", "g", inputs="x"),
        Op(lambda g, y: g * g * y, ["g", "y"], "z"),
        GradientOp(["z", "z"], ["dg", "dy"], inputs=["g", "y"]),
    ]
    out = run_ops(ops, {"x": "1 -2 3"}, "train")
    assert_allclose([out["dg"], out["dy"]], [6 * X**5, 9 * X**4])


def test_two_keys_for_one_value_are_two_sources():
    ops = [
        Op(lambda x: x, "x", "same"),
        Op(lambda x, same: 2 * x + 3 * same, ["x", "same"], "y"),
        GradientOp(["y", "y"], ["dx", "dsame"], inputs=["x", "same"]),
    ]
    out = run_ops(ops, {"x": 1.0}, "train")
    assert (out["dx"], out["dsame"]) == (5, 3)


def test_an_op_may_write_to_a_source_and_the_batch_is_left_alone():
    def cube(x):
        x *= x * x
        return x

    batch = {"x": X.copy()}
    ops = [Op(cube, "x", "y"), GradientOp("y", "g", inputs="x"), GradientOp("g", "h", inputs="x")]
    out = run_ops(ops, batch, "train")
    assert_allclose([out["g"], out["h"], batch["x"]], [3 * X**2, 6 * X, X])
    assert list(batch) == ["x"]
    assert out["x"] is batch["x"]


def test_a_constant_final_has_a_zero_gradient():
    ops = [Op(lambda x: 2 * x, "x", "y"), GradientOp("y", "g", inputs="x"), GradientOp("g", "h", inputs="x")]
    out = run_ops(ops, {"x": X}, "train")
    assert_array_equal([out["g"], out["h"]], [[2, 2, 2], [0, 0, 0]])


def test_a_pipeline_can_be_differentiated():
    ops = [CUBE, GradientOp("y", "g", inputs="x")]
    assert_allclose(ad.grad(lambda x: np.sum(run_ops(ops, {"x": x}, "train")["g"]))(X), 6 * X)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (None, "train eval test infer"),
        ("eval", "eval"),
        ({"train", "test"}, "train test"),
        ("!infer", "train eval test"),
        (["!infer", "!train"], "eval test"),
    ],
)
def test_modes(mode, expected):
    ops = [CUBE, GradientOp("y", "g", inputs="x", mode=mode)]
    ran = [name for name in ("train", "eval", "test", "infer") if "g" in run_ops(ops, {"x": X}, name)]
    assert ran == expected.split()


def test_a_missing_key_is_found_before_any_op_runs():
    w = ad.Variable(1.0)
    ops = [Op(lambda: SGD(1).apply_gradients([(1.0, w)]), [], []), CUBE]
    with pytest.raises(KeyError, match="needs the key 'x'"):
        run_ops(ops, {}, "train")
    assert w.value == 1


SLOPE = GradientOp("y", "g", inputs="x")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: GradientOp("y", "g"), ValueError, "exactly one"),
        (lambda: GradientOp("y", "g", "x", ad.Variable(1.0)), ValueError, "exactly one"),
        (lambda: GradientOp("y", "g", ["x", "z"]), ValueError, "2 inputs, 1 finals, 1 outputs"),
        (lambda: GradientOp("y", ["g", "h"], model=ad.Variable(1.0)), ValueError, "1 finals, 2 outputs"),
        (lambda: GradientOp([], [], []), ValueError, "at least 1"),
        (lambda: GradientOp("y", "g", model=[X]), TypeError, "no trainable Variable"),
        (lambda: GradientOp("y", "g", X), TypeError, "list of strings"),
        (lambda: Op(abs, {"x", "z"}, "y"), TypeError, "no order"),
        (lambda: Op(abs, "x", ["y", "y"]), ValueError, "twice"),
        (lambda: Op("x", "y", abs), TypeError, "fn must be a function"),
        (lambda: Op(abs, "x", "y", "!training"), ValueError, "Unknown mode 'training'"),
        (lambda: Op(abs, "x", "y", ["train", "!eval"]), ValueError, "cannot mix"),
        (lambda: Op(abs, "x", "y", []), ValueError, "empty"),
        (lambda: Op(abs, "x", ["a", "b", "c"]).forward([X], {}), ValueError, "returned one value"),
        (lambda: SLOPE.forward([X], {}), ValueError, "one value for each"),
        (lambda: SLOPE.forward([X, X], {}), KeyError, "no 'tape'"),
        (lambda: run_ops([CUBE], {"x": X}, "!train"), ValueError, "Unknown mode"),
        (lambda: run_ops([CUBE], X, "train"), TypeError, "must be a dict"),
        (lambda: run_ops([abs], {}, "train"), TypeError, "must hold Ops"),
        (lambda: run_ops([SLOPE, CUBE], {"x": X}, "train"), KeyError, "runs later"),
        (lambda: run_ops([Op(abs, "x", "y", "eval"), SLOPE], {"x": X}, "train"), KeyError, "skips this mode"),
        (lambda: run_ops([CUBE, SLOPE], {"x": "text"}, "train"), TypeError, "respect to the key 'x'"),
        (lambda: run_ops([SLOPE], {"x": X, "y": X}, "train"), ValueError, r"In ops\[0\], GradientOp"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
