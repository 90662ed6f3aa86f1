"""`jit` never changes an answer: not its value, dtype or type, nor an exception or a write."""

import math
from collections import defaultdict, namedtuple
from collections.abc import Container, Iterable, Sized
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autodiff as ad
import autodiff.numpy as anp
from autodiff.fastpath import policy
from tests.staging.jit.comparison import agree, arrays, assert_compiled, assert_same, recordings

FLOATS = [0.5, 1.5, 2.75]
SINGLES = list(zip(arrays(dtype=np.float32), FLOATS))
PAIRS = list(zip(arrays(), arrays()[::-1]))
SPECIAL = [np.array([0.0, -0.0, 1.0]), np.array([np.nan, np.inf, -np.inf]), np.array([-1.0, 1e308, 5e-324])]
Point = namedtuple("Point", "x y")


@dataclass
class Layer:
    w: np.ndarray
    name: str = "layer"


def fill(x):
    y = anp.zeros(4)
    for i in range(3):
        y[i + 1] = y[i] + x[i] ** 2
    return y


def scale_tail(x):
    before = x.sum()
    tail = x[1:]
    tail *= 2
    return before, x.sum()


def swap(x, y):
    x[:], y[:] = y.copy(), x.copy()


def increment(x):
    x += 1
    return x * 2


def sort_in_place(x):
    x.sort()


ONE_PATH = {
    "a float is weak": (lambda x, s: x * s, SINGLES),
    "and stays weak": (lambda x, s: x * (-(abs(2 * s + 1) ** 2) / 3 % 7 // 0.25), SINGLES),
    "until NumPy has it": (lambda x, s: x * np.sin(s), SINGLES),
    "weak in where and clip": (lambda x, s: (np.where(x > s, x, s), np.clip(x, s, 5)), SINGLES),
    "weak parts": (lambda x, s: (x * s.real, x * s.conjugate(), x * divmod(s, 0.4)[1]), SINGLES),
    "weak in powers and quotients": (lambda x, s: (x**s, s**x, x / s, s / x, x * np.real(s)), SINGLES),
    "and in their rules": (ad.grad(lambda x, s: (x**s + s**x + x / s + s * x).sum()), SINGLES),
    "strong as an array": (lambda x, s: (np.dot(x, s), np.append(x, s), x * np.squeeze(s)), SINGLES),
    "a float is no string": (lambda s: (s == "auto", s != "auto"), FLOATS),
    "weak in a sum": (lambda x, s: x * sum([s, s, 1]), SINGLES),
    "float results": (lambda s: (s, s + 1, np.float32(2) * s, s > 0, 3.0, 2, None, "a"), FLOATS),
    "float in NumPy": (lambda s: (np.sum(s), np.ndim(s), np.stack([s, s]), np.add(s, s)), FLOATS),
    "float32 scalars": (lambda s: s * 2.0 + 1, list(map(np.float32, FLOATS))),
    "float16": (lambda x: (x * x + 0.1).sum(), arrays(dtype=np.float16)),
    "complex": (lambda x: (abs(x * 1j + 1), x.conj() / 2), arrays(dtype=complex)),
    "ints": (lambda n: (n // 2, -n % 3, n / 2, n**2, n.sum(), n.mean(), n * 0.5), arrays(dtype=int)),
    "int bits": (lambda n: (n & 1, n << 2, ~n, n ^ 5), arrays(dtype=int)),
    "large ints": (lambda n: n + 2**60 + 1, arrays(dtype=int)),
    "small ints wrap": (lambda n: (n * 100, n.sum()), arrays(dtype=np.uint8)),
    "int division by zero": (lambda n: (n // (n - n), n % (n - n)), arrays(dtype=int)),
    "truths": (lambda m: (m + m, ~m, m.sum(), m.any(), m * 2.0), [x > 4 for x in arrays()]),
    "casts": (lambda x: (x.astype(int), x.astype(np.float32), x.argmax(), np.argsort(x)), arrays()),
    "0-d": (lambda x: (x, x * 2, x[()], x[...], x.reshape(1), x.copy()), arrays(())),
    "empty": (lambda x: (x * 2, x.sum(), x.sum(0), x.T @ x, x.prod(1)), arrays((0, 3))),
    "no arguments": (lambda: np.arange(3.0), [()]),
    "nan and infinity": (lambda x: (1 / x, x * 0, x - x, x.max(), np.maximum(x, 0), x**0.5, x == x), SPECIAL),
    "fortran": (lambda x: (x.ravel("K"), x.reshape(-1), x * 2), [x.T for x in arrays((2, 3))]),
    "isinstance": (lambda x, s: (isinstance(x, np.ndarray), isinstance(s, float), np.isscalar(s)), SINGLES),
    "hasattr": (lambda x, s: (hasattr(s, "shape"), hasattr(x, "shape"), np.iterable(s)), SINGLES),
    "containers": (
        lambda p: {"z": Point(p["a"].w * 2, [p["b"]]), "a": p["a"]},
        [{"b": s, "a": Layer(x)} for x, s in SINGLES],
    ),
    "index arrays": (lambda x, i: x[i], [(x, np.array([k, -1])) for k, x in enumerate(arrays())]),
    "a mask of one size": (lambda x: x[x == x.max()], arrays()),
    "a buffer": (fill, arrays()),
    "a write through a view": (scale_tail, arrays()),
    "two writes": (swap, PAIRS),
    "a write to a 0-d array": (increment, arrays(())),
    "a write to ints": (increment, arrays(dtype=int)),
    "+= on a float": (increment, FLOATS),
    "out=": (lambda x, y: np.multiply(x, 2, out=y).sum(), PAIRS),
}


@pytest.mark.parametrize("name", ONE_PATH)
def test_one_recording_serves_every_call(name):
    assert_compiled(agree(*ONE_PATH[name]))


@pytest.mark.parametrize("name", ["and stays weak", "nan and infinity", "a write through a view"])
def test_kernels_agree_too(name, monkeypatch):
    monkeypatch.setattr(policy, "_BEFORE_KERNELS", 0)
    assert_compiled(agree(*ONE_PATH[name]))


def halve(x):
    while x > 1:
        x = x / 2
    return x


GUARDED = {
    "if": (lambda x: x**2 if x > 0 else -3 * x, [1.0, -1.0, 2.0, -5.0], 2),
    "while": (halve, [3.0, 3.5, 9.0, 0.5], 1),
    "int": (lambda x: x * int(x), [1.2, 1.7, 2.5], 2),
    "range": (lambda x, n: sum(x**k for k in range(n)), [(2.0, np.int64(n)) for n in (2, 3)], 1),
    "max": (lambda a, b: max(a, b), [(1.0, 2.0), (3.0, 2.0), (0.0, 5.0)], 2),
    "math": (lambda x: x * math.exp(x), [1.0, 2.0], 1),
    "mask": (lambda x: (x[x > 0], len(x[x > 0])), [np.array(v) for v in ([1.0, -1], [-1.0, 2], [3.0, 4])], 2),
    "unused mask": (lambda x: x[x > 0].size, [np.array([1.0, -1]), np.array([3.0, 4])], 2),
    "shapes": (lambda x: x.sum(), [np.ones(2), np.ones(3), np.ones((1, 2))], 3),
    "kinds of one": (lambda x: x + x, [1, 1.0, True, np.float32(1), np.array(1.0), 1 + 0j], 6),
    "dict order": (lambda d: [*d.values()], [{"a": 1.0, "b": 2.0}, {"b": 2.0, "a": 1.0}], 2),
    "kinds of key": (lambda d: [*d], [{1: 1.0}, {True: 1.0}, {1.0: 1.0}], 3),
    "defaultdict order": (
        lambda d: [*d.values()],
        [defaultdict(float, a=1.0, b=2.0), defaultdict(float, b=2.0, a=1.0)],
        2,
    ),
}


@pytest.mark.parametrize("name", GUARDED)
def test_each_path_is_recorded_once(name):
    f, calls, paths = GUARDED[name]
    assert_compiled(agree(f, calls), paths)


def is_definite(a):
    try:
        np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return False
    return True


def has_index(x, i):
    try:
        x[i]
    except IndexError:
        return False
    return True


def reciprocal(x):
    try:
        return 1 / x
    except ZeroDivisionError:
        return 0.0


def careful_log(x):
    try:
        with np.errstate(all="raise"):
            return np.log(x)
    except FloatingPointError:
        return x


def write_then_raise(x):
    x[0] = 7
    if x[1] < 0:
        raise ValueError("negative")
    x[1] = 8


def put(x, i):
    x[i] = 0.0


def into_plain(x):
    y = np.zeros(2)
    y[0], y[1:] = x[0], x[1:2]
    return y


def write_asarray(x):
    np.asarray(x)[0] = 0
    return x.sum()


def tolerant(x):
    try:
        return x.tobytes()
    except Exception:
        return None


INDICES = [(np.arange(3.0), np.array([k])) for k in (0, 3, -3, -4, 2**40, 1)]
AWKWARD = {
    "read out of range": (lambda x, i: x[i], INDICES),
    "scalar index out of range": (lambda x, i: x[i[0]], INDICES),
    "write out of range": (put, INDICES),
    "scatter out of range": (lambda x, i: ad.grad(lambda x: x[i].sum())(x), INDICES),
    "unused read": (has_index, INDICES),
    "unused factorisation": (is_definite, [np.eye(2), -np.eye(2)]),
    "singular": (np.linalg.inv, [np.eye(2), np.zeros((2, 2))]),
    "negative int power": (lambda n: 2**n, [np.array([1]), np.array([-1])]),
    "caught division": (reciprocal, [2.0, 0.0, 4.0]),
    "python power": (lambda x: (x**0.5, 10.0**x), [4.0, -4.0, 400.0]),
    "python complex": (lambda x, s: x * (s * 1j), SINGLES),
    "a large int": (lambda s: s == 2**53 + 1, [1.0, 2.0**53]),
    "a float and a list": (lambda s: s + [1.0], FLOATS),  # noqa: RUF005
    "int of nan": (int, [1.0, math.nan, math.inf]),
    "rounding": (lambda x: (round(x), round(x, 1), math.floor(x), x.is_integer()), [1.26, 2.0, 2.5, 0.15]),
    "text": (lambda x, s: (f"{s:.2f} {s} {s!r}", str(x), repr(x)), SINGLES),
    "a float as a key": (lambda s: {0.5: "half"}.get(s), FLOATS),
    "lists": (lambda x: (x.tolist(), x[0].item(), 2.0 in x, sorted(x)), arrays()),
    "errstate": (careful_log, [np.ones(2), np.zeros(2)]),
    "write then raise": (write_then_raise, [np.ones(2), -np.ones(2)]),
    "a plain buffer": (into_plain, arrays()),
    "a write through asarray": (write_asarray, arrays()),
    "sort in place": (sort_in_place, arrays()),
    "no rule": (lambda x: (np.histogram(x, 2), np.unique(x), x.view(np.int64), x.tobytes()), arrays()),
    "an object": (lambda x: SimpleNamespace(y=x * 2), arrays()),
    "a changed list": (lambda xs: xs.append(xs[0] * 2), [[1.0], [2.0]]),
    "a changed dict": (lambda d: d.update(a=d["a"] + 1), [{"a": 1.0}, {"a": 2.0}]),
    "one array twice": (lambda x, y: increment(x) + y, [*PAIRS, *[(x, x) for x in arrays()]]),
    "big-endian": (lambda x: x * 2, arrays(dtype=">f8")),
    "masked": (lambda x: x.sum(), [np.ma.array(x, mask=[0, 1, 0]) for x in arrays()]),
    "add.at": (lambda x: np.add.at(x, [0, 0], 1.0), arrays()),
    "an array of scalars": (lambda x: np.array([x[0] * x[1], x[2]]), arrays()),
    "asarray": (lambda x: (np.asarray(x) * 2, np.asarray(x).dtype), arrays()),
    "a broad except": (tolerant, arrays()),
    "wrong shapes": (lambda x: x + np.ones(2), arrays()),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_calls(name):
    agree(*AWKWARD[name])


def test_an_index_out_of_range_raises_after_it_has_compiled():
    g = agree(lambda x, i: x[i], INDICES[:1])
    assert_compiled(g)
    with pytest.raises(IndexError, match="out of bounds"):
        g(*INDICES[1])


def test_overlapping_arguments():
    g = agree(lambda x, y: increment(x) + y, PAIRS)
    whole = np.zeros(4)
    assert_array_equal(g(whole[:3], whole[1:]), [3, 3, 2])
    assert_array_equal(whole, [1, 1, 1, 0])


def test_an_argument_that_is_also_captured():
    kept = np.zeros(3)
    g = agree(lambda x: increment(x) + kept, arrays())
    assert_array_equal([g(kept), g(kept)], [[3] * 3, [6] * 3])


def test_a_read_only_argument():
    g, x = agree(increment, arrays()), np.zeros(3)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        g(x)
    assert not x.any()


@pytest.mark.parametrize("size", [3, 50_000])
def test_results_alias_nothing(size):
    g, x = ad.jit(lambda x: (x, x[1:], y := x * 2, y, np.ones(size))), np.ones(size)
    parts = [x, *g(x), *g(x), *g(x)]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(parts) for b in parts[:k])
    assert all(part.flags.writeable for part in parts)
    assert_compiled(g)


def test_keywords_and_their_order():
    g = ad.jit(lambda **named: [*named.values()])
    assert_same([g(a=1.0, b=2.0), g(b=3.0, a=4.0), g(a=5.0, b=6.0)], [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    assert_compiled(g, 2)


@pytest.mark.parametrize("static", [1, -1, "s", (1,)])
def test_static_arguments(static):
    calls = [(1.0, 0.0), (2.0, 0.0), (1.0, -0.0)]
    assert_compiled(agree(lambda x, s: x * math.copysign(1, s), calls, static_argnums=static), 2)


def test_an_unhashable_static_argument_is_named():
    g = ad.jit(lambda x, sizes=(): x, static_argnums=1)
    assert g(1.0) == 1.0
    for call in (lambda: g(1.0, [1]), lambda: g(1.0, sizes=[1]), lambda: ad.jit(lambda x: g(x, [1]))(1.0)):
        with pytest.raises(TypeError, match=r"sizes.*unhashable list"):
            call()


@pytest.mark.parametrize("static", [2, -3, "z", 1.0, True])
def test_a_static_argument_that_cannot_exist_is_refused(static):
    with pytest.raises((TypeError, ValueError), match="static_argnums"):
        ad.jit(lambda x, y: x, static_argnums=static)


def test_an_exception_arrives_bare_and_does_not_stop_compiling():
    g = ad.jit(write_then_raise)
    with pytest.raises(ValueError, match="negative") as caught:
        g(-np.ones(2))
    assert caught.value.__context__ is None
    g(np.ones(2))
    assert recordings(g) == 1


@pytest.mark.parametrize("kind", [Iterable, Sized, Container])
@pytest.mark.parametrize("x", [2.0, np.float32(2), np.int64(2), np.ones(2)])
def test_a_scalar_is_no_collection(x, kind):
    assert_compiled(agree(lambda x: [isinstance(y, kind) for y in (x, x * 2, np.sum(x))], [x]))


def test_an_unused_power_of_integers_still_raises():
    agree(lambda n: [2**n, n][1], [np.array([1]), np.array([-1])])


def test_a_static_argument_can_be_differentiated():
    g = ad.jit(lambda x, scale: x * scale**2, static_argnums=1)
    assert [ad.grad(g, 1)(2.0, scale) for scale in (3.0, 4.0)] == [12, 16]
