"""The strategies keep their promises, and `check_primitive` tells right rules from wrong ones."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings

import autodiff as ad
from autodiff.verify import check_primitive, strategies


@pytest.mark.parametrize("domain", [(0, 1), (5, np.inf), (-np.inf, -7), (1e-9, 2e-9)])
def test_points_lie_inside_their_domain(domain):
    @settings(max_examples=15, derandomize=True, deadline=None)
    @given(strategies.points(strategies.shapes(), domain, strategies.dtypes(complex=True)))
    def inside(x):
        assert np.all((domain[0] < x.real) & (x.real < domain[1]))
        assert np.all((x.imag != 0) == (x.dtype.kind == "c"))

    inside()


def cube(slope):
    p = ad.primitive(lambda x: x**3)
    p.defvjp(lambda g, out, x: (g * slope(x),))
    return p


def test_a_right_rule_passes_the_same_way_for_a_seed():
    p = cube(lambda x: 3 * x**2)
    first, again, other = ([r.precision for r in check_primitive(p, examples=4, seed=s)] for s in (1, 1, 2))
    assert len(first) == 4 and None not in first
    assert first == again != other


@pytest.mark.parametrize("slope", [lambda x: 3.001 * x**2, lambda x: 3 * x * abs(x), lambda x: 3 * x.T**2])
def test_a_wrong_rule_fails_with_its_point(slope):
    with pytest.raises(ad.GradientCheckError) as caught:
        check_primitive(cube(slope), order=1)
    assert "array(" in "".join(caught.value.__notes__)


def test_given_shapes():
    reports = check_primitive(np.matmul, shapes=[(2, 3), (3,)], examples=2)
    assert [report.verdict for report in reports] == ["pass", "pass"]


def test_points_outside_the_domain_are_no_pass():
    with pytest.raises(ad.InconclusiveCheck, match="3 of 3 points"):
        check_primitive(np.log, (-2, -1), examples=3)


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((np.sin, (1, 0)), {}, "low < high"),
        ((np.sin, 0, 1), {}, "pair"),
        ((np.sin,), {"dtype": int}, "floating"),
        ((np.add,), {"shapes": (2, 3)}, "one shape for each"),
        ((np.sin,), {"examples": 0}, "at least 1"),
        ((lambda *xs: 0,), {}, "how many arguments"),
    ],
)
def test_bad_input(args, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check_primitive(*args, **options)


def test_without_hypothesis(monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis.extra.numpy", None)
    with pytest.raises(ImportError, match="pip install hypothesis"):
        check_primitive(np.sin)
