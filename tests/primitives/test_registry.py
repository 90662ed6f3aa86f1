"""Every registered primitive, in every engine and to second order. One that has no case here fails."""

from collections import namedtuple
from functools import partial

import numpy as np
import pytest

import autodiff as ad
from autodiff.core.node import Node
from autodiff.core.primitive import REGISTRY
from autodiff.core.progenitor import Progenitor
from autodiff.core.spaces import space_of
from autodiff.numpy.dispatch import load_all_functions
from autodiff.primitives import linalg, norms, strictness
from autodiff.scipy import linalg as scipy_linalg
from tests.oracles import check

load_all_functions()

ELSEWHERE = ("linalg_", "solver_", "special_", "signal_", "sparse_")
"""The prefixes of the primitives that load with `autodiff.scipy`, whose cases are in tests/scipy."""

Case = namedtuple("Case", "f shapes takes_complex")
"""A function that calls the primitive, and the shapes of its arguments in each of several calls."""

ONE = [[(2, 3)], [()]]
TWO = [[(2, 1), (3,)], [(), (2,)], [(2,), ()], [(), ()]]
MATRIX = [[(2, 3)]]
SQUARE = [[(3, 3)], [(2, 1, 2, 2)]]
RECTANGLE = [[(3, 3)], [(2, 3, 2)], [(2, 3)]]


def case(name, shapes, takes_complex=True, **options):
    """The primitive itself, with these options."""
    return Case(partial(REGISTRY[name], **options), shapes, takes_complex)


def heavy_diagonal(a):
    return a + 4 * np.eye(a.shape[-1], dtype=a.dtype)


def written(name):
    """An in-place primitive, on a buffer of its own and with a place named twice."""
    return lambda x, y: REGISTRY[name](x * 1, y, np.array([2, 0, 2]), index=("array",))


def graded(f):
    """A function of matrices, at ones whose eigenvalues and singular values are well apart."""
    return lambda a, *others: f(
        a + np.eye(*a.shape[-2:], dtype=a.dtype) * 2 * (1 + np.arange(a.shape[-1], dtype=a.dtype)), *others
    )


def beside(f, shapes=MATRIX):
    """A function with no derivative, next to an output that has one."""

    def both(x):
        out = f(x)
        return x * x, *(out if isinstance(out, tuple) else [out])

    return Case(both, shapes, False)


def counts(x):
    return (x * 3).astype(int)


def stopped_value(x):
    return x * np.floor(10 * ad.stop_gradient(x))


def ufunc_cases():
    """A ufunc says itself what it takes."""
    for name, primitive in REGISTRY.items():
        f = primitive.function
        if not isinstance(f, np.ufunc) or f.signature or name.startswith(ELSEWHERE):
            continue
        if primitive.differentiable:
            takes_complex = any(loop.startswith("D") for loop in f.types)
            yield name, Case(f, ONE if f.nin == 1 else TWO, takes_complex)
        else:
            operand = np.positive if any(loop.startswith("d") for loop in f.types) else counts
            yield name, beside(lambda x, f=f, operand=operand: f(*[operand(x), 1][: f.nin]), ONE)


CASES = dict(ufunc_cases()) | {
    # Elementwise
    "arccosh": Case(lambda x: np.arccosh(x + 1), ONE, True),
    "heaviside": Case(lambda x, y: (np.heaviside(x, y), np.heaviside(0 * x, y)), TWO, False),
    "chain": case("chain", TWO),
    "strict_product": Case(partial(strictness.strict_product, message=""), TWO, True),
    "unless_on": Case(lambda x: strictness.unless_on(x, np.False_, message=""), ONE, True),
    "ranking": Case(lambda x: strictness.ranking(x, np.False_), ONE, True),
    "interpolation": Case(lambda x: strictness.interpolation(x, np.False_), ONE, True),
    "where": Case(lambda x, y: np.where(x.real > 0.5, x, y), TWO, True),
    "inverse_length": case("inverse_length", ONE, False),
    "sinc": case("sinc", ONE),
    "length": case("length", ONE, False),
    "real": Case(lambda x: np.real(x * (1 + 2j)), ONE, True),
    "imag": Case(lambda x: np.imag(x * (1 + 2j)), ONE, True),
    "stop_gradient": Case(stopped_value, ONE, False),
    "weaken": Case(lambda x: x * REGISTRY["weaken"](x.sum()), ONE, False),
    "shift_exponent": Case(lambda x: np.ldexp(x, [[2], [-1]]), ONE, False),
    "fraction_of": Case(np.modf, ONE, False),
    "finite_part": Case(np.nan_to_num, ONE, False),
    "exponent_of": beside(lambda x: np.frexp(x)[1]),
    "next_float": Case(lambda x, y: np.nextafter(x, y), TWO, False),
    # Shapes
    "reshape": case("reshape", MATRIX, shape=(3, 1, 2)),
    "transpose": case("transpose", [[(2, 3, 2)]], axes=(1, 2, 0)),
    "broadcast": case("broadcast", [[(2, 1)], [()]], shape=(2, 2, 3)),
    "copy": case("copy", ONE),
    "cast": case("cast", ONE, dtype=np.dtype(complex)),
    "concatenate": case("concatenate", [[(2, 1), (2, 3)]], axis=1),
    "stack": case("stack", [[(2,), (2,)], [(), ()]]),
    "roll": case("roll", MATRIX, shift=1, axis=1),
    "windows": case("windows", MATRIX, size=2, axis=1),
    "overlap_add": case("overlap_add", [[(2, 2, 3)], [(3, 1, 2)]], axis=0),
    # Indexing
    "take": Case(lambda x: (x[1, 2], x[:, [0, 0, 2]], x[::-1]), MATRIX, True),
    "put": Case(written("put"), [[(4,), (3,)], [(4,), ()]], True),
    "add_at": Case(written("add_at"), [[(4,), (3,)], [(4,), ()]], True),
    "last_writes": beside(lambda x: REGISTRY["last_writes"](counts(x), index=("array",), shape=(3,))),
    # Reductions
    **{name: case(name, [[(2, 3, 2)]], axis=(0, 2)) for name in ("sum", "prod")},
    **{name: case(name, MATRIX, False, axis=(1,)) for name in ("max", "min", "nanmax", "nanmin")},
    **{name: case(name, MATRIX, axis=1) for name in ("cumsum", "cumprod")},
    "running": case("running", [[(2, 4)], [(2, 1)]], ufunc="divide", axis=1),
    "fold_at": Case(
        lambda base, values: REGISTRY["fold_at"](base, values, np.array([2, 0, 2]), ufunc="multiply"),
        [[(3,), (3,)]],
        True,
    ),
    "recurrence": case("recurrence", [[(2, 5), (2, 5)]], axis=1),
    # Products
    "matmul": case("matmul", [[(2, 1, 2, 3), (2, 3, 1)], [(3,), (3, 2)], [(2, 3), (3,)], [(3,), (3,)]]),
    "einsum": case("einsum", [[(2, 2, 3), (3, 2)]], subscripts="iij,jk->k", optimize=False),
    # Linear algebra
    "solve": Case(lambda a, b: linalg.solve(heavy_diagonal(a), b), [[(2, 1, 2, 2), (3, 2, 1)]], True),
    **{
        name: Case(lambda a, name=name: REGISTRY[name](heavy_diagonal(a)), SQUARE, True)
        for name in ("inv", "det", "slogdet", "cholesky")
    },
    "cofactors": case("cofactors", [*SQUARE, [(2, 3, 3), (3, 3)], [(4, 4)] * 3]),
    "p_norm": case("p_norm", [[(2, 3, 2)]], axis=(0, 2), p=3.0),
    "euclidean_norm": case("euclidean_norm", [[(2, 3, 2)]], axis=(0, 2)),
    "norm_scale": beside(lambda x: norms.norm_scale(x, axis=(1,), p=2.0) > 0.7),
    "singular_values": case("singular_values", RECTANGLE),
    "solve_triangular": Case(
        graded(partial(linalg.solve_triangular, lower=True)), [[(2, 3, 3), (3, 2)]], True
    ),
    **{
        name: Case(graded(getattr(np.linalg, name)), [[(3, 3)]], True)
        for name in ("eig", "eigvals", "eigh", "eigvalsh", "svd", "qr", "pinv")
    },
    "lstsq": Case(graded(np.linalg.lstsq), [[(3, 2), (3,)]], True),
    **{name: Case(graded(getattr(scipy_linalg, name)), [[(3, 3)]], True) for name in ("lu_factor", "sqrtm")},
    "expm": case("expm", [[(2, 2)], [(2, 2, 2), (2, 2)]]),
    "scipy_eigh": Case(graded(scipy_linalg.eigh), [[(2, 2)]], True),
    "check_finite": case("check_finite", MATRIX),
    "row_order": beside(lambda x: REGISTRY["row_order"](counts(x), rows=3)),
    "solve_banded": Case(lambda a, b: scipy_linalg.solve_banded((0, 1), a + 1, b), [[(2, 3), (3,)]], True),
    "solve_sylvester": Case(graded(scipy_linalg.solve_sylvester), [[(3, 3), (2, 2), (3, 2)]], True),
    "matrix_rank": beside(np.linalg.matrix_rank),
    "degeneracy_alarm": beside(lambda x: REGISTRY["degeneracy_alarm"](x > 9, cause="repeats")),
    "eigh_repeats": beside(lambda x: REGISTRY["eigh_repeats"](x[:1], x, x, lower=True), [[(2, 2)]]),
    "unfixed_turning": Case(
        lambda x: x + REGISTRY["unfixed_turning"](x, x.real > 9, cause="repeats"), [[(2, 2)]], True
    ),
    "undefined_terms": Case(lambda x: REGISTRY["undefined_terms"](x, x.real > 9, cause="rank"), MATRIX, True),
    **{
        name: Case(getattr(np.fft, name), MATRIX, name != "rfft") for name in ("fft", "ifft", "rfft", "irfft")
    },
    # Data analysis
    "convolution": case("convolution", [[(5,), (3,)], [(2,), (6,)]], start=1, length=4),
    "bin_sums": Case(lambda x: np.bincount([2, 0, 2], x), [[(3,)]], False),
    "estimated_bins": beside(lambda x: REGISTRY["estimated_bins"](x, estimator="sturges")),
    "ranked": Case(np.median, MATRIX, False),
    "verified": Case(lambda x: np.average(x, weights=x * x), MATRIX, True),
    "partition_order": Case(lambda x: np.partition(x, 1), MATRIX, False),
    "first_occurrences": Case(np.unique, MATRIX, False),
    **{name: beside(getattr(np, name)) for name in ("nanargmax", "nanargmin")},
    # Truths, counts and indices
    **{
        name: beside(getattr(np, name))
        for name in """all any argmax argmin argsort argwhere count_nonzero flatnonzero isneginf isposinf
        lexsort nonzero""".split()
    },
    **{
        name: beside(lambda x, name=name: getattr(np, name)(x, x[::-1]))
        for name in ("isclose", "allclose", "array_equal", "array_equiv", "isin", "in1d")
        if name in REGISTRY
    },
    **{
        name: beside(getattr(np, name), [[(2, 2)]])
        for name in ("diag_indices_from", "tril_indices_from", "triu_indices_from")
    },
    "stable_order": Case(lambda x: np.sort(x, 0), MATRIX, True),
    "packbits": beside(lambda x: np.packbits(x > 0.5)),
    "unpackbits": beside(lambda x: np.unpackbits(counts(x).astype(np.uint8))),
    "ix": beside(lambda x: np.ix_(counts(x[0]), [1, 0])),
    "argpartition": beside(lambda x: np.argpartition(x, 1)),
    "digitize": beside(lambda x: np.digitize(x, [0.3, 0.6])),
    "searchsorted": beside(lambda x: np.searchsorted([0.3, 0.6], x)),
    "ravel_multi_index": beside(lambda x: np.ravel_multi_index(counts(x), (3, 3))),
    "unravel_index": beside(lambda x: np.unravel_index(counts(x), (2, 2))),
}
REFUSALS = {"untrackable_code": lambda x: REGISTRY["untrackable_code"](x, reason="It cannot be had.")}
"""Primitives whose whole job is to refuse a derivative."""

# Apart from each other, from the steps of rounding, and from the multiples of each other.
SIZES = np.array([0.83, 0.37, 0.62, 0.23, 0.74, 0.45, 0.56, 0.28, 0.68, 0.41, 0.78, 0.53, 0.26])


def arguments(shapes, dtype):
    values = SIZES + 0.4j * np.cos(np.arange(SIZES.size)) if dtype == "complex128" else SIZES
    return [np.resize(np.roll(values, -3 * k), shape).astype(dtype)[()] for k, shape in enumerate(shapes)]


class Witness(Progenitor):
    """Notes which primitives a function calls. It follows every result, integers too."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def follow(self, value):
        return Node(value, self, 0, space_of(value))

    def process(self, primitive, args, options):
        self.seen.add(primitive.name)
        out = primitive(*self.unwrap(args)[0], **options)
        return tuple(map(self.follow, out)) if type(out) is tuple else self.follow(out)


@pytest.mark.parametrize("name", sorted(n for n in REGISTRY.keys() - REFUSALS if not n.startswith(ELSEWHERE)))
def test_primitive(name):
    assert name in CASES, f"The primitive {name} has no case. Add one to CASES."
    f, calls, takes_complex = CASES[name]
    with Witness() as witness:
        f(*map(witness.follow, arguments(calls[0], "float64")))
    assert name in witness.seen, f"The case for {name} never calls it."
    for shapes in calls:
        for dtype in ("float64", "float32", "complex128")[: 2 + takes_complex]:
            check(f, *arguments(shapes, dtype))


@pytest.mark.parametrize("transform", [ad.jvp, ad.vjp])
@pytest.mark.parametrize("name", REFUSALS)
def test_refusal(name, transform):
    with pytest.raises(TypeError, match="cannot be had"):
        transform(REFUSALS[name], 1.0)


def test_no_case_outlives_its_primitive():
    assert CASES.keys() | REFUSALS.keys() <= REGISTRY.keys()
