"""Code that was written for NumPy, SciPy and math differentiates under `adapt`, and is left as it was."""

import cmath
import collections
import copy
import enum
import functools
import math
import operator
import pickle
import sys
import traceback
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from math import exp
from types import ModuleType

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg
from numpy import zeros
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import autodiff as ad

X = np.array([0.3, 0.7, 0.5])
START = np.array([1.0, 2.0, 3.0])
MATRIX = scipy.sparse.csr_matrix(np.array([[4.0, 1, 0], [1, 3, 0], [0, 2, 5]]))
SOLVE = scipy.sparse.linalg.factorized(MATRIX.tocsc())
FROZEN = stats.norm(0.2, 1.5)
TABLE = {"wave": [lambda t: math.sin(t)], "log": functools.partial(math.log, 7.0)}
SCALE, CALLS = 2.0, 0
OTHER = ModuleType("other")
exec("import math as m\ndef twice(t):\n    return 2 * m.cos(t)", vars(OTHER))


def differences(f, x, h=1e-5):
    return np.array([(f(x + h * e) - f(x - h * e)) / (2 * h) for e in np.eye(len(x))])


def fills(x):
    b = zeros(len(x))
    for i in range(len(x)):
        b[i] = exp(x[i])
    return float(b @ b)


def converts(x):
    y = np.asarray(x, dtype=float)
    assert isinstance(y, np.ndarray) and isinstance(float(y[0]), float) and np.isscalar(y[0])
    return np.float64(y[0]) * np.array([y[1], 1.0], float).sum() * y.astype(float)[2]


def updates_copies(x):
    a, b, c = START.copy(), 2 * START, np.sin(START)
    a[1:] += x[1:]
    b *= x
    c[0] = x[0]
    return START.dot(a * b * c)


def updating(make):
    def update(x):
        new = make()
        new *= x
        new[0] = x[1] ** 2
        return new @ START

    return update


def left_blank():
    blank = np.ndarray(3)
    blank.fill(2.0)
    return blank


MAKERS = {
    "index": lambda: START[[2, 0, 1]],
    "mask": lambda: START[START > 0],
    "abs": lambda: abs(START),
    "sum": lambda: sum([START, START]),
    "copy": lambda: copy.copy(START),
    "deepcopy": lambda: copy.deepcopy(START),
    "ndarray": left_blank,
    "r_": lambda: np.r_[1.0, START[1:]],
    "mgrid": lambda: np.mgrid[1:2:3j],
    "ogrid": lambda: np.ogrid[1:2:1j, 1:2:3j][1][0],
    "meshgrid": lambda: np.meshgrid(START, START)[0][1],
    "named tuple": lambda: np.linalg.eigh(np.diag(START)).eigenvalues,
    "ufunc method": lambda: np.add.accumulate(START),
    "emath": lambda: np.emath.sqrt(START),
    "random": lambda: np.random.default_rng(0).normal(size=3),
    "SciPy's ufunc": lambda: scipy.special.erf(START),
    "SciPy's tuple": lambda: scipy.linalg.svd(np.diag(START))[1],
    "distribution": lambda: FROZEN.pdf(START),
}


def asks_for_types(x):
    made = type("Made", (), {})
    found = [type(x), x.__class__, type(x[0]), type(np.zeros(2)), *map(type, x[:1]), type(made())]
    is_plain = found == [np.ndarray, np.ndarray, np.float64, np.ndarray, np.float64, made]
    return type(x[0])(x @ x) if is_plain and made.__module__ == __name__ else x[0]


@dataclass
class Length:
    metres: float

    def __post_init__(self):
        self.metres = float(self.metres)

    def __add__(self, other):
        return Length(math.hypot(self.metres, other.metres))

    def __mul__(self, other):
        return Length(self.metres * other.metres)

    def __abs__(self):
        return math.fabs(self.metres)

    def __float__(self):
        return float(self.metres)

    def __iter__(self):
        yield from (math.sin(self.metres), math.cos(self.metres), 1.0)

    @property
    def feet(self):
        return math.pow(0.3048, -1) * float(self.metres)

    @feet.setter
    def feet(self, value):
        self.metres = 0.3048 * float(value)


def uses_shorthands(x):
    lengths = [Length(t) for t in x]
    setattr(lengths[0], "feet", getattr(lengths[1], "feet") * getattr(lengths[2], "inches", x[0]))  # noqa: B009, B010
    sine, *others = sum(lengths, Length(1.0))
    product = math.prod(lengths, start=replace(lengths[0], metres=x[2]))
    return sine * others[0] + abs(product) + float(functools.reduce(operator.add, lengths))


def tallies(x):
    forces = collections.defaultdict(lambda: np.zeros(3))
    forces["first"] += x
    forces["first"] *= x
    return forces["first"] @ START


def labels(x):
    ticks = np.linspace(0, 1, 3)
    return x[list(ticks.astype(str)).index("0.5")] ** 2


def fills_objects(x):
    cells = np.ones(3, object)
    cells[1:] = x[0], x[2]
    return np.sinh(cells.astype(float)) @ x


def imports(x):
    import math as m

    from numpy import ones

    b = ones(2)
    b[0] = m.tan(x[0])
    return b.sum()


def recurs(x, n=2, *, root=math.sqrt):
    return root(x[n]) * (recurs(x, n - 1) if n else 1.0)


def logged(f):
    @functools.wraps(f)
    def wrapper(*args, **kwargs):
        return math.tanh(f(*args, **kwargs))

    return wrapper


@logged
def decorates(x):
    @logged
    def inner(t):
        return math.exp(t)

    @dataclass
    class Box:
        content: float

    return inner(Box(x[0]).content)


def handles(x):
    def terms():
        for t in x:
            try:
                yield math.log(-1.0)
            except ValueError:
                with np.errstate(all="ignore"):
                    yield math.cos(t)

    return math.fsum(terms()) + sum(math.sin(t) for t in x) + sum([math.exp(t) for t in x])


@dataclass
class Spring:
    length: float
    work: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def __post_init__(self):
        self.work[0] = math.sinh(self.length)

    @property
    def energy(self):
        return math.cosh(self.work.sum())

    def __call__(self, t):
        return self.energy * math.sin(t)

    def __add__(self, other):
        return math.exp(self.length) + other

    def __rmul__(self, other):
        return math.atan(other * self.length)

    def __neg__(self):
        return math.cos(self.length)

    def __getitem__(self, k):
        return math.pow(self.length, k)

    def __iter__(self):
        yield math.exp(self.length)

    @classmethod
    def of(cls, t):
        return cls(math.sqrt(t))


class Stiff(Spring):
    @property
    def energy(self):
        return 2 * super().energy

    @functools.cached_property
    def rest(self):
        return math.log(self.length)

    def __call__(self, t):
        return super().__call__(math.exp(t)) + self.rest


def objects(x):
    s = Stiff.of(x[0])
    return s(x[1]) + (s + x[2]) + 3 * s + -s + s[3] + sum(t for t in s)


@functools.cache
def cached(t):
    return math.exp(t)


def matches(x):
    def size(value):
        match value:
            case np.ndarray(ndim=2):
                return 7 * value.sum()
            case Iterable():
                return 3 * sum(value)
            case float(number):
                return math.exp(number)
        return 0.0

    return size(x) + size(x[0]) + size(np.outer(x, x)) + size([x[1]]) + size(np.ones(2)) * x[2] + size(None)


@functools.singledispatch
def generic(value):
    return 0.0


generic.register(float, lambda value: math.exp(value))
generic.register(np.ndarray, lambda value: 3 * value.sum())


class Overloaded:
    @functools.singledispatchmethod
    def size(self, value):
        return value.sum()

    @size.register
    def _(self, value: float):
        return math.sin(value)


@dataclass
class Layer:
    weight: float

    def __call__(self, t):
        return math.sin(self.weight * t)


Shape = enum.Enum("Shape", "ROUND FLAT")


def passes_callables_as_data(x):
    merged = functools.reduce(lambda a, b: Layer(a.weight * b.weight), [Layer(x[0])], Layer(x[1]))
    last = max([], key=abs, default=Layer(x[2]))
    rows = np.apply_along_axis(lambda row, layer: layer.weight * row[0], 0, np.ones((1, 2)), Layer(2.0))
    return merged(1.0) * last.weight * sum(map(lambda shape: shape.value, Shape)) * rows.sum()  # noqa: C417


FORCE = ad.grad(lambda t: math.sin(t) * t)

PROGRAMS = {
    **{
        f.__name__: f for f in (fills, converts, updates_copies, imports, recurs, decorates, handles, objects)
    },
    "match": matches,
    "dispatch": lambda x: generic(x) * generic(x[0]) + generic(np.ones(2)) * x[1] + generic("other"),
    "dispatching method": lambda x: Overloaded().size(x) * Overloaded().size(x[0]),
    "callables as data": passes_callables_as_data,
    "shorthands": uses_shorthands,
    "defaultdict": tallies,
    "labels": labels,
    "broadcast": lambda x: x @ np.multiply(*np.broadcast_arrays(START[None], 2.0))[0],
    "ragged": lambda x: sum(part.sum() ** 2 for part in np.array([x, x[:2]], dtype=object)),
    "errstate": lambda x: np.errstate(all="ignore")(lambda t: math.sin(t))(x[0]),
    "unbound method": lambda x: np.ndarray.dot(x, x) * np.ndarray.sum(START),
    "types": asks_for_types,
    "object array": fills_objects,
    "ufunc methods": lambda x: np.logaddexp.reduce([x[0], 1.0]) * np.hypot.outer([x[1], 1.0], x)[0, 2],
    "array and list": lambda x: (START * [1j * x[0], 1.0, x[1]]).imag @ x,
    "method with options": lambda x: START.sum(initial=x[0]) * START.dot(b=x),
    "deque": lambda x: np.std(collections.deque([*x, 1.0], 3)),
    "r_": lambda x: np.linalg.norm(np.r_[x, 1.0, x[0]]),
    **{f"update of {name}": updating(make) for name, make in MAKERS.items()},
    "containers": lambda x: TABLE["wave"][0](x[0]) * TABLE["log"](x[1]),
    "module": lambda x: OTHER.twice(x[0]),
    "callbacks": lambda x: sum(map(math.exp, map(float, x))) + functools.reduce(math.atan2, x),
    "star": lambda x: math.hypot(*x) + math.dist(x, START),
    "cache": lambda x: cached(x[0]) + cached(1.0),
    "vectorize": lambda x: np.vectorize(math.exp)(x).sum(),
    "vectorized closure": lambda x: np.dot(*np.vectorize(lambda t: (math.sin(t * x[0]), t))(START)),
    "vectorized scalar": lambda x: np.vectorize(math.exp)(x[0])[()],
    "cmath": lambda x: cmath.phase(cmath.exp(complex(x[0], x[1])) + cmath.rect(x[2], x[0])),
    "special": lambda x: logsumexp([x[0], x[1]]) + math.erf(x[2]) + math.lgamma(x[0]),
    "linalg": lambda x: scipy.linalg.solve_triangular(np.tri(3) + np.diag(x), x)[2],
    "stats": lambda x: stats.norm.logpdf(x[0]) + FROZEN.cdf(x[1]) + stats.norm(x[2], 2.0).pdf(1.0),
    "sparse": lambda x: (MATRIX @ x) @ (MATRIX * x) + MATRIX.T.dot(x)[0] + (x @ MATRIX)[1],
    "new sparse": lambda x: scipy.sparse.linalg.spsolve(scipy.sparse.diags(np.ones(3)) + MATRIX, x**2)[2],
    "captured factors": lambda x: SOLVE(x**2)[2],
    "multivariate": lambda x: stats.multivariate_normal(START, np.eye(3)).logpdf(x),
    "factorized": lambda x: scipy.sparse.linalg.splu(MATRIX.tocsc()).solve(x**2)[2],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_derivatives_match_differences_of_the_original(name):
    f = PROGRAMS[name]
    adapted, expected = ad.adapt(f), differences(f, X)
    assert adapted(X) == f(X)
    value, gradient = ad.value_and_grad(adapted)(X)
    assert_allclose(value, f(X), rtol=1e-13)
    assert_allclose(gradient, expected, rtol=1e-7)
    assert_allclose(ad.jvp(adapted, X, START)[1], expected @ START, rtol=1e-7)
    assert_allclose(ad.vmap(adapted)(np.stack([X, X / 2])), [f(X), f(X / 2)], rtol=1e-13)
    compiled = ad.jit(ad.grad(adapted))
    compiled(X / 2)
    assert_allclose(compiled(X), expected, rtol=1e-7)


@pytest.mark.parametrize(
    "name",
    """exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan asin acos atan sinh cosh tanh asinh atanh
    fabs degrees radians erf erfc gamma lgamma pow atan2 copysign fmod remainder hypot""".split(),
)
def test_math_function(name):
    count = 2 if name in "pow atan2 copysign fmod remainder hypot".split() else 1
    f = lambda x: getattr(math, name)(*x[:count])
    value, gradient = ad.value_and_grad(ad.adapt(f))(X)
    assert_allclose(value, f(X), rtol=1e-14)
    assert_allclose(gradient, differences(f, X), rtol=1e-7)


def test_math_is_itself_on_plain_numbers():
    def f(x):
        assert type(math.sqrt(4)) is float and float("1.5") == 1.5
        with pytest.raises(OverflowError):
            math.exp(1000)
        return x * math.sqrt(-1)

    with pytest.raises(ValueError, match=r"math domain|nonnegative"):
        ad.grad(ad.adapt(f))(1.0)


def test_transforms_within_and_beneath():
    assert_allclose(ad.adapt(ad.grad(fills))(X), 2 * np.exp(2 * X))
    assert_allclose(ad.hessian(ad.adapt(fills))(X), np.diag(4 * np.exp(2 * X)))
    assert_allclose(ad.grad(ad.adapt(lambda t: FORCE(t)))(0.5), 2 * np.cos(0.5) - 0.5 * np.sin(0.5))
    assert_allclose(ad.adapt(lambda t: ad.jvp(math.exp, t)[1])(0.5), np.exp(0.5))


def grows(t):
    return math.exp(2 * t)


SLOPE = 2 * math.e  # that of `grows` at 0.5
WRAPPERS = {
    "elementwise_grad": (ad.elementwise_grad, lambda g: g(0.5)),
    "make_vjp": (ad.make_vjp, lambda g: g(0.5)[1]()),
    "jacobian": (ad.jacobian, lambda g: g(0.5)),
    "hessian": (lambda f: ad.hessian(f, "t"), lambda g: g(0.5) / 2),
    "laplacian": (ad.laplacian, lambda g: g(0.5) / 2),
    "sparse_jacobian": (ad.sparse_jacobian, lambda g: g(0.5).sum() * g.colours),
    "sparse_hessian": (ad.sparse_hessian, lambda g: g(0.5).sum() / 2),
    "implicit_grad": (ad.implicit_grad, lambda g: g(ad.Variable(0.5))[0][0]),
    "vmap of grad": (lambda f: ad.vmap(ad.grad(f)), lambda g: g(np.array([0.5, 1.0]))[0]),
}
CALLERS = {
    "taylor": lambda: ad.taylor(grows, 0.5, 1)[1],
    "checkpointed_loop": lambda: ad.grad(lambda t: ad.checkpointed_loop(lambda s, i: grows(s), t, 1, 1))(0.5),
    "by keyword": lambda: ad.vjp(xs=0.5, f=grows)[1],
    "callable argument": lambda: ad.vjp(lambda layer: grows(layer.weight), Layer(0.5))[1].weight,
    "callable parameter": lambda: ad.grad(
        lambda t: ad.fixed_point(lambda x, layer: grows(layer.weight) + 0 * x, 0.0, Layer(t))
    )(0.5),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_transformed_function_is_adapted_wherever_it_was_made(name):
    transform, use = WRAPPERS[name]
    made_before = transform(grows)
    assert_allclose(ad.adapt(use)(made_before), SLOPE)
    assert_allclose(ad.adapt(lambda: use(transform(grows)))(), SLOPE)


@pytest.mark.parametrize("name", CALLERS)
def test_a_transform_gets_its_function_adapted_and_the_rest_as_they_are(name):
    assert_allclose(ad.adapt(CALLERS[name])(), SLOPE)


def test_checks_and_explanations_get_the_adapted_function():
    assert ad.adapt(lambda: ad.check_grads(grows, 0.5, order=1).verdict)() == "pass"
    assert f"{SLOPE:.6g}" in str(ad.adapt(lambda: ad.explain(grows, 0.5))())


def test_state_is_shared_with_the_original(monkeypatch):
    class Model:
        def loss(self, t):
            global CALLS
            nonlocal last
            CALLS += 1
            self.seen = last = SCALE
            return SCALE * math.exp(t)

    model, last = Model(), None
    monkeypatch.setitem(globals(), "CALLS", 0)
    slope = ad.grad(ad.adapt(model.loss))
    assert slope(0.0) == 2
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    assert (slope(0.0), CALLS, model.seen, last) == (5, 2, 5, 5)


def test_jit_replays_and_sees_changed_captures():
    runs, spring = [], Spring(0.0)

    def f(t):
        runs.append(1)
        return spring(t)

    slope = ad.jit(ad.grad(ad.adapt(f)))
    assert_allclose([slope(0.0), slope(1.0), slope(2.0)], np.cos([0, 1, 2]))
    assert len(runs) == 3 and "1 recording" in slope.report()
    spring.work[1] = 1.0
    assert_allclose(slope(0.0), np.cosh(1))


def test_originals_are_unchanged_even_during_the_call():
    code = fills.__code__

    def f(x):
        assert np.zeros is zeros and math.exp is exp and fills.__code__ is code
        assert pickle.loads(pickle.dumps(fills)) is fills
        return fills(x)

    with ThreadPoolExecutor(4) as pool:
        points = [X * k for k in range(8)]
        assert_allclose(list(pool.map(ad.grad(ad.adapt(f)), points)), 2 * np.exp(2 * np.array(points)))
    with pytest.raises(ad.LostDerivativeError, match=r"ad\.adapt"):
        ad.grad(fills)(X)


def test_views_of_captured_arrays_go_on_sharing_memory():
    data = np.zeros(8)

    def f(x):
        np.asarray(data)[0] = data.reshape(2, 4)[0, 1] = np.ravel(data)[2] = data[3:][0] = 1.0
        np.atleast_1d(data, 2.0)[0][4] = sum([(data,)], ())[0][5] = 1.0
        np.histogramdd([[0.0]], [data[6:]])[1][0][0] = 1.0
        return x

    ad.grad(ad.adapt(f))(1.0)
    assert data.tolist() == [1, 1, 1, 1, 1, 1, 1, 0]


def test_tracked_values_can_be_printed_and_asserted_on():
    lines = []

    def f(x):
        lines.extend(["%.2f %g" % (x[0], x[1]), "%(last).1e" % {"last": x[2]}])  # noqa: UP031
        assert_allclose(x, desired=X)
        return x @ x

    assert_allclose(ad.grad(ad.adapt(f))(X), 2 * X)
    assert lines == ["0.30 0.7", "5.0e-01"]
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        ad.grad(ad.adapt(f))(2 * X)


@pytest.mark.parametrize("place", [0, slice(None)])
def test_a_write_into_foreign_memory_says_why_it_fails(place):
    older = np.frombuffer(bytearray(24))

    def f(x):
        older[place] = x[place]

    with pytest.raises(ad.LostDerivativeError, match="memory-mapped or structured"):
        ad.grad(ad.adapt(f))(X)


def test_a_function_of_scipy_without_a_rule_is_named():
    with pytest.raises(TypeError, match=r"signal.symiirorder1 has no derivative rule.*test_adapt\.py"):
        ad.grad(ad.adapt(lambda x: scipy.signal.symiirorder1(x, 1.0, 1e-3, 0.1)[0]))(X)


def test_a_new_array_can_be_shuffled():
    def f(x):
        rows = np.arange(8.0).reshape(4, 2)
        np.random.default_rng(0).shuffle(rows)
        return x @ rows[:3, 0]

    assert_allclose(ad.grad(ad.adapt(f))(X), differences(f, X), atol=1e-9)


def test_tracebacks_keep_their_lines():
    def f(x):
        return math.exp(x) + [][0]

    with pytest.raises(IndexError) as caught:
        ad.grad(ad.adapt(f))(1.0)
    lines = [frame.lineno for frame in traceback.extract_tb(caught.tb) if frame.name == "f"]
    assert lines == [f.__code__.co_firstlineno + 1]


def test_long_jumps_and_many_constants():
    body = "".join(f"        total += math.sin({k}.5 * x)\n" for k in range(300))
    scope = {"math": math}
    exec(f"def f(x):\n    total = 0\n    for _ in range(2):\n{body}    return total", scope)
    assert ad.grad(ad.adapt(scope["f"]))(0.0) == 300**2


def test_refusals(monkeypatch):
    with pytest.raises(TypeError, match="adapt takes a function"):
        ad.adapt(3.0)
    with pytest.raises(TypeError, match="expected 1 argument"):
        ad.grad(ad.adapt(lambda t: math.exp(t, t)))(1.0)
    with pytest.raises(TypeError, match="unsupported operand"):
        ad.adapt(lambda: Spring(1.0) - 1)()
    with monkeypatch.context() as patch, pytest.raises(NotImplementedError, match=r"autodiff\.numpy"):
        patch.setattr(sys, "version_info", (3, 99, 0))
        ad.adapt(fills)


def test_descriptors_and_proxies_are_adapted():
    class Lazy:
        def __init__(self, compute):
            self.compute = compute

        def __get__(self, instance, owner):
            return self.compute(instance)

    class Result:
        def __init__(self, x):
            self.x = x

        growth = Lazy(lambda self: math.exp(self.x))

    class Proxy:
        def __init__(self, target):
            self.target = target

        def __getattribute__(self, name):
            return getattr(object.__getattribute__(self, "target"), name)

    assert ad.grad(ad.adapt(lambda x: Proxy(Result(x)).growth))(1.0) == pytest.approx(math.e)


def test_the_sum_of_an_iterator_that_starts_over():
    class Batches:
        def __iter__(self):
            self.count = 0
            return self

        def __next__(self):
            if self.count == 3:
                raise StopIteration
            self.count += 1
            return float(self.count)

    assert ad.grad(ad.adapt(lambda x: x * sum(Batches())))(1.0) == 6.0
