"""Products of arrays, against plain NumPy, finite differences and closed forms."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from tests.engines import ENGINES
from tests.oracles import check


def samples(shapes, dtypes=(float,)):
    generator, arrays = np.random.default_rng(0), []
    for k, shape in enumerate(shapes):
        dtype = np.dtype(dtypes[k % len(dtypes)])
        imaginary = 1j * generator.standard_normal(shape) if dtype.kind == "c" else 0
        arrays.append(np.asarray(generator.standard_normal(shape) + imaginary, dtype)[()])
    return arrays


def einsum(subscripts, **options):
    return lambda *operands: np.einsum(subscripts, *operands, **options)


def multi_dot(*arrays):
    return np.linalg.multi_dot(arrays)


def into(function):
    def call(a, b):
        out = np.zeros_like(function(a, b))
        assert function(a, b, out=out) is out
        return out

    return call


LEFT, RIGHT = [(3,), (2, 3), (4, 2, 3), (2, 1, 2, 3)], [(3,), (3, 2), (4, 3, 2)]
CASES = [
    *[(function, a, b) for function in (np.matmul, np.dot) for a in LEFT for b in RIGHT],
    (np.matmul, (2, 2, 0), (0, 3)),
    (np.matmul, (2, 3), (0, 3, 2)),
    (np.linalg.matmul, (2, 3), (3,)),
    (np.dot, (), (2, 3)),
    (np.dot, (), ()),
    (np.vdot, (2, 3), (3, 2)),
    (np.vdot, (), ()),
    *[(np.inner, a, b) for a in [(), (3,), (2, 2, 3)] for b in [(), (3,), (4, 3)]],
    (np.outer, (2, 2), (3,)),
    (np.outer, (), ()),
    (np.linalg.outer, (2,), (3,)),
    (np.tensordot, (2, 3, 4), (3, 4)),
    (np.tensordot, (2, 3), (2, 3)),
    (np.tensordot, (2, 0, 3), (0, 3, 2)),
    (lambda a, b: np.tensordot(a, b, 0), (), (2,)),
    (lambda a, b: np.tensordot(a, b, (0, -1)), (2, 3), (4, 2)),
    (lambda a, b: np.linalg.tensordot(a, b, axes=([-1, 0], [0, 2])), (2, 3, 4), (4, 1, 2)),
    *[(np.vecdot, a, b) for a in [(3,), (2, 1, 3)] for b in [(3,), (4, 3)]],
    (lambda a, b: np.linalg.vecdot(a, b, axis=0), (3, 2), (3, 4, 1)),
    (multi_dot, (2, 3), (3,)),
    (multi_dot, (3,), (3, 4), (4,)),
    (multi_dot, (2, 5), (5, 1), (1, 4), (4, 3), (3,)),
    (into(np.dot), (2, 3), (3, 2)),
    (into(np.outer), (2,), (3,)),
    (into(lambda a, b, **out: np.einsum("ij,j", a, b, **out)), (2, 3), (3,)),
    (lambda a, b: np.einsum(a, [..., 27, 0], b, [0, 1]), (2, 2, 3), (3, 4)),
    (lambda a, b: np.einsum(a, [0, 1], b, [1, 1], [1, 0]), (2, 3), (3, 3)),
    (einsum("ij,jk", order="F", dtype=complex), (2, 3), (3, 2)),
]
if hasattr(np, "matvec"):
    CASES += [(np.matvec, a, b) for a in [(2, 3), (4, 2, 3)] for b in [(3,), (4, 3)]]
    CASES += [(np.vecmat, a, b) for a in [(3,), (4, 3)] for b in [(3, 2), (4, 3, 2)]]


def label(case):
    return f"{getattr(case[0], '__name__', case[0])}{list(case[1:])}"


@pytest.mark.parametrize("dtypes", [(float,), (complex, float), (np.float32, np.complex64)], ids=str)
@pytest.mark.parametrize("case", CASES, ids=label)
def test_products(case, dtypes):
    check(case[0], *samples(case[1:], dtypes), order=2 if dtypes[0] is complex else 1)


CONTRACTIONS = [
    ("ij,jk->ik", (2, 3), (3, 4)),
    ("ba, aC", (2, 3), (3, 4)),
    ("ij->ij", (2, 3)),
    ("ji", (2, 3)),
    ("ij->", (2, 3)),
    ("ii", (3, 3)),
    ("ii->i", (3, 3)),
    ("ijii->ji", (2, 3, 2, 2)),
    ("iji->j", (2, 3, 2)),
    ("iij,jkk->ik", (2, 2, 3), (3, 2, 2)),
    ("ij,k->i", (2, 3), (4,)),
    ("i,i->", (3,), (1,)),
    ("ii,i->i", (1, 1), (3,)),
    ("i,i->i", (1,), (0,)),
    ("", ()),
    (",i", (), (3,)),
    ("...ij,...jk", (2, 1, 2, 3), (4, 3, 2)),
    ("i...,...i->...", (3, 2), (4, 1, 3)),
    ("a...b,b->b...a", (2, 3), (3,)),
    ("ij,jk,kl,l->i", (2, 3), (3, 4), (4, 2), (2,)),
]


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("case", CONTRACTIONS, ids=label)
def test_einsum(case, optimize):
    check(einsum(case[0], optimize=optimize), *samples(case[1:], (float, complex)))


@pytest.mark.parametrize("optimize", ["optimal", ("greedy", 100), ["einsum_path", (1, 2), (0, 1)]], ids=str)
def test_einsum_with_a_chosen_order(optimize):
    check(einsum("ij,jk,k->i", optimize=optimize), *samples([(2, 3), (3, 4), (4,)]))


def write_through_einsum(x):
    y = 1.0 * x
    np.einsum("ij->ji", y)[0, 1] = 0
    return np.sum(y)


FLAGS = np.ones(3, bool)
FACTS = {
    "broadcast": (lambda x: np.einsum("i,i->", x, [3.0]), [1, 2, 4], [3, 3, 3]),
    "complex on the way": (lambda x: np.abs(x @ np.array([2 + 1j, 1j])) ** 2, [1, 2], [14, 6]),
    "integers": (lambda x: np.dot([2, 3], x), [1, 1], [2, 3]),
    "booleans": (lambda x: np.einsum("i,j,j->", x, FLAGS, FLAGS, optimize=True), [1, 2], [3, 3]),
    "off a diagonal": (lambda x: np.sqrt(np.einsum("ii", x)), [[0, 1], [1, 0]], np.diag([np.inf] * 2)),
    "a write through a view": (write_through_einsum, [[1, 2], [3, 4]], [[1, 1], [0, 1]]),
}


@pytest.mark.parametrize("engine", ENGINES, ids=str)
@pytest.mark.parametrize("case", FACTS)
def test_closed_forms(case, engine):
    f, x, gradient = FACTS[case]
    assert_allclose(engine.grad(f)(np.array(x, float)), gradient, rtol=1e-14)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_matrix_times_a_stack_builds_no_stack_of_gradients(side):
    matrix, stack = np.ones((100, 100)), np.ones((200, 1, 100))
    gradient = ad.grad(lambda w: np.sum(stack @ w if side == "right" else w @ stack.mT))
    assert_array_equal(gradient(matrix), 200 * matrix)
    tracemalloc.start()
    try:
        gradient(matrix)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(stack) * matrix.nbytes / 10


MISTAKES = [
    (np.matmul, (2, 3), (2, 3)),
    (np.matmul, (), (2,)),
    (np.dot, (2, 3), (2, 2, 3)),
    (np.vdot, (2,), (1,)),
    (np.inner, (2, 3), (3, 2)),
    (np.linalg.outer, (2, 2), (2,)),
    (np.tensordot, (2, 3), (3, 2)),
    (np.vecdot, (2, 3), (2, 1)),
    (np.vecdot, (), (2,)),
    (multi_dot, (2, 2)),
    (multi_dot, (2, 2), (2,), (2, 2)),
    (einsum("i,i"), (2,), (3,)),
    (einsum("ii"), (1, 3)),
    (einsum("i->j"), (2,)),
    (einsum("i->ii"), (2,)),
    (einsum("i"), (2, 2)),
    (einsum("i,j"), (2,)),
    (einsum("...i->i"), (2, 2)),
    (einsum("i,i", dtype=np.float32), (2,), (2,)),
    (lambda a: np.einsum(a, [52]), (2,)),
]


@pytest.mark.parametrize("case", MISTAKES, ids=label)
def test_mistakes_raise_what_numpy_raises(case):
    f, operands = case[0], samples(case[1:])
    with pytest.raises((ValueError, TypeError)) as plain:
        f(*operands)
    with pytest.raises(plain.type):
        ad.vjp(f, operands)


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("vecdot", [(3, 2), (3, 2)], {"axis": 0}),
        ("vecdot", [(3, 2), (3,)], {"axis": 0, "keepdims": True}),
        ("vecdot", [(3,), (3,)], {"keepdims": True}),
        ("vecdot", [(3, 2), (2, 3)], {"axes": [0, (1,)]}),
        ("vecdot", [(3, 2), (2, 3)], {"axes": [0, 1], "keepdims": True}),
        ("vecdot", [(3, 2), (2, 3)], {"axes": [0, 1, 0], "keepdims": True}),
        ("vecdot", [(3, 2), (2, 3)], {"axes": [0, 1, ()], "dtype": complex}),
        ("matmul", [(3, 2, 2), (2, 4, 3)], {"axes": [(1, 0), (2, 1), (2, 0)]}),
        ("matmul", [(3,), (2, 3, 4)], {"axes": [0, (1, 0), 0]}),
    ],
)
def test_the_axes_of_a_generalised_ufunc(name, shapes, options):
    generator = np.random.default_rng(0)
    a, b = (generator.standard_normal(shape) for shape in shapes)
    check(lambda a, b: getattr(np, name)(a, b, **options), a * (1 + 2j), b, order=1)


@pytest.mark.parametrize("options", [{"axis": 0}, {"keepdims": True}, {"axes": [(0, 1)]}])
def test_axes_that_numpy_refuses_are_refused(options):
    with pytest.raises((TypeError, ValueError), match=r"axis|axes|keepdims"):
        ad.vjp(lambda a: np.matmul(a, a, **options), np.eye(2))
