"""Under `adapt`, tracked values go into arrays made before the call, which end as in a plain run."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad

X = np.array([0.3, 0.7, 1.1])


class Grid:
    def __init__(self):
        self.u, self.old = np.linspace(1, 2, 5), np.zeros(5)
        self.field = np.arange(20.0).reshape(4, 5)
        self.inner, self.column, self.mirror = self.field[1:-1, 1:-1], self.field[:, 2], self.field.T[::-1]
        self.layers = [np.ones(3), {"b": np.ones(3, np.complex128)}]
        self.pair = (np.ones(3), np.ones((2, 3), order="F"))
        self.total = 0.0

    def __eq__(self, other):
        return self.u[0] * other

    def arrays(self):
        return [self.u, self.old, self.field, self.inner, self.layers[0], self.layers[1]["b"], *self.pair]


def by_element(g, x):
    for i in range(3):
        g.u[i + 1] += x[i] * g.u[i]
    return np.sum(g.u**2)


def through_an_alias(g, x):
    u = g.u
    u[:3] = x**2
    return np.sum(u * (u > 0.2)) + u.dot(u) + sum(u) + max(u) + [*u][1] + np.stack([u, -u])[1, 0] + u.T[1]


def in_other_syntax(g, x):
    u = g.u
    u[:3] = x
    assert "nan" not in f"{u}"
    return (+u).sum() + max(*u) * (2.0 in u) + np.r_[u, 1].sum() + np.ndarray.sum(u) + copy.deepcopy(g).u[0]


def in_a_checkpoint(g, x):
    g.u[:3], g.layers[0] = x, 2 * x
    return ad.checkpoint(lambda y: np.sum(np.sin(y * g.u[:3] * g.layers[0])))(x)


def in_place(g, x):
    g.u *= x[0]
    u = g.old
    u += x[1]
    return g.u @ g.old


def with_swapped_buffers(g, x):
    for _ in range(3):
        g.old[1:-1] = g.u[1:-1] + x * (g.u[2:] - g.u[:-2])
        g.u, g.old = g.old, g.u
    return np.sum(g.u**2)


def through_views(g, x):
    g.inner[0] = x
    g.column[2:] *= x[:2]
    return np.sum(g.field**2) + g.mirror[2, 1] ** 3 + g.inner.sum()


def in_containers(g, x):
    for array in (g.layers[0], g.pair[0]):
        array[:] = x
    g.layers[1]["b"][:] = 1j * x
    g.pair[1][1] = x
    return np.sum(g.layers[0] * g.pair[0] * g.layers[1]["b"].imag * g.pair[1])


def by_functions(g, x):
    np.multiply(g.u, x[0], out=g.old)
    np.copyto(g.layers[0], x)
    np.add.at(g.u, [0, 0, 1], x)
    g.pair[0].fill(x[1])
    np.fill_diagonal(g.field, x[2])
    return g.old @ g.u + g.layers[0] @ g.pair[0] + np.sum(g.field**2)


def by_rebinding(g, x):
    g.u = g.u * x[0]
    g.total = g.total + float(x[1])
    g.layers[0] = x * 2
    return np.sum(g.u) * g.total


def by_a_special_method(g, x):
    g.u[0] = x[0] ** 2
    return g == x[1]


def in_a_copy(g, x):
    twin = copy.deepcopy(g)
    twin.u[:3] = x
    return np.sum(twin.u**2)


def read_before_and_after(g, x):
    before = np.sum(g.u[:3] * x)
    g.u[:3] = x
    return before * np.sum(g.u)


PROGRAMS = [
    *(by_element, through_an_alias, in_place, with_swapped_buffers, through_views, in_containers),
    *(in_other_syntax, in_a_checkpoint),
    *(by_functions, by_rebinding, by_a_special_method, in_a_copy, read_before_and_after),
]
WAYS = {
    "reverse": lambda f: ad.grad(ad.adapt(f))(X),
    "forward": lambda f: ad.jvp(ad.adapt(f), X, np.array([1.0, 0.0, 0.0]))[1],
    "jit": lambda f: ad.jit(ad.grad(f))(X),
    "second order": lambda f: ad.jvp(ad.grad(ad.adapt(f)), X, X)[0],
}


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_model_ends_as_the_plain_run_leaves_it(program, way):
    slopes = [(program(Grid(), X + step) - program(Grid(), X - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    ours, plain = Grid(), Grid()
    before = ours.arrays()
    assert_allclose(
        WAYS[way](lambda x: program(ours, x)), slopes[0] if way == "forward" else slopes, 1e-6, 1e-6
    )
    program(plain, X)
    for array, expected in zip(ours.arrays(), plain.arrays(), strict=True):
        assert type(array) is np.ndarray and array.flags.writeable
        assert_allclose(array, expected, rtol=1e-14)
    assert type(ours.total) is float and ours.total == plain.total
    if program not in (by_rebinding, in_a_checkpoint):
        assert set(map(id, ours.arrays())) == set(map(id, before))


def test_the_derivative_flows_from_one_adapted_call_to_the_next_and_beyond():
    model = SimpleNamespace(u=np.ones(2))

    @ad.adapt
    def step(k):
        model.u[:] = model.u * k

    assert ad.grad(lambda k: (step(k), step(k), model.u.sum())[2])(3.0) == 12
    assert_array_equal(model.u, [9.0, 9.0], strict=True)


def test_an_exception_leaves_the_values_written_so_far():
    work = np.zeros(2)

    def f(x, out):
        out[0] = x
        raise KeyError

    with pytest.raises(KeyError):
        ad.grad(ad.adapt(f))(3.0, work)
    assert_array_equal(work, [3, 0])
    assert work.flags.writeable


def test_a_tape_can_still_be_asked_about_what_was_stored():
    model, w = SimpleNamespace(u=np.ones(2)), ad.Variable(3.0)

    @ad.adapt
    def forward():
        model.u[0] = w
        model.out = model.u**2

    with ad.GradientTape() as tape:
        forward()
    assert tape.gradient(model.out, w) == 6 and type(model.u) is np.ndarray


def test_the_entries_of_an_older_sparse_matrix():
    a = scipy.sparse.csr_array(np.eye(3))

    def f(x):
        a.data[:] = x**2
        return np.sum(a @ X)

    assert_allclose(ad.grad(ad.adapt(f))(X), 2 * X * X)
    assert_allclose(a.toarray(), np.diag(X**2))


@pytest.mark.parametrize(
    "use", [np.asarray, np.array, lambda box: np.ones(3) * box, lambda box: np.stack([box])[0]]
)
def test_an_object_that_is_an_array_to_numpy(use):
    class Box:
        def __init__(self, x):
            self.a = np.zeros(3)
            self.a[0] = x

        def __array__(self, dtype=None, copy=None):
            return self.a

    assert ad.grad(ad.adapt(lambda x: x * use(Box(x))[0] + use(Box(1.0))[0]))(3.0) == 6


@pytest.mark.parametrize("wrap", [lambda f: ad.grad(ad.adapt(f)), lambda f: ad.jit(ad.grad(f))])
@pytest.mark.parametrize(
    ("build", "slope"),
    [
        (lambda data: scipy.sparse.csr_array((data, [0, 1], [0, 1, 2])), [5, 4]),
        (lambda data: scipy.sparse.coo_array((data, ([0, 1], [0, 1]))), [5, 4]),
        (lambda data: scipy.sparse.csr_array((data, ([0, 1], [0, 1]))), [1, 1]),
        (lambda data: scipy.sparse.csr_array((data, [0, 1], [0, 1, 2]), copy=True), [1, 1]),
    ],
)
def test_a_sparse_matrix_sees_later_writes_to_its_entries(build, slope, wrap):
    def f(x):
        data = np.ones(2)
        matrix = build(data)
        data[0] = 5.0
        data[1] = x[1]
        return np.sum(matrix @ x)

    g = wrap(f)
    assert [g(np.array([1.0, 2.0])).tolist() for _ in range(2)] == [slope] * 2
