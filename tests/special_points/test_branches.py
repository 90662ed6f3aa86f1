"""Python's branches and NumPy's masks at a tie: those that lose a derivative, and those that do not."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from numpy.polynomial import chebyshev, polynomial
from numpy.testing import assert_allclose

import autodiff as ad

X = np.array([1.0, 2.0])

GRADIENTS = {
    "reverse": ad.grad,
    "forward": lambda f: ad.jacobian(f, mode="forward"),
    "jit": lambda f: ad.jit(ad.grad(f)),
    "adapt": lambda f: ad.grad(ad.adapt(f)),
    "grad of jit": lambda f: ad.grad(ad.jit(f)),
}
every_way = pytest.mark.parametrize("way", GRADIENTS)


def skips_zeros(w):
    total = 0.0
    for weight, x in zip(w, X):
        if weight == 0:
            continue
        total += weight * x
    return total


def returns_early(w):
    if not w[0]:
        return w[1] + 1.0
    return w[1] + np.expm1(w[0]) / w[0]


def three_ways(w):
    x = w[0]
    if x > 0:
        return sum([w[1], x])
    elif x < 0:
        return sum([w[1], x])
    return w[1]


def by_length(w):
    length = np.linalg.norm(w[:1])
    return w[1] + (w[0] * np.sin(length) / length if length > 0 else 0.0)


def with_a_cache(w):
    if np.array_equal(w, [0.0, 1.0]):
        return 1.0 + np.sum(w)
    return w @ w + np.sum(w)


def with_a_kept_truth(w):
    is_zero = w[0] == 0
    return w[1] if is_zero else w[1] + w[0]


def with_a_masked_write(w):
    y = w * 1.0
    y[w == 0] = 0.0
    return y @ X


@every_way
@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
@pytest.mark.parametrize(
    "f",
    [
        *(skips_zeros, returns_early, three_ways, by_length, with_a_cache, with_a_kept_truth),
        lambda w: sum(weight * x for weight, x in zip(w, X) if weight),
        lambda w: np.sum(w[w != 0]),
        lambda w: np.sum(w[np.nonzero(w)]),
        lambda w: sum(w[k] for k in np.flatnonzero(w)),
        lambda w: np.sum(w[np.abs(w) > 0]),
        lambda w: w[1] + (w[0] if w[:1].any() else 0.0),
        lambda w: np.sum(np.trim_zeros(w)),
        lambda w: np.sum(np.piecewise(w, [w == 0], [1.0, lambda t: np.expm1(t) / t])),
        lambda w: np.sum(w) if np.count_nonzero(w[:1]) else w[1],
        lambda w: w[1] + np.imag(np.real_if_close(np.exp(1j * w[:1])))[0],
    ],
)
def test_a_branch_for_one_point_is_an_error(f, way):
    with pytest.raises(
        ad.SingularPointError, match=r"(?s)test_branches.py, line \d+.*np.where.*limits=False"
    ):
        GRADIENTS[way](f)(np.array([0.0, 1.0]))
    with ad.conventions(limits=False):
        assert GRADIENTS[way](f)(np.array([0.0, 1.0]))[1] != 0


def checks_its_input(w):
    assert w[0] == 0 and np.array_equal(w, w[::1])
    if w[0] != 0 or np.sum(w) != 1:
        raise ValueError("not on the simplex")
    if not (w[:1] == 0).all():
        raise ValueError
    if w[0] == 0:
        warnings.warn("a weight is zero", stacklevel=1)
    np.testing.assert_array_equal(w[0] == 0, True)
    return w @ X


def counts_down(w):
    left, total = w[0] + 3, 0.0
    while left != 0:
        left, total = left - 1, total + w @ X / 3
    return total


def breaks_out(w):
    for k in range(5):
        if w[0] + 2 == k:
            is_found = True
            break
    return w @ X * is_found


def converges(w):
    a, x = 3 + w @ X, 1.0
    for _ in range(100):
        x, before = (x + a / x) / 2, x
        if x == before:
            return x * x
    raise RuntimeError


def by_masks(w):
    z = w[0] * np.array([1.0, -3.0, 6.0])
    out, is_right, e = np.empty_like(z), z >= 0, np.exp(-np.abs(z))
    out[is_right] = 1 / (1 + e[is_right])
    out[~is_right] = e[~is_right] / (1 + e[~is_right])
    return np.sum(out) + 2 * w[1]


def only_looks_at_zeros(w):
    support, used = np.flatnonzero(w), w[w != 0]
    assert len(support) == len(used) == 1
    return w @ X + np.abs(w[0]) * np.all(w >= 0)


def has_an_empty_store(w):
    store, total = 0.0 * w[0], w @ X
    if store == 0:
        return total
    return total + store


@every_way
@pytest.mark.filterwarnings("ignore:a weight is zero")
@pytest.mark.parametrize(
    "f",
    [
        *(checks_its_input, counts_down, breaks_out, converges, has_an_empty_store, with_a_masked_write),
        *(by_masks, only_looks_at_zeros),
        lambda w: np.sum(np.piecewise(w * X, [w < 0, w >= 0], [lambda t: -np.abs(t), np.abs])),
        lambda w: w @ X if w[0] >= 0 else 0.0,
        lambda w: w @ X + (w[0] if w[0] > 0 else 0.0),
        lambda w: w @ X + np.sum(w[w < 0]),
        lambda w: w @ X + (1.0 if ad.stop_gradient(w[0]) == 0 else w[0]),
        lambda w: w @ X + np.count_nonzero(w) + {0: 1.0, 1: 2.0}[np.argmax(w * [1, 0])],
        lambda w: max(w[0], 0.0) + np.log1p(np.exp(-abs(w[0]))) + w @ [0.5, 2],
        lambda w: sum(np.log1p(np.exp(-abs(z))) + max(z, 0.0) for z in w[0] * X * [1, -1]) + w @ [1.5, 2],
    ],
)
def test_a_harmless_branch(f, way):
    assert_allclose(GRADIENTS[way](f)(np.array([0.0, 1.0])), X)


def by_return(z):
    if z > 0:
        return z
    return 0.0


def by_assignment(z):
    if z < 0:
        z = 0
    return z


@every_way
@pytest.mark.parametrize(
    "relu",
    [by_return, by_assignment, lambda z: 0 if z <= 0 else z, lambda z: max(z, 0.0), lambda z: -min([0, -z])],
)
def test_python_keeps_to_one_side_of_a_tie(relu, way):
    assert_allclose(GRADIENTS[way](lambda w: relu(w[0]) - relu(-2 * w[0]) / 2 + 2 * w[1])(np.zeros(2)), X)


SLOPE = 0.1


def leaky(z):
    return z if z > 0 else SLOPE * z


def leaky_by_statements(z, slope=0.1):
    if z >= 0:
        y = np.tanh(z)
    else:
        size = abs(z)
        y = -slope * size
    return y


def leaky_by_writes(z):
    slopes, out = {"left": 0.1}, np.zeros_like(z * X)
    if z < 0:
        out[0] = slopes["left"] * z
    else:
        out[0] = z
    return out[0]


def leaky_in_three_ways(z):
    out = []
    if z > 0:
        out.append(z)
    elif z < 0:
        out.append(z / 10)
    else:
        out.append(0.0)
    return out[0]


@every_way
@pytest.mark.parametrize("f", [leaky, leaky_by_statements, leaky_by_writes, leaky_in_three_ways])
def test_an_if_whose_arms_agree_keeps_to_one_side(f, way):
    def odd_part(w):  # 1.1 z
        z = np.array([[1.0, 0.0], [0.0, 2.0]]) @ w
        return sum(f(a) - f(b) for a, b in zip(z, -z)) / 1.1

    assert_allclose(GRADIENTS[way](odd_part)(np.zeros(2)), X)


@every_way
def test_an_if_whose_arms_differ_falls_as_written(way):
    def step(z):
        return 1 + z if z > 0 else 3 * z

    def orifice(z):
        return np.sqrt(z) if z > 0 else 0.0

    def f(w):
        return (2 + step(w[0]) + step(-w[0])) * w[1] + w[0] + orifice(w[0]) + orifice(-w[0])

    assert_allclose(GRADIENTS[way](f)(np.zeros(2)), X)


def test_a_replay_does_not_trust_what_only_the_other_arm_reads():
    floor = [0.0]

    def relu(z):
        return z if z > 0 else floor[0]

    g = ad.jit(ad.value_and_grad(lambda x: max(x, 0.0) - relu(x) + x))
    assert g(0.0)[0] == 0
    floor[0] = 5.0
    assert g(0.0)[0] == -5


def test_arms_are_tried_with_no_effect():
    def f(x):
        count = np.zeros(1)

        def relu(z, count):
            if z > 0:
                count += 1
                return z
            return 0.0

        return relu(x, count) + relu(-x, count) + x + count[0]

    assert ad.value_and_grad(f)(0.0) == (0, 1)


def test_arms_that_look_alike_but_do_other_things():
    def f(x):
        above, below, notes = np.zeros(1), np.zeros(1), []
        for z in (x, -x):
            if z > 0:
                above[0] += 1
            else:
                below[0] += 1
            notes.append(dict(above=z) if z > 0 else dict(below=z))  # noqa: C408
            notes.append((notes and 1) if z > 0 else (notes and 2))
        assert below == 2 and notes == [{"below": 0}, 2] * 2
        return x

    assert ad.grad(f)(0.0) == 1


def test_arms_may_give_arrays():
    def upwind(speed, left=X, right=X[::-1]):
        return speed * left if speed > 0 else speed * right

    assert_allclose(ad.jacobian(lambda speed: upwind(speed) - upwind(-speed))(0.0), [3, 3])


def indicator(z):
    return float(z != 0)


def blended_sigmoid(z):
    is_right = float(z >= 0)
    e = np.exp(-abs(z))
    return (is_right + (1 - is_right) * e) / (1 + e)


def with_a_safe_divisor(w):
    is_zero = np.asarray(w == 0, float)
    return 2 * X @ (np.expm1(w) / (w + is_zero) + is_zero)


def with_a_table(w):
    table = pd.DataFrame({"name": ["a", "b"], "w": w * X})
    table.loc[table.w == 0, "w"] = 0.0
    return table.w.sum()


def with_columns(f):
    return lambda w: f(pd.Series(w)).to_numpy() @ X


@every_way
@pytest.mark.parametrize(
    "f",
    [
        lambda w: sum(x * z * float(z != 0) for x, z in zip(X, w)),
        lambda w: w[0] * int(w[0] != 0) + bool(w[1] != 0) * w[1] * 2,
        lambda w: w[0] * indicator(w[0]) + 2 * w[1] * (1 - (w[1] == 0).item()),
        lambda w: w[0] * float(w[0] > 0) + w[0] * float(w[0] < 0) + 8 * blended_sigmoid(w[1]),
        lambda w: X @ (w * np.array(w != 0)),
        *(with_a_safe_divisor, with_a_table),
        with_columns(lambda s: s * (s != 0)),
        with_columns(lambda s: s.where(s > 0, 0) - (-s).mask(-s <= 0, 0)),
        with_columns(lambda s: (2 * s).where(s != 0, np.sin(s)) / 2),
        with_columns(lambda s: pd.Series(np.where(s == 0, 0.0, s))),
    ],
)
def test_a_truth_that_leaves_numpy_and_comes_back(f, way):
    assert_allclose(GRADIENTS[way](f)(np.zeros(2)), X)


@every_way
def test_a_truth_that_comes_back_to_pick_elements_is_a_branch(way):
    def by_table(w):
        table = pd.DataFrame({"a": w, "b": 2 * w})
        return table[table.a != 0].b.sum()

    for f in (by_table, lambda w: np.sum(w[np.asarray(w != 0)])):
        with pytest.raises(ad.SingularPointError, match="test_branches"):
            GRADIENTS[way](f)(np.array([0.0, 1.0]))
        with pytest.raises(ad.SingularPointError, match="test_branches"):
            GRADIENTS[way](f)(np.zeros(2))


@every_way
def test_a_truth_that_leaves_for_good_changes_nothing(way):
    def f(w):
        names, counts = np.array(["a", "b"]), np.ones(2)
        report = [100 * float(w[0] == 0), names[np.asarray(w != 0)], counts * np.asarray(w == 0)]
        report.append((pd.Series(w) == 0).sum())
        kept = (w * np.ones(2))[np.array([True, True])]
        return kept[0] * 1.0 + 2 * kept[1] + 0.0 * w[0] + 0.1 * float(w[1] != 0)

    assert_allclose(GRADIENTS[way](f)(np.zeros(2)), X)


@every_way
def test_a_truth_is_not_mistaken_for_a_later_constant(way):
    def f(w):
        s, count = pd.Series(w), 0
        count += int(w[0] == 0)
        kept = w * np.array([z == 0 for z in w]) * 0
        return s.where(s == 0, np.sin(s)).sum() + 1.0 * w[1] * (1 + w[0]) + kept[0]

    assert_allclose(GRADIENTS[way](f)(np.zeros(2)), X)


@every_way
def test_sorted_keeps_to_one_side_of_a_tie(way):
    assert_allclose(GRADIENTS[way](lambda w: max(w) + sorted(w)[0] + w[1])(np.zeros(2)), X)


@every_way
def test_a_true_kink_by_a_truth_that_comes_back_keeps_its_convention(way):
    def f(w):
        return w[0] * float(w[0] >= 0) + abs(w[0]) + w[1] * int(w[1] > 0) + 2 * w[1]

    assert_allclose(GRADIENTS[way](f)(np.zeros(2)), X)


def test_a_truth_comes_back_at_second_order():
    assert_allclose(ad.hessian(lambda x: x * x * int(x != 0))(0.0), 2)


@every_way
def test_python_takes_other_ties_as_they_fall(way):
    def f(w):
        first = max([0, 1], key=lambda k: w[k])
        return max(w[0], 0.0) + max(0.0, w[1]) + 2 * w[min([1, 0], key=lambda k: w[k]) + first]

    assert_allclose(GRADIENTS[way](f)(np.zeros(2)), X)


@every_way
@pytest.mark.filterwarnings("ignore::autodiff.IndependentOutputWarning", "ignore::autodiff.EagerWarning")
def test_a_branch_that_skips_every_term_is_an_error(way):
    with pytest.raises(ad.SingularPointError):
        GRADIENTS[way](skips_zeros)(np.zeros(2))
    with pytest.raises(ad.SingularPointError):
        ad.jvp(skips_zeros, np.zeros(2), X)


@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_cache_by_allclose_is_an_error(mode):
    def f(w):
        if np.allclose(w, X):
            return 5.0 + w[0]
        return w @ w + w[0]

    def small_angle(w):
        return w if np.allclose(w, np.zeros(2)) else np.sin(w)

    with pytest.raises(ad.SingularPointError):
        ad.jacobian(f, mode=mode)(X)
    assert_allclose(ad.jacobian(small_angle, mode=mode)(np.zeros(2)), np.eye(2))


def test_the_branches_of_a_compiled_call():
    zero = np.array([0.0, 1.0])
    for f in (skips_zeros, returns_early, by_length):
        with pytest.raises(ad.SingularPointError, match="test_branches"):
            ad.grad(ad.jit(f))(zero)
    for f in (checks_its_input, counts_down, has_an_empty_store):
        with warnings.catch_warnings(action="ignore"):
            assert_allclose(ad.grad(ad.jit(f))(zero), X)
    assert_allclose(ad.grad(ad.jit(lambda z: max(z, 0.0) + np.log1p(np.exp(-abs(z)))))(0.0), 0.5)


def test_taylor_mode_refuses_a_branch_for_one_point():
    with pytest.raises(ad.SingularPointError):
        ad.taylor(lambda x: 2 * x if x else 0 * x, 0.0, 2)


@pytest.mark.parametrize("pair", [(max, min), (np.maximum, np.minimum)])
@every_way
def test_an_empty_store(pair, way):
    def f(rate):
        store, total = 0.0, 0.0
        for rain in (0.0, 0.0, 3.0, 0.0, 0.0, 0.0, 0.0):
            flow = pair[1](store, rate)
            store, total = pair[0](0.0, store - flow + rain), total + flow**2 + np.sqrt(store * 0)
        return total

    assert_allclose(GRADIENTS[way](f)(1.3), 4 * 1.3 - 4 * 0.4)


@every_way
@pytest.mark.parametrize(
    "f, expected",
    [
        (lambda c: polynomial.polyval(2.0, polynomial.polymul(c[::-1], [1.0, 1.0])), [6, 3]),
        (lambda c: polynomial.polyval(2.0, polynomial.polyadd(c[::-1], [1.0])), [2, 1]),
        (lambda c: chebyshev.chebval(2.0, chebyshev.chebsub(c[::-1], [1.0])), [2, 1]),
        (lambda c: np.poly1d(c)(2.0), [2, 1]),
        (lambda c: len(polynomial.polyadd(c[::-1] * [1, 0], [1.0])) * c[1], [0, 1]),
    ],
)
def test_trimming_keeps_a_zero_that_moves(f, expected, way):
    assert_allclose(GRADIENTS[way](f)(np.array([0.0, 1.0])), expected)


@pytest.mark.filterwarnings("ignore::autodiff.EagerWarning")
def test_trimming_within_a_compiled_call():
    f = ad.jit(lambda c: polynomial.polyval(2.0, polynomial.polymul(c, [1.0, 1.0])))
    for c in ([1.0, 2.0], [1.0, 0.0]):
        assert_allclose(ad.grad(f)(np.array(c)), [3, 6])


def test_a_compiled_product_keeps_a_leading_zero():
    f = ad.jit(lambda p: np.polymul(p, [1.0, 1.0]))
    assert_allclose(ad.jacobian(f)(np.array([0.0, 1.0])), [[1, 0], [1, 1], [0, 1]])


def test_newton_from_an_exact_guess():
    def root(a):
        return a + scipy.optimize.newton(lambda x: x * x - a, 2.0, fprime=lambda x: 2 * x)

    assert_allclose([ad.grad(root)(4.0), ad.jvp(root, 4.0)[1], ad.hessian(root)(4.0)], [1.25, 1.25, -1 / 32])
