"""All that a compiled function does is done as in eager mode, and once. A case is the source of a module."""

import logging
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import autodiff as ad
from tests.staging.jit.comparison import assert_compiled, assert_same, recordings
from tests.staging.jit.twins import compare


def body(setup, *lines):
    return "\n ".join([f"{setup}\ndef f(x):", *lines, "return x * x"])


WRITER = "class W(Box):\n def write(s, text): s.history.append(text)\n"
MANAGER = """
class M:
 n = 0
 def __enter__(s): s.n += 1; return s.n
 def __exit__(s, kind, *rest): print(kind); s.n *= 2; return True
m = M(); state = lambda: m.n"""

COMPILED = {
    "print": body("", "print('x is', x, x * X, sep='|')"),
    "f-string": body("", "print(f'{x:8.3f} {2 * x!s} {k!r} {x * X}')"),
    "other text": body(
        "", "print('%.2f' % x, '{} {a}'.format(x, a=k), 'x=' + str(x), ', '.join(f'{y}' for y in x * X))"
    ),
    "rounded": body(
        "", "print(round(x / 3, 2), float(np.sum(x * X)), np.round(x * X / 3, 1), np.sum(x * X).item())"
    ),
    "printed, then written to": body("", "y = x * X", "print(y)", "y[0] = 0", "print(y)"),
    "stream": body("", "sys.stdout.write(f'{x}\\n')", "sys.stdout.flush()"),
    "file": body(
        "import io; file = io.StringIO(); state = file.getvalue", "print(x, file=file)", "file.write('a')"
    ),
    "history": body("state = []", "state.append(x * x)"),
    "records": body(
        "state = []", "state.append({'x': x, 'y': [x * X], 'text': f'{x}'})", "state.extend([x, 1])"
    ),
    "+= on a list": body("b = Box(); state = b.history", "b.history += [x]"),
    "its own last item": body("state = [0.0]", "state.append(state[-1] + x)", "print(state[-2], len(state))"),
    "lists by key": body("state = collections.defaultdict(list)", "state['a'].append(x)"),
    "setdefault": body("state = {}", "state.setdefault('a', []).append(x)"),
    "bounded history": body("q = collections.deque(maxlen=2); state = lambda: list(q)", "q.append(x)"),
    "global counter": body("n = 0; state = lambda: n", "global n", "n += 1"),
    "counter in a list": body("state = [0]", "state[0] = state[0] + 1"),
    "counter in a dict": body("state = collections.Counter()", "state['calls'] += 1"),
    "counter in a class": body("Box.n = 0; state = lambda: Box.n", "Box.n += 1"),
    "counter on a function": body("state = lambda: f.n", "f.n += 1") + "\nf.n = 0",
    "nonlocal": "def g(n):\n def f(x):\n  nonlocal n\n  n += 1\n  return n * x\n return f\nf = g(0)",
    "every third call": body("b = Box(n=0)", "b.n += 1", "if b.n % 3 == 0: print(f'call {b.n}: {x}')"),
    "a sum": body("b = Box(total=0.0); state = lambda: b.total + 0", "b.total += x"),
    "the best so far": body(
        "state = {'best': 3.5}", "if x < state['best']: state.update(best=x + 0, at=x * X)"
    ),
    "attribute": body("state = Box()", "state.last = x * X", "x = x + state.last[1]"),
    "slot": body("class S: __slots__ = 'a'\ns = S(); s.a = 1.0; state = lambda: s.a", "s.a = s.a / 2 + x"),
    "setter": body(
        "class C(Box):\n a = property(None, lambda s, y: s.history.append(y))\nstate = C()", "state.a = x"
    ),
    "cached property": body(
        "class C:\n a = functools.cached_property(lambda s: print(1) or k)\nc = C()", "x = x * c.a"
    ),
    "buffer": body("state = np.zeros(2)", "state[:] = x * X", "x = state.sum()"),
    "buffer +=": body("state = Box(a=np.zeros(2))", "state.a += x"),
    "out=": body("state = np.zeros(2)", "np.add(state, x, out=state)"),
    "fill": body("state = np.zeros(2)", "x = x + state[0]", "state.fill(3.0)"),
    "ring": body("a, b = np.zeros(4), Box(n=0); state = a", "a[b.n % 4] = x", "b.n += 1"),
    "weights in a list": body("state = [X + 1, X + 2]", "for w in state: w -= 0.1 * x"),
    "weights in a dict": body(
        "state = {'a': X + 1, 'b': 1.0}", "for key in state: state[key] = state[key] * x"
    ),
    "Adam": body(
        "state = Box(t=0, m=np.zeros(2, np.float32))",
        "state.t += 1",
        "state.m = (0.9 * state.m + 1) / (1 - 0.9**state.t) + np.float32(2) * state.t",
    ),
    "a list that is used again": body("state = []", "state.clear()", "state.append(x)", "x = sum(state)"),
    "attributes of a dict": body(
        "class A(dict): __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__\n"
        "c = A(a=1.0); state = lambda: dict(c)",
        "c.b = x + c.a",
    ),
    "a cache that fills": body("table = functools.cache(lambda: print('made'))", "print('first')", "table()"),
    "a named tuple": body(
        "d = collections.namedtuple('D', 'a n')(1.0, 0); state = lambda: tuple(d)",
        "global d",
        "d = d._replace(a=d.a * x, n=d.n + 1)",
    ),
    "a window": body("state = [0.0, 0.0]", "state.append(x)", "state.pop(0)", "x = sum(state)"),
    "by step": body("state, b = {}, Box(n=0)", "b.n += 1", "state[b.n] = x", "state['last'] = x"),
    "into a list by step": body("state, b = [0] * 12, Box(n=0)", "state[b.n] = x", "b.n += 1"),
    "a moving mean": body("q = collections.deque([0.0] * 2, 2)", "q.append(x)", "x = sum(q) / len(q)"),
    "the last few": body("state = []", "state.append(x)", "x = np.mean(state[-2:])"),
    "JSON": body("import json", "print(json.dumps({'x': float(x), 'k': k}))"),
    "a table": body("import csv; rows = csv.DictWriter(sys.stdout, 'ab')", "rows.writerow({'a': x, 'b': 1})"),
    "the environment": body("os.environ['RATE'] = '2'", "x = x * int(os.environ['RATE'])"),
    "a model printed, then updated": body(
        "class M(Box):\n __repr__ = lambda s: f'{s.w}'\nm = M(w=np.zeros(2))",
        "print(m)",
        "m.w += 1",
        "print(m)",
        "m.w *= 2",
    ),
    "a new object that shows an array": body(
        "class S:\n __repr__ = lambda s: str(X)", "print(S())", "X[0] += 1"
    ),
    "a printed dict of arrays": body("d = {'w': np.zeros(2)}", "print(d)", "d['w'] += 1"),
    "a printed record that is filled later": body("h = []", "h.append(r := {})", "print(h)", "r['a'] = 1"),
    "a printed window": body(
        "d = {'q': collections.deque([0], 1)}", "print(d)", "d['q'].append(sum(d['q']) + 1)"
    ),
    "printed Variables": body(
        "vs = [ad.Variable(1.0)]", "vs[0].assign_add(1.0)", "print(vs, vs[0])", "vs[0].assign_add(1.0)"
    ),
    "Variables in text": body(
        "v, w = ad.Variable(1.0, name='v'), ad.Variable(X)",
        "v.assign_add(1.0)",
        "print(f'{v} {v:.2f} {w!r}', str([w]))",
    ),
    "a writer": body(WRITER + "w = W(); state = w.history", "print(k, file=w)"),
    "a context manager": body(MANAGER, "with m as n: x = x * n"),
    "a manager that swallows": body(MANAGER, "with m: {}['a']"),
    "an object": "f = lambda x: Box(y=x * x, text=f'{x}', parts=types.SimpleNamespace(a=(x,)))",
}
NOT_UNDER_GRAD = {"JSON", "a table", "an object", "buffer", "buffer +=", "out=", "ring", "weights in a list"}

EAGER = {
    "a generator": (body("rng = np.random.default_rng(0)", "x = x * rng.random()"), "the global rng"),
    "NumPy's generator": (body("", "x = x * np.random.normal()"), "global generator"),
    "Python's generator": (body("", "x = x * random.gauss(0, 1)"), "global generator"),
    "SciPy's draw": (body("import scipy.stats", "x = x * scipy.stats.norm.rvs()"), "rvs"),
    "a draw in a rule": (
        "p = ad.custom_gradient(lambda x: (x * np.random.rand(), lambda g: g)); f = lambda x: p(x)",
        "random",
    ),
    "print options": (body("", "with np.printoptions(precision=1): print(x * X / 3)"), "printoptions"),
    "a clock": (body("", "x = x + 0 * time.time()"), "time.time"),
    "an iterator": (body("it = iter(range(99))", "x = x * next(it)"), "an iterator"),
    "a loop over a generator": (
        body("it = (i for i in range(3))", "for i in it: x = x + i; break"),
        "iterator",
    ),
    "a growing list": (body("state = []", "state.append(x)", "x = sum(state)"), "the global state"),
    "a heap": (body("state = []", "heapq.heappush(state, 1)"), "the global state"),
    "an `out` by position": (body("state = np.ones(2)", "np.dot(np.eye(2), state + 1, state)"), "state"),
    "a lock": (body("import threading; lock = threading.Lock()", "with lock: pass"), "the global lock"),
    "a writer that is read": (
        body(WRITER + "w = W()", "print(x, file=w)", "x = x * len(w.history)"),
        "w.history",
    ),
    "a new writer": (body(WRITER, "print(x, file=(w := W()))", "x = x * len(w.history)"), "print"),
    "a clock within a manager": (body(MANAGER, "with m: time.time()"), "time.time"),
    "a finaliser": (body("class D:\n def __del__(s): print('gone')", "D()"), "__del__"),
    "a counter in a comparison": (
        body("class C:\n n = 0\n def __lt__(s, o): s.n += 1\nc = C(); state = lambda: c.n", "c < 1"),
        "C.__lt__",
    ),
    "a solver's step": (
        body("import scipy.integrate as s; r = s.RK23(lambda t, y: -y, 0, X, 99)", "r.step()", "x = x * r.t"),
        "the global r",
    ),
    "a counter in a repr": (
        body("class R(Box):\n def __repr__(s): s.n += 1; return ''\nr = R(n=0)", "print(r)", "x = x * r.n"),
        "r.n",
    ),
    "a counter in a rule": (
        "state = [0]\ndef count(x):\n state[0] += 1\n return x, lambda g: g\nf = ad.custom_gradient(count)",
        "state",
    ),
    "a closure": (
        body("kept = []; state = lambda: [g() + 0 for g in kept]", "kept.append(lambda: x)"),
        "function",
    ),
    "a swallowed ending": (body("", "while True:\n  try: time.time(); break\n  except: pass"), "time.time"),
    "a swallowed error": (body("", "try: memoryview(x * X)\n except TypeError: x = 0.0"), "memoryview"),
    "a kept view": (
        body("state = Box()", "state.a = x * X", "state.b = state.a[:1]"),
        "shares memory",
    ),
}


@pytest.mark.parametrize("name", COMPILED)
def test_common_effects_stay_compiled(name):
    _, report, warned = compare(COMPILED[name], calls=12)
    assert not warned and int(report.split(": ")[1].split()[0]) <= 3, report


@pytest.mark.parametrize("name", sorted(COMPILED.keys() - NOT_UNDER_GRAD))
@pytest.mark.parametrize("place", ["inner", "outer"])
def test_effects_under_a_gradient(name, place):
    source = COMPILED[name] + "\nkept = state\nstate = lambda: None"  # it holds Nodes in eager mode
    if "state" in COMPILED[name].partition("def f")[2]:
        source = COMPILED[name].replace("state", "kept")
    compare(source, **{place: ad.grad})


@pytest.mark.parametrize("name", EAGER)
def test_any_other_effect_happens_once_with_one_warning(name):
    source, word = EAGER[name]
    counted = source.replace("def f(x):", "def f(x):\n print('called')")
    _, _, warned = compare(counted)
    assert len(warned) == 1 and word in warned[0], warned


def test_the_warning_names_the_line():
    def f(x):
        return x * np.random.default_rng().random()

    line = f.__code__.co_firstlineno + 1
    with pytest.warns(ad.EagerWarning, match=rf"without a seed \(test_effects.py, line {line}\)") as caught:
        assert len({g(1.0) for g in [ad.jit(f)] * 5}) == 5
    assert [w.filename for w in caught] == [__file__]


def test_an_exception_leaves_the_effects_before_it():
    source = body(
        "state = Box(a=np.zeros(2))", "print(x)", "state.a += x", "1 / (x - 4)", "state.history.append(x)"
    )
    (results, *_), _, warned = compare(source)
    assert results[3] == "ZeroDivisionError" and not warned


def test_log_records_and_warnings_come_from_the_users_line(caplog):
    def f(x):
        logging.getLogger("fit").info("loss %.1f", x * x)
        warnings.warn(f"at {x}", stacklevel=1)

    g, line = ad.jit(f), f.__code__.co_firstlineno
    with caplog.at_level(logging.INFO), pytest.warns(UserWarning) as caught:
        g(1.0), g(2.0)
    assert [(r.message, r.lineno, r.funcName) for r in caplog.records] == [
        (f"loss {y}", line + 1, "f") for y in (1.0, 4.0)
    ]
    assert [(str(w.message), w.lineno) for w in caught] == [(f"at {x}", line + 2) for x in (1.0, 2.0)]
    assert_compiled(g)


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_a_file_is_written_by_each_call(tmp_path):
    g = ad.jit(lambda x: np.save(tmp_path / "x.npy", x))
    for x in (np.ones(1), np.zeros(1)):
        g(x)
        assert_array_equal(np.load(tmp_path / "x.npy"), x)
        os.remove(tmp_path / "x.npy")


def test_what_is_stored_under_a_gradient_is_plain():
    history = []
    g = ad.jit(ad.grad(lambda x: history.append((x * x, x.sum())) or x.sum()))
    g(np.ones(1)), g(np.full(1, 2.0))
    assert_same(history, [(np.full(1, y * y), np.float64(y)) for y in (1.0, 2.0)])


def test_a_container_that_is_given_is_changed():
    @dataclass
    class State:
        w: np.ndarray
        extra: dict = field(default_factory=dict)

    @ad.jit
    def step(state):
        state.w *= 2
        state.extra["sum"] = state.w.sum()
        return state

    for _ in range(3):
        state = State(w := np.ones(2))
        assert step(state) is state and state.w is w and state.extra == {"sum": 4} and w[0] == 2
    assert_compiled(step)


def test_a_result_keeps_its_labels():
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 5.0]}, index=["x", "y"])
    g = ad.jit(lambda k: (k * table, k * table.a))
    for k in (2.0, 3.0):
        pd.testing.assert_frame_equal(g(k)[0], k * table)
        pd.testing.assert_series_equal(g(k)[1], k * table.a)
    assert_compiled(g)


@pytest.mark.parametrize(
    "use",
    """n / 2; -n * 1.5; n**2; 2**n; n & 1; 8 >> n; divmod(n, 3); [1, 2, 3][n % 3]; 'ab' * n; float(n);
    type(n); round(n); min(n, 3); X[n % 2]; X * n; np.sqrt(n); math.sqrt(n); np.zeros(n); list(range(n));
    {1: 'a'}.get(n); n.bit_length(); np.int8(2) * n; np.float32(2) * n; x**n; n // 2.0; np.array([n]); n * 1j
    """.split(";"),
)
def test_a_counter_is_a_python_int(use):
    assert not compare(f"n = 0\ndef f(x):\n global n\n n += 1\n return {use.strip()}")[2]


def test_threads_lose_no_count():
    state = {"calls": 0, "total": np.zeros(3000)}

    @ad.jit
    def g(x):
        state["calls"] += 1
        state["total"] += x

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(g, [1.0] * 400))
    assert state["calls"] == 400 and (state["total"] == 400).all()


def test_a_counter_stays_exact():
    count = [2**53 - 3]

    @ad.jit
    def g(x):
        count[0] += 1
        return count[0] * 3, count[0] // -7, count[0] % -7

    with warnings.catch_warnings(action="ignore"):
        assert_same(
            [g(1.0) for _ in range(6)], [(3 * n, n // -7, n % -7) for n in range(2**53 - 2, 2**53 + 4)]
        )


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_one_array_given_twice_is_itself():
    x, g = np.ones(2), ad.jit(lambda x, y: x is y)
    assert [g(x, x.copy()), g(x, x)] == [False, True]


def test_a_closure_over_a_differentiated_value_is_compiled():
    holder = {}
    g = ad.jit(lambda y: holder["x"] * y)
    assert [ad.grad(lambda x: holder.update(x=x) or g(x))(x) for x in (1.0, 2.0, 3.0)] == [2, 4, 6]
    assert recordings(g) == 1 and "eager" not in g.report()


@pytest.mark.parametrize("inner", [lambda f: f, ad.grad])
def test_what_is_printed_before_falling_back_shows_the_state_at_its_line(inner):
    setup = "d = {'w': np.zeros(2), 'v': ad.Variable(1.0)}"
    compare(
        body(setup, "print(d)", "d['w'] += 1", "d['v'].assign_add(1.0)", "if x > 3: time.time()"), inner=inner
    )


def test_the_count_that_write_returns_is_a_number():
    compare(body("", "x = x * (1 + sys.stdout.write(f'{x}'))"), inner=ad.grad)


def test_a_break_closes_a_generator_at_once():
    events = []

    def batches():
        try:
            yield 2.0
        finally:
            events.append("closed")

    @ad.jit
    def f(x):
        for scale in batches():
            x = scale * x
            break
        events.append("after")
        return x

    assert [f(1.0), f(2.0)] == [2.0, 4.0] and events == ["closed", "after"] * 2


def test_the_keywords_of_a_partial_may_change():
    compare(body("p = functools.partial(lambda x, a: a * x, a=1.0)", "x = p(x)"), "p.keywords['a'] = 3.0")
