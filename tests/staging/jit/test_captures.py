"""A compiled function notices each change that alters its answer, and little else.

A case is the source of a module that defines `f`, and a statement to run in that module between calls.
"""

import importlib
import sys
import tracemalloc
from types import ModuleType

import numpy as np
import pytest

import autodiff as ad
from autodiff.fastpath import policy
from autodiff.staging.jit import function, recording
from tests.staging.jit.comparison import assert_compiled, recordings
from tests.staging.jit.twins import compare, run

CLOSURE = """
def make():
    c = [2.0]
    def rebind(new):
        nonlocal c
        c = new
    return (lambda x: c[0] * x), c, rebind
f, c, rebind = make()
"""
MODEL = """
class Base:
    rate = 1.0
    def scale(self): return self.rate
class Model(Base):
    def __init__(self): self.w, self.history = np.ones(2), []
    @property
    def shift(self): return k
    def scale(self): return 2 * super().scale()
    def plot(self): print(time.time())
    def __call__(self, x): return self.w * x * self.scale() + self.shift
f = Model()
"""
ARRAY = "a = np.zeros((4, 6)); f = lambda x: a + x"
LARGE = "a = np.zeros((400, 60))\n"
ROWS = "base = np.zeros((200, 16)); rows = list(base); f = lambda x: sum(rows) * x"
PRIMITIVE = "p = ad.primitive(lambda x: k * x); r = [1.0]; p.defvjp(lambda g, out, x: (r[0] * g,))\n"
SLOTS = "class S: __slots__ = ('a', 'b')\ns = S(); s.a = 1.0; f = lambda x: s.a * x"
DATACLASS = "@dataclasses.dataclass\nclass D:\n a: float\n n: int = 0\nd = D(1.0)\n"
ENDED = "s = []; ad.grad(lambda x: s.append(2 * x) or x.sum())(np.ones(2)); y = s[0]; f = lambda x: y * x"
LIST = "c = [1.0, 2.0]\n"
FRAME = "import pandas as pd; t = pd.DataFrame({'a': [1.0, 2.0], 'b': ['x', 'y']})\n"


def special(method, use):
    return f"class C:\n def {method}\nc = C(); f = lambda x: x * ({use})", "k = 0.0"


NOTICED = [
    *[("f = lambda x: k * x", change) for change in ("k = 3.0", "k = 2j", "del k")],
    ("k = 0.0; f = lambda x: math.copysign(x, k)", "k = -0.0"),
    ("f = lambda x: [(lambda: k)() for _ in range(2)]", "k = 3.0"),
    ("f = lambda x: abs(x)", "abs = np.sin"),
    ("scope = {}; exec('class C: a = 1', scope); c = scope['C'](); f = lambda x: c.a", "type(c).a = 2"),
    ("c = [1]; f = functools.wraps(max)(functools.partial(lambda c, x: c[0], c))", "c[0] = 2"),
    ("class C:\n def __init__(s): s.a = k\n new = classmethod(lambda c, x: c())\nf = C.new", "k = 1.0"),
    *[(CLOSURE, change) for change in ("c[0] = 5.0", "rebind([3.0])")],
    ("def f(x, a=1.0): return a * x", "f.__defaults__ = (2.0,)"),
    ("def f(x, *, a=[1.0]): return a[0] * x", "f.__kwdefaults__['a'][0] = 2.0"),
    ("def f(x): return f.a * x\nf.a = 1.0", "f.a = 2.0"),
    ("d = {'a': ([1.0],)}; f = lambda x: d['a'][0][0] * x", "d['a'][0][0] = 2.0"),
    ("d = {'a': 1, 'b': 1}; f = lambda x: list(d)", "d['a'] = d.pop('a')"),
    ("d = {}; f = lambda x: ('a' in d, d.get('a'))", "d['a'] = 1"),
    ("d = {'a': 1}; f = lambda x: dict(**d)", "d['a'] = 2"),
    ("s = {1}; f = lambda x: len(s) * x", "s.add(2)"),
    ("q = collections.deque([1, 2]); f = lambda x: q[0] * x", "q.rotate()"),
    ("t = collections.namedtuple('T', 'a')([1]); f = lambda x: t.a[0] * x", "t.a[0] = 2"),
    *[
        (f"{LIST}f = lambda x: {use}", "c[1] = 5.0; c.append(3.0)")
        for use in (
            *(
                "c[-1]",
                "c[1:]",
                "[*c]",
                "max(*c)",
                "c == [1.0, 2.0]",
                "5.0 in c",
                "len(c)",
                "f'{c}'",
                "c + c",
            ),
            *(
                "np.sum([c, c])",
                "[y for y in c]",
                "sum(zip(c), ())",
                "sorted(c)",
                "c.index(2.0) + x",
                "'%s' % c",
            ),
            *("x * np.ones(1) * c", "copy.deepcopy(c)", "list(map(abs, c))", "np.arange(9.0)[len(c)]"),
        )
    ],
    ("c = []; f = lambda x: 1 if c else 2", "c.append(1)"),
    ("c = [1]\ndef f(x):\n match c:\n  case [1]: return 1\n  case _: return 2", "c[0] = 3"),
    *[(MODEL, change) for change in ("f.w[0] = 3", "Base.rate = 2.0", "f.rate = 2.0", "k = 1.0")],
    *[(MODEL, change) for change in ("Model.rate = 2.0", "Model.scale = Base.scale", "f.__class__ = Base")],
    (MODEL, "Base.scale = lambda self: 7.0"),
    (MODEL + "m = f; f = lambda x: sum(each.w for each in [m, m])", "m.w[0] = 3.0"),
    (MODEL + "m = f; f = lambda x: sum(map(lambda each: each.w, [m, m]))", "m.w[0] = 3.0"),
    (SLOTS, "s.a = 2.0"),
    (
        "@dataclasses.dataclass\nclass D:\n a: float\n def __post_init__(self): self.b = k * self.a\n"
        "d = D(1.0); f = lambda x: dataclasses.replace(d, a=x).b",
        "k = 1.0",
    ),
    (
        "class A:\n shape = (1, 1)\n def matvec(self, v): return k * v\n"
        "from scipy.sparse.linalg import aslinearoperator as L\n"
        "a = A(); f = lambda x: x * L(a).matvec(np.ones(1))",
        "k = 1.0",
    ),
    special("max(self, **options): return k", "np.amax(c)"),
    special("__array__(self, dtype=None, copy=None): return np.array([k])", "np.asarray(c)"),
    special("__len__(self): return int(k)", "len(c)"),
    special("__bool__(self): return k > 0", "2 if c else 3"),
    special("__iter__(self): return iter([k])", "[y for y in c][0]"),
    special("__iter__(self): yield k", "list(c)[0]"),
    special("__contains__(self, y): return k > 0", "1 in c"),
    special("__lt__(self, y): return k > 0", "c < 1"),
    special("__getattr__(self, name): return k", "c.anything"),
    special("__getattribute__(self, name): return C if name == '__class__' else k", "c.anything"),
    ("class D:\n def __get__(s, o, t): return o.a\nBox.d = D(); b = Box(a=1); f = lambda x: b.d", "b.a = 2"),
    special("__rmul__(self, y): return k", "2 * c"),
    special("__float__(self): return k", "math.sin(c)"),
    (
        "class C:\n __enter__ = lambda s: k\n __exit__ = lambda *a: None\n"
        "def f(x):\n with C() as y: return y",
        "k = 1.0",
    ),
    *[(f"{DATACLASS}f = lambda x: {use}", "d.a = 2.0") for use in ("dataclasses.astuple(d)", "d == D(1.0)")],
    ("b = Box(a=1.0); name = 'a'; f = lambda x: getattr(b, name)", "b.a = 2.0"),
    ("b = Box(); f = lambda x: (getattr(b, 'a', 1.0), hasattr(b, 'a'))", "b.a = 2.0"),
    ("b = Box(a=1.0); f = lambda x: len(vars(b).values())", "b.c = 2.0"),
    ("b = Box(a=1.0); f = lambda x: operator.attrgetter('a')(b)", "b.a = 2.0"),
    ("b = types.SimpleNamespace(a=1.0); f = lambda x: b.a", "b.a = 2.0"),
    ("import threading; b = threading.local(); b.a = 1; f = lambda x: b.a", "b.a = 2.0"),
    ("c = [1.0]; f = functools.partial(lambda x, c: c[0] * x, c=c)", "c[0] = 2.0"),
    ("d = {'a': 1}; get = d.get; f = lambda x: get('a')", "d['a'] = 2"),
    ("s = functools.cache(lambda: Box(a=1.0)); f = lambda x: s().a * x", "s().a = 2.0"),
    ("s = functools.cache(lambda: k); f = lambda x: s() * x", "k = 1.0; s.cache_clear()"),
    ("log = logging.Logger('a', 40); f = lambda x: (log.level, log.getEffectiveLevel())", "log.setLevel(10)"),
    *[
        (f"f = {wrap}(lambda x: k * x * x)", "k = 1.0")
        for wrap in (
            "functools.singledispatch np.vectorize np.errstate(all='ignore') ad.grad ad.value_and_grad "
            "ad.hessian ad.jacobian ad.elementwise_grad ad.checkpoint ad.adapt ad.jit ad.primitive"
        ).split()
    ],
    ("g = ad.vmap(lambda x: k * x); f = lambda x: g(x * X)", "k = 1.0"),
    ("f = lambda x: ad.jvp(lambda y: k * y, x)", "k = 1.0"),
    ("f = lambda x: ad.taylor(lambda y: k * y, x, 1)", "k = 1.0"),
    ("f = ad.grad(ad.custom_gradient(lambda x: (x, lambda g: k * g)))", "k = 1.0"),
    (
        "Box.a = property(lambda s: k); b = Box()\n"
        "f = ad.grad(ad.custom_gradient(lambda x: (x, lambda g: b.a * g)))",
        "k = 1.0",
    ),
    (PRIMITIVE + "f = ad.grad(p)", "r[0] = 2.0"),
    (PRIMITIVE + "f = ad.grad(p)", "p.defvjp(lambda g, out, x: (7 * g,))"),
    ("p = ad.extend.Elementwise(lambda x: x, lambda out, x: k, name='p'); f = ad.grad(p)", "k = 1.0"),
    ("def f(x, n=2): return g(x, n)\ndef g(x, n): return f(x, n - 1) if n else k", "k = 1.0"),
    ("config = types.ModuleType('config'); config.a = 1; f = lambda x: config.a", "config.a = 2"),
    *[
        (
            f"os.environ.pop('CAPTURED', None); f = lambda x: {read}('CAPTURED')",
            "os.environ['CAPTURED'] = '1'",
        )
        for read in ("os.environ.get", "os.getenv")
    ],
    *[(ARRAY, change) for change in ("a[3, 5] = 1", "a.resize((6, 4))", "a = a + 1")],
    *[(f"{ARRAY}; b = a; a = {view}", "b[2, 2] = 1") for view in ("a.T", "a[::2, ::2]", "a[2:3, ::2]")],
    (ARRAY + "; b = a; a = np.broadcast_to(b, (9, 4, 6))", "b[0, 0] = 1"),
    (ARRAY + "; a.flags.writeable = False", "a.flags.writeable = True; a[0] = 1"),
    *[
        (f"{LARGE}f = lambda x: {use}", "a[2, 2] = 1")
        for use in (
            *(
                "a[2, 2]",
                "a[2] * x",
                "a[[1, 2]]",
                "a[:, 2].sum()",
                "a.T[2]",
                "a[a > 0]",
                "a[2][2]",
                "-a",
                "a",
            ),
            *(
                "a[2:3].flat[2]",
                "[row[2] for row in a]",
                "a[(x > np.zeros(1)) * 2]",
                "(x * np.ones(60))[a[2] > 0]",
            ),
        )
    ],
    ("a = np.array([[1], None], object); f = lambda x: a[0][0]", "a[0][0] = 2"),
    ("a = np.ma.array([1.0, 2.0], mask=[0, 0]); f = lambda x: a.sum()", "a[0] = np.ma.masked"),
    ("a = np.zeros(2, 'M8[s]'); f = lambda x: str(a[1])", "a[1] = 5"),
    (ROWS, "base[199, 15] = 1"),
    ("import scipy.sparse as sp; a = sp.csr_array(np.eye(2)); f = lambda x: a @ (x * X)", "a.data[0] = 2"),
    ("from scipy.interpolate import CubicSpline as C; s = C(X, X); f = lambda x: x * s(1.5)", "s.c *= 2"),
    (FRAME + "f = lambda x: t['a'].to_numpy() * x", "t.loc[0, 'a'] = 3.0"),
    (FRAME + "f = lambda x: t.a.sum() * x", "t['a'] = 3.0"),
    ("v = ad.Variable(1.0); f = lambda x: ad.implicit_grad(lambda: v * x)() == []", "v.trainable = False"),
    (ENDED, "y[0] = 7.0"),
]

IGNORED = [
    ("f = lambda x: np.sum(np.add(x, anp.sin(x))) * math.pi", "k = 1.0"),
    ("f = lambda x: k * x", "k = float('2')"),
    ("t = (1.5, 'a'); f = lambda x: t[0] * x", "t = (float('1.5'), 'a')"),
    (MODEL, "f.history.append(1); f.other = 1"),
    (SLOTS, "s.b = 1"),
    ("d = {'a': 1.0}; f = lambda x: d['a'] * x", "d['b'] = 1"),
    (LARGE + "f = lambda x: a[:2] * a.shape[0] * x", "a[3] = 1"),
    ("class E(enum.Enum): A = 1\ne = E.A; f = lambda x: (e is E.A, e == E.A, e.value)", ""),
    ("a = np.full(3, np.nan); f = lambda x: a * x", "a[:] = np.nan"),
    ("v = ad.Variable(1.0); f = ad.grad(lambda x: v * x)", "v.assign(2.0)"),
    (PRIMITIVE + "f = lambda x: p(x)", "k = 1.0"),
    ("f = lambda x: np.random.default_rng(0).normal()", "np.random.rand()"),
    ("def f(x):\n from numpy.random import default_rng\n return default_rng(seed=3).normal()", ""),
    ("f = lambda x: x * random.Random(1).random()", ""),
    (
        "from scipy.stats import norm; d = norm(1, 2); f = lambda x: norm.pdf(1) * d.cdf(1)",
        "np.random.rand()",
    ),
    ("import scipy.sparse as sp; a = sp.csr_array(np.eye(2)); f = lambda x: a @ (x * X)", "a.max()"),
    (
        "no = False; it = iter([])\ndef f(x):\n if no: print(time.time(), next(it), open('a'))\n return x",
        "",
    ),
    ("many = [[] for _ in range(30000)]; f = lambda x: x * len(many)", ""),
    ("def f(x):\n with warnings.catch_warnings():\n  warnings.simplefilter('ignore')\n  return 2 * x", ""),
]


@pytest.mark.parametrize(("source", "change"), NOTICED)
def test_a_change_is_noticed(source, change):
    (results, *_), report, _ = compare(source, change)
    assert repr(results) != repr(run(source, lambda f: f, "", 6)[0][0]), "the change must matter"
    assert "ran eagerly" not in report or isinstance(results[-1], str), report


@pytest.mark.parametrize(("source", "change"), IGNORED)
def test_a_change_that_cannot_matter_costs_nothing(source, change):
    _, report, warned = compare(source, change)
    assert "1 recording" in report and not warned, report


@pytest.mark.parametrize(
    ("source", "change", "name"),
    [
        (CLOSURE, "c[0] = 5.0", "the closure variable c[0] changed"),
        ("b = Box(d={'a': 1}); f = lambda x: b.d['a']", "b.d['a'] = 2", "the global b.d['a'] changed"),
    ],
)
def test_a_change_is_named(source, change, name):
    assert name in compare(source, change)[1]


@pytest.mark.parametrize("change", ["number", "int", "array", "contents", "container"])
def test_what_keeps_changing_is_read_on_each_call(change):
    settings = {"k": 1.0 if change == "number" else 1 if change == "int" else [np.ones(2)]}
    g = ad.jit(lambda x: x * np.sum(settings["k"]))
    for turn in range(1, 50):
        if change == "contents":
            settings["k"][0][:] = turn / 2
        else:
            settings["k"] = {"number": float(turn), "int": turn, "array": np.full(2, turn / 2)}.get(
                change, [np.full(2, turn / 2)]
            )
        assert g(2.0) == 2 * turn
    assert recordings(g) <= 3 and "eager" not in g.report()


def test_equal_objects_are_not_taken_for_one():
    class Tally:
        def __init__(self):
            self.seen = []

        __eq__, __hash__ = lambda self, other: True, lambda self: 0

    a, b, g = Tally(), Tally(), ad.jit(lambda x, tally: tally.seen.append(x))
    g(1.0, a), g(2.0, b)
    assert (a.seen, b.seen) == ([1], [2])


@pytest.mark.parametrize("body", ["import settings; return settings.a", "from settings import a; return a"])
def test_an_import_inside_the_function(body, tmp_path, monkeypatch):
    (tmp_path / "settings.py").write_text("a = 1.0")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "settings", ModuleType("settings"))  # so that it is removed afterwards
    del sys.modules["settings"]
    exec(f"def f(): {body}", scope := {})
    g = ad.jit(scope["f"])
    assert g() == g() == 1
    importlib.import_module("settings").a = 2.0
    assert g() == 2


def test_a_mapped_file_is_watched(tmp_path):
    writer = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", float, (2,))
    data = np.load(tmp_path / "x.npy", mmap_mode="r")
    g = ad.jit(lambda x: x * np.sum(data))
    g(1.0)
    writer[:] = 5.0
    assert g(1.0) == 10


@pytest.mark.parametrize("batch", [lambda data, i: data[i * 100 : (i + 1) * 100], lambda data, i: data])
def test_recordings_share_one_copy_of_a_captured_array(batch):
    data = np.random.default_rng(0).random((10_000, 100))
    g = ad.jit(ad.grad(lambda w, i: i * np.sum(batch(data, i) @ w)), static_argnums=1)
    g(np.ones(100), 0)
    tracemalloc.start()
    for i in range(1, 20):
        np.testing.assert_allclose(g(np.ones(100), i), i * batch(data, i).sum(0))
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used < data.nbytes
    assert_compiled(g, 20)


def test_recordings_are_limited_in_bytes(monkeypatch):
    monkeypatch.setattr(function, "MOST_BYTES", 3_000_000)
    g = ad.jit(lambda x, i: x * np.arange(i, i + 100_000.0), static_argnums=1)
    for i in range(10):
        assert g(2.0, i)[0] == 2 * i
    assert 1 <= g.report().count("Compiled for") <= 3


def test_a_recording_that_grows_too_large_is_given_up_once(monkeypatch):
    monkeypatch.setattr(recording, "MOST_BYTES", 2**20)
    calls, items = [], list(map(str, range(1000)))

    def f(x):
        calls.append(1)
        for _ in items:
            x = x + 1
        return x

    g = ad.jit(f)
    with pytest.warns(ad.EagerWarning, match=r"more than 1 MiB \(test_captures.py, line"):
        assert [g(x) for x in (1.0, 2.0, 3.0)] == [1001, 1002, 1003]
    assert len(calls) == 3 and recordings(g) == 1


@pytest.mark.parametrize(("scale", "is_passed"), [(lambda data: 1.0, True), (lambda data: data.max(), False)])
def test_large_data_that_is_only_an_operand_is_no_longer_compared(scale, is_passed, monkeypatch):
    monkeypatch.setattr(policy, "_BEFORE_KERNELS", 1e-4)
    data = np.ones((5000, 8))
    g = ad.jit(ad.grad(lambda w: np.sum((data @ w) ** 2) * scale(data)))
    for _ in range(5):
        g(np.ones(8))
    assert ("data is read on each call" in g.report()) == is_passed
    for data[-1, -1] in (1.0, 3.0):
        np.testing.assert_allclose(g(np.ones(8)), 2 * scale(data) * data.T @ data.sum(1))
    data = np.ones((3, 8), np.float32)
    np.testing.assert_allclose(g(np.ones(8)), 48)
