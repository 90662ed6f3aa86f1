"""Random sequences of views, writes and reads mean on Nodes what they mean on plain arrays."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import autodiff.numpy as anp
from autodiff.numpy import views
from tests.oracles import check

# `a` and `b` are any of the arrays so far, and `i` is an index into `a`. An expression adds an array.
VIEWS = [
    *("a[basic]", "a[basic]", "a[basic][...]", "a.T", "a.reshape(-1)", "a.ravel()", "a[None]", "a"),
    *("a.reshape(a.shape[::-1])", "a.real", "a.imag if a.dtype.kind == 'c' else a"),
]
FRESH = ["a.copy()", "a[fancy]", "a * 0.5", "a + 1", "np.sin(a)", "anp.ones(a.shape, a.dtype)", "a[i]"]
WRITES = [
    *("a[i] = 0.25", "a[i] = like(a[i], b)", "a[i] = like(a[i], b)", "a[i] += like(a[i], b)", "a[i] *= 0.5"),
    *("a[i] = one(b, a)", "a[i] *= np.sin(a[i])", "a += like(a, b)", "a *= np.cos(a)", "a -= one(b, a)"),
    *("a[...] = a[(slice(None, None, -1),) * a.ndim]", "np.multiply(a, like(a, b), out=a)", "a[i] = a[i]"),
]
USES = ["seen.append(np.sum(np.sin(a)))", "seen.append(np.sum(a[i] * a[i]))", "seen.append(a[element])"]
STEPS = st.lists(
    st.tuples(
        st.sampled_from([VIEWS, VIEWS, FRESH, WRITES, WRITES, WRITES, USES]).flatmap(st.sampled_from),
        st.integers(0, 1 << 16),
    ),
    min_size=4,
    max_size=14,
)


def one(source, target):
    """A scalar of `source` that `target` can hold."""
    value = source[(0,) * source.ndim] if source.size else np.float64(0.5)
    return value if target.dtype.kind == "c" else value.real


def like(target, source):
    """Values from `source` that fit `target`: a view where that can be, so that writes overlap."""
    if source.size < target.size or not target.size:
        return one(source, target)
    values = source.reshape(-1)[: target.size].reshape(target.shape)
    return values if target.dtype.kind == "c" else values.real


def indices(generator, shape):
    def part(length):
        if length and generator.random() < 0.35:
            return int(generator.integers(-length, length))
        return [slice(None), slice(1, None), slice(-1), slice(None, None, -1), slice(None, None, 2)][
            generator.integers(5)
        ]

    basic = (*[part(length) for length in shape[: generator.integers(len(shape) + 1)]], ...)
    if 0 in shape:
        return {"basic": basic, "fancy": basic, "element": basic, "i": basic}
    element = tuple(int(generator.integers(-length, length)) for length in shape)
    mask = generator.random(shape) < 0.5
    fancy = tuple(generator.integers(-length, length, 3) for length in shape[: generator.integers(1, 3)])
    i = [basic, element, element, mask, fancy][generator.integers(5)]
    return {"basic": basic, "fancy": fancy, "element": element, "i": i}


def run(steps, x, y):
    arrays, seen = [x, y, anp.zeros((2, 3))], []
    for text, seed in steps:
        generator = np.random.default_rng(seed)
        a, b = (arrays[-1 if generator.random() < 0.4 else generator.integers(len(arrays))] for _ in "ab")
        names = {"np": np, "anp": anp, "one": one, "like": like, "seen": seen, "a": a, "b": b}
        names |= indices(generator, a.shape)
        if isinstance(names["i"], np.ndarray):
            # Through a mask alone, NumPy lets a write overwrite the values that it has yet to read.
            names["b"] = b.copy()
        if text in WRITES or text in USES:
            exec(text, names)
        else:
            result = eval(text, names)
            arrays.append(result if result.ndim or text in VIEWS else anp.array(result))
    return arrays + seen


@pytest.mark.filterwarnings("ignore::autodiff.IndependentOutputWarning")
@pytest.mark.parametrize("from_the_root", [False, True])
@pytest.mark.parametrize("layout", ["real", "complex", "fortran"])
@settings(max_examples=25, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(steps=STEPS)
def test_views_and_writes(layout, from_the_root, steps):
    generator = np.random.default_rng(0)
    x, y = generator.uniform(-0.5, 0.5, (5, 3)), generator.uniform(-0.5, 0.5, 6)
    x = {"real": x, "complex": x + 0.5j * x[::-1], "fortran": np.asfortranarray(x)}[layout]

    def f(x, y):
        return run(steps, x.copy("F" if layout == "fortran" else "C"), y)

    with mock.patch.object(views, "_NARROW", -1000 if from_the_root else 1000):
        check(f, x, y, step=2e-4)
