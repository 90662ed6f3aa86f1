"""``out=``, the functions that write into an array, and ndarray's methods that concern its memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.core.node import Node
from tests.numpy.cases import check_case, check_plain_result, check_refusal, program, table, while_tracked

writes = table("""
    np.copyto(m, v) | np.copyto(m.T, w[None, None], where=m.T > 0) | np.putmask(m, m > 0, w)
    np.place(m[::-1], m > 0, w) | np.put(m.T, [1, -1, 1], v[:2]) | m.put([13, -14], s, mode="wrap")
    np.put(m, (v > 0) * 20, v, "clip") | np.put_along_axis(m, np.argsort(m, 1)[:, :2], w[:, None], 1)
    np.fill_diagonal(m, w) | np.fill_diagonal(m.reshape(6, 2), v, wrap=True) | m[1].sort()
    np.add.at(m, [0, 0], v) | np.maximum.at(m[1], [0, 0], v[:2]) | np.exp(v, m[0]) | m.cumsum(1, None, m)
    np.multiply(m[::-1], v, out=m, where=m > 0) | np.sum(t, 0, None, m)
    np.matmul(m[:, :3], m, out=m) | np.clip(m[0], 0, s, m[1]) | np.take(v, [0, 0, 1], 0, m[:, 0])
""")


@writes
def test_on_nodes(case):
    check_case(f"{case}; m")


@writes
def test_on_variables(case):
    f, args = program(f"{case}; m")
    with ad.GradientTape():
        assert_allclose(f(*map(ad.Variable, args)).value, f(*args))


@table("""
    y = np.zeros_like(v, int); np.argmax(m, 0, y); y * v
    y = np.zeros_like(v, bool); np.any(m > 1, 0, y); y * v
    y = np.zeros_like(v, int); np.multiply(v, 9, out=y, casting="unsafe"); y * v
    np.divmod(v, 0.3, m[0], m[1]); m
    np.dot(m, v, w); w | np.concatenate([v[2:], v[:2]], 0, m[0]); m | np.mean(t, 0, None, m); m
    np.outer(w, v, m); m | np.einsum("ij,j", m, v, out=w); w | np.stack([w] * 4, 1, m); m
    m.partition(1); m[:, 1] | np.fill_diagonal(t[:, :2, :2], s); t | np.copyto(h, 0.1); h
    y = np.copy(s); np.copyto(y, s * s, where=s > 0); y | m.view(float) | m.to_device("cpu")
""")
def test_other_forms(case):
    check_case(case)


def test_the_base_of_a_view_of_a_view():
    check_plain_result("y = m.copy(); y[1:].T.base is y, y.base is None")


@table("""
    np.copyto(v, z[0, 0]) | np.copyto(v, w) | np.copyto(v, m, where=v > 0) | np.copyto(v, s, where=v)
    np.copyto(v[0], s) | np.putmask(v, w > 0, s) | np.putmask(h, v > 0, v) | np.place(v, v > -9, [])
    np.put(v, [4], s) | np.put(v, [0], s, "bad") | np.put(v, v, s) | np.put(e, [0], s) | v.sort(None)
    np.put_along_axis(m, np.array([0]), s, 1) | np.fill_diagonal(v, s) | np.fill_diagonal(t, s)
    np.add(v, v, out=v, where=v) | np.add(v, v, out=v, where=m > 0)
    v.setflags(write=False); v[0] = s; v | v.flags.writeable = False; v += s; v | del v[0]; v
    v.flags["W"] = False; np.copyto(v[1:], s) | y = v[1:]; y.setflags(write=False); y.fill(s)
""")
def test_refusals(case):
    check_refusal(case)


@table("""
    np.copyto(y, v) | np.copyto(y, v, where=v > 0) | np.put(y, [0], s) | y.put([0], v) | y.fill(s)
    np.putmask(y, v > 0, v) | np.place(y, v > 0, v) | np.put_along_axis(y, np.array([0]), s, 0)
    np.fill_diagonal(y.reshape(2, 2), s) | np.fill_diagonal(y.reshape(2, 2), v[:2]) | np.add.at(y, [0], s)
    np.maximum.at(y, [0, 0], s) | np.exp(v, y) | np.exp(v, out=y, where=v > 0) | np.hypot.reduce(m, out=y)
    np.add.reduceat(v, [0, 1, 2, 3], out=y) | v.tobytes() | v.dumps() | np.from_dlpack(v)
""")
def test_a_write_into_plain_memory_is_loud(case):
    f, args = program(f"y = np.zeros(4); {case}; 0.0")
    with pytest.raises(TypeError, match="derivative"):
        ad.vjp(f, args)


@pytest.mark.parametrize(
    ("case", "name"),
    [
        *[(f"v.{name}()", name) for name in ("resize", "byteswap")],
        *[(f"v.{name}", name) for name in ("data", "ctypes")],
        *[("v.view(complex)", "view"), ("v.shape = (2, 2); v", "shape"), ("v.getfield(float)", "getfield")],
    ],
)
def test_refused_by_name(case, name):
    def refuse(f, xs):
        with pytest.raises((TypeError, AttributeError), match=f"{name}.*not supported.*\n."):
            f(*xs)

    while_tracked(case, refuse)


def test_every_public_member_of_ndarray_is_there():
    removed = {"itemset", "newbyteorder", "ptp", "tostring"}  # stubs in some versions of NumPy 2
    assert {name for name in dir(np.ndarray) if name[0] != "_"} - removed <= set(dir(Node))


@table("""
    (v, v) | (v[::2], v[1::2]) | (v[:2], v[2:]) | (m.T[0], m[0]) | (z.real, z.imag) | (v, v.copy())
    (m.diagonal(), m[0, 1:]) | (m.diagonal(), m.T) | (v, np.asarray(v)) | (v[0], v) | (v[:0], v)
""")
def test_shared_memory(case):
    check_plain_result(f"np.shares_memory{case}, np.may_share_memory{case}")


def test_jit_knows_whether_its_arguments_overlap():
    overlap, x = ad.jit(lambda a, b: np.shares_memory(a, b)), np.ones(3)
    assert [overlap(x, other) for other in (x[1:], x[1:].copy(), x[1:])] == [True, False, True]


@pytest.mark.parametrize(
    "write",
    [
        lambda y: np.copyto(y, 0.0, where=np.array([True, False])),
        lambda y: np.negative(y, out=y, where=np.array([True, False])),
        lambda y: np.multiply.at(y, [0], 2.0),
    ],
)
def test_what_an_unrecorded_write_leaves_alone_keeps_its_derivative(write):
    def f(x):
        with ad.stop_recording():
            write(x)
        return np.sum(x)

    assert_array_equal(ad.grad(f)(np.ones(2)), [0, 1])


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState])
def test_a_shuffle_of_rows_is_refused_before_it_duplicates_one(generator):
    rows = np.arange(10.0).reshape(5, 2)
    with ad.GradientTape() as tape:
        x, variable = tape.watch(rows) * 1.0, ad.Variable(rows)
        with pytest.raises(TypeError, match="would duplicate the rows"):
            generator(0).shuffle(x)
        x[0] = x[1]  # a write of one's own, beside the word shuffle
        assert_array_equal(ad.stop_gradient(x), rows[[1, 1, 2, 3, 4]])
        generator(0).shuffle(variable)  # its rows are read as they were, so the swaps are right
    generator(0).shuffle(rows)
    assert_array_equal(variable.value, rows)


def test_a_shuffle_of_a_vector_is_right_and_numpy_warns():
    def f(x):
        np.random.default_rng(0).shuffle(x)
        return x

    with pytest.warns(UserWarning, match="duplicates"):
        assert_array_equal(ad.jacobian(f)(np.arange(5.0)), np.eye(5)[f(np.arange(5))])


@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_a_shuffle_under_another_name_is_refused_too():
    mix = np.random.default_rng(3).shuffle
    with pytest.raises(ad.LostDerivativeError, match="duplicate"):
        ad.grad(lambda x: mix(x) or np.sum(x))(np.eye(4))


@pytest.mark.parametrize("discrete", [lambda a: a > 0, np.argsort], ids=["mask", "order"])
def test_a_tracked_value_written_into_a_tied_decision_passes_on_no_derivative(discrete):
    def f(x):
        found = discrete(a := 0.5 * x)
        found[...] = a
        return np.sum(a) + np.sum(4.0 * found)

    assert np.array_equal(ad.grad(f)(np.array([0.0, 0.0, 0.75, -1.0])), np.full(4, 0.5))
