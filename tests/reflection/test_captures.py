"""Captures notices each change that could alter a function's answer, and little else.

A case is the source of a module that defines `f`, and a statement to run in that module afterwards.
"""

import importlib
import sys
from types import ModuleType

import numpy as np
import pytest

import autodiff as ad
from autodiff.reflection import Captures

PRELUDE = """
import collections, dataclasses, datetime, enum, functools, logging, math, operator, os, pathlib, random
import secrets, sys, time, types, uuid, warnings
import numpy as np, autodiff as ad, autodiff.numpy as anp
class Box:
    def __init__(self, **attributes):
        self.history = []
        vars(self).update(attributes)
k = 2.0
"""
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
    def __init__(self): self.w, self.history, self.calls, self.seen = np.ones(2), [], 0, []
    @property
    def shift(self): return k
    def scale(self): return 2 * super().scale()
    def fit(self): return self.history[-1]
    def __call__(self, x):
        self.calls += 1
        self.seen.append(x)
        return self.w * x * self.scale() + self.shift
f = Model()
"""
ARRAY = "a = np.zeros((4, 6)); f = lambda x: a * x"
ROWS = "base = np.zeros((200, 16)); rows = list(base); f = lambda x: sum(rows) * x"
PRIMITIVE = "f = ad.primitive(lambda x: k * x); r = [1.0]; f.defvjp(lambda g, out, x: (r[0] * g,))"
SLOTS = "class S: __slots__ = ('a', 'b')\ns = S(); s.a = 1.0; f = lambda x: s.a * x"
DATACLASS = "@dataclasses.dataclass\nclass D:\n a: float\n n: int = 0\nd = D(1.0)\n"
ENDED = "s = []; ad.grad(lambda x: s.append(2 * x) or x.sum())(np.ones(2)); y = s[0]; f = lambda x: y * x"

NOTICED = [
    ("f = lambda x: k * x", "k = 3.0"),
    ("f = lambda x: k * x", "k = 2"),
    ("f = lambda x: k * x", "del k"),
    ("k = 0.0; f = lambda x: k * x", "k = -0.0"),
    ("f = lambda x: [(lambda: k)() for _ in range(2)]", "k = 3.0"),
    ("f = lambda x: abs(x)", "abs = np.sin"),
    ("scope = {'k': 1}; f = eval('lambda x: globals()[x]', scope)", "scope['k'] = 3"),
    ("scope = {}; exec('class C: a = 1', scope); c = scope['C'](); f = lambda: c.a", "type(c).a = 2"),
    ("c = [1]; f = functools.wraps(max)(functools.partial(max, c))", "c[0] = 2"),
    ("class C:\n def __init__(s): s.a = k\n new = classmethod(lambda c: c())\nf = C.new", "k = 1.0"),
    (CLOSURE, "c[0] = 5.0"),
    (CLOSURE, "rebind([3.0])"),
    ("def f(x, a=1.0): return a * x", "f.__defaults__ = (2.0,)"),
    ("def f(x, *, a=[1.0]): return a[0] * x", "f.__kwdefaults__['a'][0] = 2.0"),
    ("def f(x): return f.a * x\nf.a = 1.0", "f.a = 2.0"),
    ("d = {'a': ([1.0],)}; f = lambda x: d['a'][0][0] * x", "d['a'][0][0] = 2.0"),
    ("d = {'a': 1, 'b': 1}; f = lambda x: list(d)", "d['a'] = d.pop('a')"),
    ("s = {1}; f = lambda x: len(s) * x", "s.add(2)"),
    ("q = collections.deque([1, 2]); f = lambda x: q[0] * x", "q.rotate()"),
    ("t = collections.namedtuple('T', 'a')([1]); f = lambda x: t.a[0] * x", "t.a[0] = 2"),
    *[(MODEL, change) for change in ("f.w[0] = 3", "Base.rate = 2.0", "f.rate = 2.0", "k = 1.0")],
    *[(MODEL, change) for change in ("Model.rate = 2.0", "Model.scale = Base.scale", "f.__class__ = Base")],
    (MODEL + "model = f; f = model.scale", "model.rate = 3.0"),
    (SLOTS, "s.a = 2.0"),
    (
        "@dataclasses.dataclass\nclass D:\n a: float\n def __post_init__(self): self.b = k * self.a\n"
        "d = D(1.0); f = lambda x: dataclasses.replace(d, a=x).b",
        "k = 1.0",
    ),
    (
        "class A:\n shape = (1, 1)\n def matvec(self, v): return k * v\n"
        "from scipy.sparse.linalg import cg; a = A(); f = lambda x: x * cg(a, np.ones(1))[0]",
        "k = 1.0",
    ),
    (DATACLASS + "f = lambda x: dataclasses.astuple(d)", "d.a = 2.0"),
    ("b = Box(a=1.0); name = 'a'; f = lambda x: getattr(b, name)", "b.a = 2.0"),
    ("b = Box(); f = lambda x: getattr(b, 'a', 1.0)", "b.a = 2.0"),
    ("b = Box(a=1.0); f = lambda x: sum(vars(b).values())", "b.c = 2.0"),
    ("b = Box(a=1.0); f = lambda x: operator.attrgetter('a')(b)", "b.a = 2.0"),
    ("b = types.SimpleNamespace(a=1.0); f = lambda x: b.a", "b.a = 2.0"),
    ("class C:\n def __init__(self): self.a = k\nf = lambda x: C().a", "k = 1.0"),
    ("c = [1.0]; f = functools.partial(lambda x, c: c[0] * x, c=c)", "c[0] = 2.0"),
    ("d = {'a': 1}; get = d.get; f = lambda x: get('a')", "d['a'] = 2"),
    *[
        (f"f = {wrap}(lambda x: k * x)", "k = 1.0")
        for wrap in (
            "functools.lru_cache functools.singledispatch np.vectorize np.errstate(all='ignore') ad.grad "
            "ad.hessian ad.custom_gradient ad.primitive"
        ).split()
    ],
    ("f = np.frompyfunc(lambda x: k * x, 1, 1)", "k = 1.0"),
    (PRIMITIVE, "r[0] = 2.0"),
    (PRIMITIVE, "f.defjvp(lambda t, out, x: t[0])"),
    ("def f(x): return g(x)\ndef g(x): return f(x - 1) if x else k", "k = 1.0"),
    ("config = types.ModuleType('config'); config.a = 1; f = lambda x: config.a", "config.a = 2"),
    ("f = lambda x: os.environ.get('CAPTURED')", "patch.setenv('CAPTURED', '1')"),
    ("f = lambda x: os.getenv('CAPTURED')", "patch.setenv('CAPTURED', '1')"),
    *[(ARRAY, change) for change in ("a[3, 5] = -0.0", "a.resize((6, 4))", "a = a.copy()")],
    *[(f"{ARRAY}; b = a; a = {view}", "b[2, 2] = 1") for view in ("a.T", "a[::2, ::2]", "a[2:3, ::2]")],
    (ARRAY + "; b = a; a = np.broadcast_to(b, (9, 4, 6))", "b[0, 0] = 1"),
    (ARRAY + "; a.flags.writeable = False", "a.flags.writeable = True; a[0] = 1"),
    ("a = np.array([[1], None], object); f = lambda x: a[0][0]", "a[0][0] = 2"),
    ("a = np.ma.array([1.0, 2.0], mask=[0, 0]); f = lambda x: a.sum()", "a[0] = np.ma.masked"),
    ("a = np.zeros(2, 'M8[s]'); f = lambda x: a[0]", "a[1] = 5"),
    (ROWS, "base[199, 15] = 1"),
    (ROWS, "rows.reverse()"),
    ("import scipy.sparse as sp; a = sp.csr_array(np.eye(3)); f = lambda x: a @ x", "a.data[0] = 2"),
    ("v = ad.Variable(1.0); f = lambda x: v * x", "v.trainable = False"),
    (ENDED, "y[0] = 7.0"),
    ("log = []; alias = log\ndef f(x): log.append(x); return len(alias)", "f(1.0)"),
    ("n = 0\ndef f(x):\n global n\n n += 1\n return g()\ndef g(): return n", "f(1.0)"),
    ("n = np.zeros(1)\ndef f(x): n[0] += 1", "f(1.0)"),
    ("b = Box(n=np.zeros(1))\ndef f(x): b.n += 1", "f(1.0)"),
    ("b = Box()\ndef f(x): b.last = x", "f(1.0)"),
    ("class O:\n def update(self, x): return k\no = O(); f = lambda x: o.update(x)", "k = 1.0"),
    *[
        (f"{setup}; f = lambda x: {draw}", "f(1.0)")
        for setup, draw in [
            ("rng = np.random.default_rng(0)", "rng.normal()"),
            ("rng = np.random.default_rng(0)", "rng.spawn(1)[0].normal()"),
            ("rng = np.random.RandomState(0)", "rng.normal()"),
            ("rng = random.Random(0)", "rng.random()"),
            ("draw = np.random.default_rng(0).normal", "draw()"),
            ("pass", "np.random.normal()"),
            ("pass", "np.random.ranf()"),
            ("pass", "anp.random.rand()"),
            ("pass", "random.random()"),
            ("pass", "random.gauss(0, 1)"),
            ("from numpy.random import rand", "rand()"),
            ("b = Box(xp=np)", "b.xp.random.rand()"),
            ("import scipy.stats", "scipy.stats.norm.rvs()"),
            ("import scipy.stats; d = scipy.stats.norm(); d.random_state = 3", "d.rvs()"),
            ("import scipy.stats; draw = scipy.stats.norm.rvs", "draw()"),
        ]
    ],
    ("def f(x):\n from random import random\n return random()", "f(1.0)"),
]

IGNORED = [
    ("f = lambda x: np.sum(np.add(x, anp.sin(x))) * math.pi", "k = 1.0; f(1.0)"),
    ("f = lambda x: k * x", "k = float('2')"),
    ("t = (1.5, 'a'); f = lambda x: t[0] * x", "t = (float('1.5'), 'a')"),
    (CLOSURE, "c[0] = float('2')"),
    (MODEL, "f(1.0); f.history.append(1); f.other = 1"),
    (SLOTS, "s.b = 1"),
    ("class C:\n n = 0\n def __call__(self): self.n += 1\nf = C()", "f()"),
    ("f = functools.singledispatch(lambda x: k * x)", "f(1.0)"),
    (DATACLASS + "def f(x): d.n += 1; return d.a", "f(1.0)"),
    ("class E(enum.Enum): A = 1\ne = E.A; f = lambda x: e is E.A", "f(1.0)"),
    ("a = np.full(3, np.nan); f = lambda x: a * x", "a[:] = np.nan"),
    ("v = ad.Variable(1.0); f = ad.grad(lambda x: v * x)", "v.assign(2.0); f(1.0)"),
    (PRIMITIVE + "; g = f; f = ad.grad(g)", "f(1.0)"),
    ("f = ad.grad(ad.custom_gradient(lambda x: (x, lambda g: k * g)))", "f(1.0)"),
    (ENDED, "f(1.0)"),
    ("log = []\ndef f(x): log.append(x if x else 0); log.extend([x])", "f(1.0)"),
    ("n = 0\ndef f(x):\n global n\n n += 1", "f(1.0)"),
    ("def make():\n n = 0\n def f(x):\n  nonlocal n\n  n += 1\n return f\nf = make()", "f(1.0)"),
    ("n = [0]; d = collections.Counter()\ndef f(x): n[0] += 1; d['k'] += 1", "f(1.0)"),
    ("def f(x): f.calls += 1\nf.calls = 0", "f(1.0)"),
    ("log = logging.getLogger('a')\ndef f(x): log.info(x); print(x, file=sys.stderr)", "f(1.0)"),
    ("f = lambda x: np.random.default_rng(0).normal()", "f(1.0); np.random.rand()"),
    ("s = 1; f = lambda x: np.random.default_rng(seed=s + 1).normal()", "f(1.0)"),
    ("def f(x):\n from numpy.random import default_rng\n return default_rng(0).normal()", "f(1.0)"),
    ("b = Box(load=1.0, time=2.0); f = lambda x: np.sin(b.load) * b.time", "f(1.0)"),
    ("from scipy.stats import norm; f = lambda x: norm.pdf(x)", "f(1.0); np.random.rand()"),
    ("import scipy.sparse as sp; a = sp.csr_array(np.eye(3)); f = lambda x: a @ x", "f(np.ones(3)); a.max()"),
    ("from scipy.interpolate import CubicSpline; f = CubicSpline([0, 1, 2], [0, 1, 4])", "f(1.0)"),
]

OBSTACLES = [
    *[
        (f"f = lambda x: {call}()", call.rpartition(".")[2])
        for call in (
            "time.time time.perf_counter datetime.datetime.now datetime.date.today os.urandom uuid.uuid4 "
            "secrets.token_bytes np.random.default_rng np.random.PCG64 random.Random input open np.load"
        ).split()
    ],
    ("from time import monotonic as clock; f = lambda x: clock()", "clock"),
    ("def f(x):\n import time\n return time.time()", "time"),
    ("f = lambda x: np.random.default_rng(None)", "seed"),
    ("def f(x, seed=None): return np.random.default_rng(seed)", "seed"),
    ("b = Box(seed=None); f = lambda x: np.random.default_rng(b.seed)", "seed"),
    ("p = pathlib.Path('a'); f = lambda x: p.read_text()", "read_text"),
    ("f = lambda x: functools.partial(np.random.default_rng)()", "seed"),
    ("g = lambda s: np.random.default_rng(s); f = lambda x, seed=None: g(seed)", "seed"),
    ("it = iter([1]); f = lambda x: next(it)", "it"),
    ("it = (i for i in [1]); f = lambda x: next(it)", "generator"),
    ("many = [[] for _ in range(30000)]; f = lambda x: many", "20,000"),
    ("import threading; local = threading.local(); f = lambda x: local.a", "looked into"),
]


def module(source, **names):
    scope = {"__name__": "program", **names}
    exec(PRELUDE + source, scope)
    return scope


@pytest.mark.parametrize(
    ("source", "action", "noticed"),
    [(*case, True) for case in NOTICED] + [(*case, False) for case in IGNORED],
)
def test_change(source, action, noticed, monkeypatch):
    scope = module(source, patch=monkeypatch)
    captures = Captures(scope["f"])
    assert (captures.obstacle, captures.change(), captures.unchanged()) == (None, None, True)
    exec(action, scope)
    assert (captures.change() is not None) is noticed, captures.change()
    assert captures.unchanged() is not noticed


@pytest.mark.parametrize(("source", "word"), OBSTACLES)
def test_obstacle(source, word):
    assert word in Captures(module(source)["f"]).obstacle


@pytest.mark.parametrize(
    ("source", "action", "name"),
    [
        (CLOSURE, "c[0] = 5.0", "the closure variable c[0]"),
        ("rng = np.random.default_rng(0); f = lambda: rng.normal()", "f()", "the random generator rng"),
        ("b = Box(d={'a': 1}); f = lambda: b.d", "b.d['a'] = 2", "the global b.d['a']"),
    ],
)
def test_a_change_is_named(source, action, name):
    scope = module(source)
    captures = Captures(scope["f"])
    exec(action, scope)
    assert captures.change() == name


def test_a_followed_node_is_an_obstacle():
    obstacles = []
    ad.grad(lambda x: obstacles.append(Captures(lambda y: x * y).obstacle) or x)(1.0)
    assert "being differentiated" in obstacles[0]


def test_a_static_seed_of_none_is_an_obstacle():
    f = lambda x, s: np.random.default_rng(s).normal() * x
    assert Captures(f, 3).obstacle is None
    assert "seed" in Captures(f, None).obstacle


def test_static_arguments_are_watched():
    scope = module("b = Box(a=1.0); f = lambda x, options: options.a * x")
    captures = Captures(scope["f"], scope["b"])
    scope["b"].history.append(1)
    assert captures.unchanged()
    scope["b"].a = 2.0
    assert not captures.unchanged()


@pytest.mark.parametrize("body", ["import settings; return settings.a", "from settings import a; return a"])
def test_an_import_inside_the_function(body, tmp_path, monkeypatch):
    (tmp_path / "settings.py").write_text("a = 1.0")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "settings", ModuleType("settings"))  # so that it is removed afterwards
    del sys.modules["settings"]
    f = module(f"def f(): {body}")["f"]
    captures = Captures(f)
    assert f() == 1.0 and captures.unchanged()
    importlib.import_module("settings").a = 2.0
    assert not captures.unchanged()


def test_pandas_data():
    frame = pytest.importorskip("pandas").DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]})
    f = lambda x: frame["a"].to_numpy() * x
    captures = Captures(f)
    f(1.0)
    assert captures.obstacle is None and captures.unchanged()
    frame.loc[0, "a"] = 3.0
    assert not captures.unchanged()


def test_shares_memory():
    scope = module(ROWS)
    captures = Captures(scope["f"])
    assert captures.shares_memory(scope["base"][3:5, 2])
    assert not captures.shares_memory(np.zeros((200, 16)))
