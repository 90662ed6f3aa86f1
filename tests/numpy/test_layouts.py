"""Results lie in memory as NumPy's do, so a write through them, or a reshape of them, goes as far."""

import numpy as np
import pytest

import autodiff as ad
import autodiff.numpy as anp
from benchmarks import sweep_cases
from tests.engines import ENGINES
from tests.numpy.cases import table

LAYOUTS = {
    "C": lambda x: x.copy(),
    "Fortran": lambda x: x.copy("F"),
    "transposed": lambda x: np.moveaxis(np.moveaxis(x, -1, 0).copy(), 0, -1),
    "strided": lambda x: np.repeat(x.T, 2, -1)[..., ::2].T,
}
_generator = np.random.default_rng(0)
_square = _generator.standard_normal((2, 4, 3, 3))
VECTORS = sweep_cases.arrays(4, 3)
STACKS = {name: _generator.uniform(0.1, 0.9, (2, 4, 6)) for name in "xyumv"} | {
    "k": _generator.integers(2, size=(2, 4, 6)),
    "p": _generator.standard_normal((2, 4, 6, 3)),
    "a": _square @ _square.mT + np.eye(3),
    "b": _square,
}
CALLS = {name: call for name, call in sweep_cases.calls().items() if name != "broadcast_arrays"}
"""What `broadcast_arrays` stretches is read-only by design."""


def reach_of_a_write(result, inputs):
    """Whether a write is refused. If not, which inputs it changes, and which flattenings pass one on."""

    def contents(x):
        return ad.stop_gradient(x).copy()

    def changes(target, watched):
        before = [contents(x) for x in watched]
        target[(0,) * target.ndim] += 1
        return [bool(np.any(contents(x) != old)) for x, old in zip(watched, before, strict=True)]

    try:
        reach = changes(result, inputs)
    except ValueError:
        return "read-only", [np.shares_memory(result, x) for x in inputs]
    for turned in result, result.T, np.moveaxis(result, -1, 0), np.moveaxis(result, 0, -1):
        reach += changes(turned.reshape(-1), [result]) + changes(turned.ravel(), [result])
    return reach


def flags(result, inputs):
    """The same facts as `flags` and `strides` tell them, since no branch can watch a write under `vmap`."""
    order = [axis for axis in np.argsort(result.strides).tolist() if result.shape[axis] > 1]
    return result.flags.writeable, order, [np.shares_memory(result, x) for x in inputs]


def compare(call, data, judge, transform, name=""):
    code = compile(call, call, "eval")
    names = [letter for letter in code.co_names if letter in data and letter != "k"]

    def facts(module, layout, arrays):
        inputs = [layout(x) for x in arrays]
        scope = data | dict(zip(names, inputs)) | {"np": module, "f": sweep_cases.lookup(module, name)}
        results = eval(code, scope)
        results = results if isinstance(results, tuple | list) else [results]
        arrays = [x for x in results if getattr(x, "ndim", 0) and x.size and x.dtype.kind in "fc"]
        return [judge(x, inputs) for x in arrays]

    arrays = [data[letter] for letter in names]
    expected = {key: facts(np, layout, arrays) for key, layout in LAYOUTS.items()}
    got = {}

    def body(*arrays):
        got.update({key: facts(anp, layout, arrays) for key, layout in LAYOUTS.items()})
        return arrays[0]

    transform(body, arrays)
    assert got == expected


def reverse(f, arrays):
    ad.make_vjp(lambda arrays: f(*arrays))(arrays)


def mapped(f, arrays):
    ad.vmap(f)(*[np.stack([x, x]) for x in arrays])


def takes(name, data):
    """Whether plain NumPy accepts these arrays in a function's call."""
    try:
        eval(CALLS[name], data | {"np": np, "f": sweep_cases.lookup(np, name)})
    except (ValueError, TypeError, IndexError):
        return False
    return True


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("name", CALLS)
def test_every_function(name):
    compare(CALLS[name], STACKS if takes(name, STACKS) else VECTORS, reach_of_a_write, reverse, name)


@table("""
    x.conj() | x.imag | x.astype(float, "A") | x.copy("A") | x.round(1) | x.flatten() | x[:, [0, 1]] | +x
    x[..., 1:].T | np.take(x, [1, 0], -1) | np.take(x, 1, 0) | np.repeat(x, [1, 2], 0) | np.tile(x, 1)
    np.compress([1, 0, 1], x, -1) | np.pad(x, 0) | np.stack([x, y], 1) | np.array([x, y]) | np.block(x)
    np.sort(x, 0) | np.insert(x, 1, 0, -1) | np.insert(x, [0, 1], 0, -1) | np.delete(x, 1, 1)
    np.delete(x, slice(1), 1) | np.delete(x, [1], -1) | np.delete(x, [0, 2], 1) | np.roll(x, 1, 0)
    np.require(x, requirements="O") | np.require(x[1:], requirements="O") | np.zeros_like(x, order="A")
    np.diagonal(p, 0, 1, 2) * 2 | np.diagonal(p) * 2 | np.diagonal(p, 1, 1, 2) | np.trace(p, 0, 1, 2)
    np.nan_to_num(x * 1j) | np.unwrap(x, axis=0) | np.choose(k, [x, y]) | np.geomspace(x, y, 3, axis=1)
    np.max(x, 1, initial=0.5) | np.hypot.reduce(x, 1) | np.subtract.reduce(x, 1, keepdims=True)
    np.add.reduceat(x, [0, 2], 1) | np.cumulative_sum(x, axis=1, include_initial=True)
    np.quantile(x, [0.2, 0.7], 1) | np.nanquantile(x, [0.2, 0.7], 1) | np.nanquantile(x, 0.3, 0)
    np.unique(x, axis=1) | np.fft.fft(x, 9) | np.fft.irfft(x, 8, 0) | np.dot(x[0], 2.0)
    np.vecdot(x, y[0, 0]) | np.isclose(x, y) * 1.0 | np.piecewise(x, [x < 2], [np.sin])
    np.linalg.matrix_power(a, 0) | np.linalg.cholesky(a, upper=True) | np.linalg.pinv(a, hermitian=True)
""")
@pytest.mark.parametrize(("judge", "transform"), [(reach_of_a_write, reverse), (flags, mapped)])
def test_options_and_methods(case, judge, transform):
    compare(case, STACKS, judge, transform)


@pytest.mark.parametrize("order", "CF")
def test_a_large_block(order):
    x = np.ones((600, 500), order=order)

    def strides(x):
        return np.array(np.block([[x, x[:, :1]], [x[:1], x[:1, :1]]]).strides, float)

    assert list(ad.grad(lambda x: (x[0, 0], strides(x)), has_aux=True)(x)[1]) == list(strides(x))


@pytest.mark.parametrize("transform", [lambda f: f, ad.jit])
def test_a_write_through_a_reshaped_result_reaches_the_gradient(transform):
    def f(x):
        doubled = 2 * np.diagonal(x, 0, 1, 2)
        doubled.reshape(-1)[::3] *= 5
        return doubled.sum()

    assert np.array_equal(transform(ad.grad(f))(np.ones((2, 3, 3))), [np.diag([10, 2, 2])] * 2)


ARGUMENTS = {
    "every other row": lambda x: x[::2],
    "every other column": lambda x: x[:, ::2],
    "some columns": lambda x: x[:, :3],
    "one column": lambda x: x[:, 1],
    "reversed": lambda x: x[::-1, ::-1],
    "rows reversed": lambda x: x[::-1],
    "turned": lambda x: x[:3, :2].T,
}
FLATTENINGS = {
    "ravel": np.ravel,
    "reshape": lambda x: x.reshape(-1),
    "turned": lambda x: x.T.reshape(-1),
    "reversed": lambda x: x[::-1].ravel(),
    "contiguous": lambda x: anp.ascontiguousarray(x).reshape(-1),
}


def watched(f, x):
    with ad.GradientTape() as tape:
        x = tape.watch(x)
        y = f(x)
    return tape.gradient(y, x)


GRADIENTS = {engine.name: lambda f, x, engine=engine: engine.grad(f)(x) for engine in ENGINES} | {
    "tape": watched,
    "checkpoint": lambda f, x: ad.grad(ad.checkpoint(f))(x),
    "nested": lambda f, x: ad.jvp(ad.grad(f), x)[0],
    "container": lambda f, x: ad.grad(lambda p: f(p["x"]))({"x": x})["x"],
}


@pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)
@pytest.mark.parametrize("cut", ARGUMENTS.values(), ids=ARGUMENTS)
def test_an_argument_keeps_its_gaps(gradient, cut):
    for name, flattened in FLATTENINGS.items():

        def f(x, flattened=flattened):
            for factor in 2, 3:  # the first write copies the argument
                flattened(x)[1] *= factor
                x[0] *= 5
            return x.sum()

        scaled = cut(np.ones((4, 4)))
        f(scaled)
        assert np.array_equal(gradient(f, cut(np.ones((4, 4)))), scaled), name


@pytest.mark.parametrize("cut", ARGUMENTS.values(), ids=ARGUMENTS)
def test_an_argument_keeps_its_gaps_under_jit(cut):
    def f(x):
        x[0] *= 5
        x.ravel()[1] *= 2
        return x * 1

    compiled = ad.jit(f)
    for _ in range(2):
        assert np.array_equal(compiled(cut(np.ones((4, 4)))), f(cut(np.ones((4, 4)))))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("cut", [*ARGUMENTS.values(), np.copy], ids=[*ARGUMENTS, "whole"])
def test_an_item_keeps_its_gaps_under_vmap(cut, axis):
    for name, flattened in FLATTENINGS.items():

        def f(x, flattened=flattened):
            flattened(x)[1] *= 2
            x[0] *= 5
            return x.sum()

        plain, ours = (cut(np.ones((4, 4, 4))) for _ in range(2))
        sums = [f(item) for item in np.moveaxis(plain, axis, 0)]
        assert np.array_equal(ad.grad(lambda x: ad.vmap(f, axis)(x).sum())(ours), plain), name
        assert ad.vmap(f, axis)(ours).tolist() == sums and np.array_equal(ours, plain), name


@pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=GRADIENTS)
def test_a_stretched_argument_gives_results_in_c_order(gradient):
    def f(x):
        doubled = 2 * x
        doubled.ravel()[1] *= 5
        return doubled.sum()

    assert np.array_equal(gradient(f, np.broadcast_to(np.ones(3), (2, 3))), [[2, 10, 2], [2, 2, 2]])


@pytest.mark.parametrize("order", ["C", "F", "A", "f", None])
@pytest.mark.parametrize("given", "CF")
def test_the_order_of_a_ufunc(order, given):
    weights = np.arange(6.0)
    f = lambda x: np.multiply(x, 2.0, order=order).ravel("K") @ weights
    x = np.ones((2, 3), order=given)
    slopes = [f(np.array(unit.reshape(2, 3), order=given)) for unit in np.eye(6)]
    assert ad.grad(f)(x).ravel().tolist() == slopes
