"""`detect_anomaly` blames the right operation under every transform, and changes nothing else."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
import autodiff.numpy as anp
from autodiff.explain.anomaly.sites import LOCALS_READ


def by_tape(f, x):
    with ad.GradientTape() as tape:
        x = tape.watch(x)
        y = f(x)
    return tape.gradient(y, x)


def by_variable(f, x):
    w = ad.Variable(x)
    with ad.GradientTape() as tape:
        y = f(w)
    return tape.jacobian(y, w)


def implicitly(f, x):
    w = ad.Variable(x)
    return ad.implicit_grad(lambda: f(w))()[0][0]


def along_axes(method):
    return lambda f, x: np.array([ad.jvp(f, x, v, method)[1] for v in np.eye(len(x))])


GRADIENTS = {
    "grad": lambda f, x: ad.grad(f)(x),
    "value_and_grad": lambda f, x: ad.value_and_grad(lambda p: (f(p["x"]), p), has_aux=True)({"x": x})[1][
        "x"
    ],
    "elementwise_grad": lambda f, x: ad.elementwise_grad(f)(x),
    "vjp": lambda f, x: ad.vjp(f, x)[1],
    "make_vjp": lambda f, x: ad.make_vjp(f)(x)[1](),
    "jvp": along_axes("forward"),
    "double backward": along_axes("double_backward"),
    "rows": lambda f, x: ad.jacobian(f, mode="reverse")(x),
    "columns": lambda f, x: ad.jacobian(f, mode="forward")(x),
    "vmap": lambda f, x: ad.vmap(ad.grad(f))(np.stack([x, x]))[1],
    "grad of vmap": lambda f, x: ad.grad(lambda y: ad.vmap(f)(y).sum())(np.stack([x, x]))[1],
    "lazy": lambda f, x: ad.Jacobian(f, x)[0],
    "lazy product": lambda f, x: (ad.Jacobian(f, x) @ np.eye(len(x)))[0],
    "sparse": lambda f, x: ad.sparse_jacobian(f)(x).toarray()[0],
    "tape": by_tape,
    "variable": by_variable,
    "implicit": implicitly,
    "jit of grad": lambda f, x: ad.jit(ad.grad(f))(x),
    "grad of jit": lambda f, x: ad.grad(ad.jit(f))(x),
}
every_gradient = pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)


def message(call, *args):
    with pytest.raises(FloatingPointError) as caught, ad.detect_anomaly():
        call(*args)
    return str(caught.value)


def blamed_source(text):
    assert re.match(r'  File ".*test_anomaly.py", line \d+, in ', text.splitlines()[1])
    return text.splitlines()[2].strip()


def harmless_then_harmful(x):
    a = np.where(x > 0, np.sqrt(x), 0.0)
    b = np.log(a - 1.5)  # here
    return np.sum(b[1:] * 2)


def steep(x):
    y = x * 2
    root = np.sqrt(y)  # here
    return np.sum(np.sin(root))


def scalar_loop(x):
    total = 0.0
    for k in range(len(x)):
        total = total + x[k] * x[k]
        total = total + (x[k] - 1) ** 0.5  # here
    return total


def naive_softmax(x):
    e = np.exp(x)  # here
    return (e / e.sum())[1]


def filled(x):
    buffer = anp.zeros(3)
    buffer[:] = np.log(-x)
    buffer[1] = x[0] / (x[1] - 2)  # here
    return buffer[1:2].sum()


def rows_of_a_product(x):
    first = np.sqrt(-x)
    second = np.arcsin(x)  # here
    return (np.stack([first, second]) @ np.ones((2, 2)))[1].max()


def masked(x):
    scores = x + np.array([0.0, -np.inf, 0.0])
    scores = scores + np.log(x)  # here
    return np.exp(scores - scores.max()).sum()


FAULTS = [
    (harmless_then_harmful, [-1.0, 4.0, 1.0], r"^log gave nan(?s:.*)log\(-0.5\) at index \[(0, )?2\]"),
    (
        steep,
        [2.0, 0.0],
        r"^The derivative of sqrt \(\w+ mode\) gave inf(?s:.*)sqrt\(0.0\) at index \[(0, )?1\]",
    ),
    (scalar_loop, [2.0, 1.0], r"^The derivative of power(?s:.*)power\(0.0, 0.5\)(?s:.*)infinite at 0"),
    (naive_softmax, [1.0, 800.0], r"^exp gave inf(?s:.*)exp\(800.0\)(?s:.*)became nan in divide\(inf, inf\)"),
    (filled, [0.0, 2.0, 1.0], r"^divide gave nan(?s:.*)divide\(0.0, 0.0\)(?s:.*)0/0"),
    (rows_of_a_product, [0.5, 2.0], r"^arcsin gave nan(?s:.*)arcsin\(2.0\)"),
    (masked, [1.0, 2.0, -3.0], r"^log gave nan(?s:.*)log\(-3.0\)(?s:.*)negative"),
]


@every_gradient
@pytest.mark.parametrize(("f", "x", "expected"), FAULTS, ids=[case[0].__name__ for case in FAULTS])
def test_the_origin_is_named(gradient, f, x, expected):
    text = message(gradient, f, np.array(x))
    assert re.search(expected, text), text
    assert blamed_source(text).endswith("# here"), text


def log_sum_exp(x):
    scores = x + np.array([0.0, -np.inf])
    return np.log(np.exp(scores - scores.max()).sum()) + scores.max()


HARMLESS = [
    (lambda x: np.where(x > 0, np.sqrt(x), 0.0).sum(), [-1.0, 4.0], [0, 0.25]),
    (lambda x: np.sum(1 / (1 + np.exp(-x))), [-800.0, 0.0], [0, 0.25]),
    (log_sum_exp, [1.0, 2.0], [1, 0]),
    (lambda x: np.minimum(x, np.inf).sum(), [1.0, 2.0], [1, 1]),
    (lambda x: np.nansum(np.log(x)), [-1.0, 2.0], [0, 0.5]),
    (lambda x: x[1] ** 2, [np.nan, 2.0], [0, 4]),
]


@every_gradient
@pytest.mark.parametrize(("f", "x", "expected"), HARMLESS)
def test_what_reaches_no_result_is_no_error(gradient, f, x, expected):
    with ad.detect_anomaly():
        found = gradient(f, np.array(x))
    assert type(found) is np.ndarray
    assert_allclose(found, expected)


def three_halves(x):
    return np.sum(x**1.5)  # here


@pytest.mark.parametrize(
    "second",
    [
        lambda f, x: ad.hessian(f)(x),
        lambda f, x: ad.hvp(f, x, np.ones(2)),
        lambda f, x: ad.jvp(ad.grad(f), x),
        lambda f, x: ad.grad(lambda y: ad.jvp(f, y)[1])(x),
        lambda f, x: ad.Hessian(f, x).diagonal(),
        lambda f, x: ad.sparse_hessian(f)(x),
        lambda f, x: by_tape(lambda y: by_tape(f, y), x),
    ],
)
def test_the_order_is_named(second):
    text = message(second, three_halves, np.array([1.0, 0.0]))
    assert text.startswith("The second derivative of power")
    assert "power(0.0, 1.5) at index [1]" in text
    assert blamed_source(text).endswith("# here")


def test_the_mode_is_named():
    assert "(reverse mode)" in message(ad.grad(np.sqrt), 0.0)
    assert "(forward mode)" in message(ad.jvp, np.sqrt, 0.0)
    assert "(forward over reverse mode)" in message(ad.jvp, ad.grad(three_halves), 0.0)


def test_the_value_counts_though_the_gradient_is_finite():
    for gradient in (ad.grad(np.log), ad.jit(ad.grad(np.log)), ad.hessian(np.log)):
        assert "reached the value of the function" in message(gradient, -1.0)


def test_an_inner_result_may_be_discarded():
    slope = ad.vmap(lambda x: np.where(x > 0, ad.grad(np.sqrt)(x), 0.0))
    with ad.detect_anomaly():
        assert_array_equal(slope(np.array([-1.0, 0.0, 4.0])), [0, 0, 0.25])


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: np.sum(x), [1e308, 1e308], "sum overflowed"),
        (lambda x: (x[0] - 1) * 1e308 + (x[0] - 1) * 1e308, [1.0], "Adding up the derivative"),
        (lambda x: x[0] * 1e200 * 1e200, [1e-300], "derivative of multiply"),
        (lambda x: np.sum(x * 2), [1.0, np.nan], r"An argument holds nan at index \[1\]"),
        (lambda x: np.sum(x * np.array([np.inf, 1])), [1.0, 1.0], r"A constant holds inf at index \[0\]"),
        (lambda x: np.sum(np.exp(x) - np.exp(x)), [900.0], r"became nan in subtract\(inf, inf\)"),
        (lambda x: np.log(x).reshape(2, 2).max(1)[1], [-1.0, 1.0, 0.0, -2.0], r"log\(-2.0\) at index \[3\]"),
        (lambda x: np.cumsum(np.log(x)[::-1])[1], [-1.0, -2.0, 1.0], r"log\(-2.0\) at index \[1\]"),
        (lambda x: np.sum(np.log(x) * x), [0.0], "logarithm of zero"),
        (lambda x: np.abs(np.log(x * 1j)).sum(), [0.0], r"log\(0j\)"),
    ],
)
def test_each_kind_of_fault(f, x, expected):
    text = message(ad.grad(f), np.array(x))
    assert re.search(expected, text), text


def test_custom_rules():
    calls = []

    @ad.custom_gradient
    def root(x):
        calls.append(x)
        return np.sqrt(x), lambda g: g / (2 * np.sqrt(x))

    cube = ad.primitive(lambda x: x**3)
    cube.defvjp(lambda g, out, x: (g * 3 * out / x,))

    def f(x, step):
        return step(x).sum()  # here

    for step in (root, cube):
        text = message(ad.grad(f), np.array([1.0, 0.0]), step)
        assert "custom rule" in text
        assert "(0.0) at index [1]" in text
        assert blamed_source(text).endswith("# here")
    with np.errstate(all="ignore"):
        assert "root gave nan" in message(ad.grad(f), np.array([-1.0]), root)
    assert len(calls) == 2


def test_a_function_with_no_source():
    f = eval("lambda x: np.log(x)", {"np": np})
    assert 'File "<string>", line 1' in message(ad.grad(f), -1.0)


def test_a_function_that_was_compiled_before():
    f = ad.jit(harmless_then_harmful)
    good, bad = np.array([-1.0, 4.0, 9.0]), np.array([-1.0, 4.0, 1.0])
    with np.errstate(all="ignore"):
        expected, report = f(good), f.report()
    assert blamed_source(message(f, bad)).endswith("# here")
    with ad.detect_anomaly():
        assert_allclose(f(good), expected)
    assert f.report() == report


def test_a_compiled_function_keeps_its_effects():
    w = ad.Variable(1.0, name="w")

    @ad.jit
    def step(x):
        assert isinstance(x, np.ndarray)
        x[0] = 5.0
        w.assign_sub(ad.implicit_grad(lambda: np.sqrt(w) * 2)()[0][0])

    x = np.zeros(2)
    with ad.detect_anomaly():
        step(x)
    assert (x[0], w.value) == (5, 0)
    assert "derivative of sqrt" in message(step, x)
    assert w.value == 0


def test_results_are_as_outside():
    def run():
        with ad.GradientTape() as tape:
            y = tape.watch(2.0) * 3
        pair = ad.value_and_grad(lambda p: p[0] * p[1].sum())((2.0, np.ones(2, np.float32)))
        return y * 2, pair, ad.grad(lambda x: np.where(x > 0, x, 0))(1.0), ad.jit(lambda x: x * 2)(1.0)

    with ad.detect_anomaly():
        inside = run()
    assert repr(inside) == repr(run())


def test_a_pullback_crosses_the_edge_of_the_block():
    before = ad.make_vjp(np.sqrt)(np.zeros(2))[1]
    assert "derivative of sqrt" in message(before)
    with ad.detect_anomaly():
        inside = ad.make_vjp(np.sqrt)(np.zeros(2))[1]
    for _ in range(3):
        assert repr(inside()) == "array([inf, inf])"


def test_only_this_thread_and_task_are_checked():
    slope = ad.grad(np.sqrt)

    async def checked():
        with ad.detect_anomaly():
            await asyncio.sleep(0)
            return await asyncio.to_thread(slope, 0.0)

    async def unchecked():
        return slope(0.0)

    async def both():
        return await asyncio.gather(checked(), unchecked())

    assert asyncio.run(both()) == [np.inf, np.inf]
    with ad.detect_anomaly(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(slope, 0.0).result() == np.inf
        with ad.detect_anomaly():
            pass
        with pytest.raises(FloatingPointError):
            slope(0.0)
    assert slope(0.0) == np.inf


def test_a_variable_is_named():
    w = ad.Variable([1.0, np.nan], name="w")
    with ad.detect_anomaly():
        with ad.GradientTape() as tape:
            loss = (w * w).sum()
        with pytest.raises(FloatingPointError, match=r"^The Variable 'w' holds nan at index \[1\]"):
            tape.gradient(loss, w)


def test_data_that_spoils_only_the_derivative():
    data = np.array([[1.0, 2.0], [np.nan, 1.0]])

    def f(w):
        return (data @ w)[0]  # here

    text = message(ad.grad(f), np.ones(2))
    assert text.startswith("A constant holds nan at index [1, 0], which reached the derivative")
    assert blamed_source(text).endswith("# here")


def test_a_custom_body_runs_once_and_its_rule_sees_plain_arrays():
    masks = []

    @ad.custom_gradient
    def dropout(x):
        masks.append(np.full(x.shape, len(masks) + 2.0))
        return x * masks[-1], lambda g: masks[-1] * (type(g) is np.ndarray)

    with ad.detect_anomaly():
        assert_array_equal(ad.elementwise_grad(dropout)(np.ones(2)), [2, 2])


def test_a_compiled_function_may_write_to_arguments_that_overlap():
    def f(x, y):
        x[1] = 7.0
        return y.sum()

    x = np.ones(3)
    with ad.detect_anomaly():
        assert ad.jit(f)(x, x[1:]) == 8


def test_taylor_mode_names_the_users_operation():
    with pytest.raises(FloatingPointError) as caught, ad.detect_anomaly():
        ad.taylor(lambda x: 3 * np.sqrt(x), 0.0, 3)
    assert "The derivative of sqrt (Taylor mode) gave inf" in str(caught.value)
    assert "Inputs: sqrt(0.0)" in str(caught.value)


@pytest.mark.parametrize(
    ("code", "name"),
    [(code, name) for code, names in LOCALS_READ.items() for name in names],
    ids=lambda x: getattr(x, "co_qualname", x),
)
def test_the_passes_have_the_variables_that_are_read_off_the_stack(code, name):
    advice = f"{code.co_qualname} has lost `{name}`. Rename it in explain/anomaly/sites.py too."
    assert name in (*code.co_varnames, *code.co_cellvars), advice


def test_the_line_is_the_users_and_not_one_within_pandas():
    pd = pytest.importorskip("pandas")

    def f(series):
        return np.log(series - 1).sum()

    with pytest.raises(FloatingPointError, match=r"return np\.log\(series - 1\)"), ad.detect_anomaly():
        ad.grad(f)(pd.Series([1.0, 2.0]))
