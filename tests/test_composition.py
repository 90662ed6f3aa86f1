"""Every transform around every other: the number is right, or the refusal names a transform and a way out.

Each transform is used here so that it turns a scalar function of a vector into another. On ``exp(a·x)`` it
then acts as a factor, its *symbol*: ``a·V`` for a derivative along V, and 1 for `jit`. So on a sum of
exponentials, any nest of transforms has a closed form.

``python tests/test_composition.py`` writes the table into docs/semantics.md.
"""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import autodiff as ad
from autodiff import extend
from autodiff.scipy import integrate

PAGE = Path(__file__).parents[1] / "docs" / "semantics.md"
POINT, ELSEWHERE = np.array([0.3, 0.7]), np.array([0.9, 0.2])
U, V = np.array([1.5, 0.5]), np.array([0.75, -2.0])

ADVICE = r"(Use|Pass|Call|Return|Do) "
SUBJECTS = {"checkpointed_loop": "checkpoint", "odeint": "ODE", "solve_ivp": "ODE"}
UNCOMPILED = ("explain", "check_grads", "detect_anomaly")
UNCOMPILED += ("implicit_grad", "primitive")  # as used here: a new Variable, a captured traced value


def program(x, captured):
    y = x + 0.5 * captured
    tail = y[1:]
    y[1] = y[0] - 2 * x[1]
    return np.exp(tail[0]) + np.exp(y[0])


# `program` is the sum of exp(a·x + b·captured) over these (a, b).
TERMS = [(np.array([1.0, -2.0]), np.array([0.5, 0.0])), (np.array([1.0, 0.0]), np.array([0.5, 0.0]))]


def with_tape(f, x):
    with ad.GradientTape() as tape:
        x = tape.watch(x)
        y = f(x)
    return tape.gradient(y, x) @ V


def with_variable(f, x):
    shift = ad.Variable(np.zeros(2))
    return next(g for g, variable in ad.implicit_grad(lambda: f(x + shift))() if variable is shift) @ V


def with_custom_gradient(f, x):
    @ad.custom_gradient
    def ruled(x):
        return f(x), lambda g, variables: (g * ad.grad(f)(x), [None] * len(variables))

    return ruled(x)


def with_primitive(f, x):
    opaque = ad.primitive(f)
    opaque.defvjp(lambda g, out, x: (g * ad.grad(f)(x),))
    return opaque(x)


def with_vmap(f, x):
    return ad.vmap(f)(np.stack([ELSEWHERE, x]))[1]


def with_jit(f, x):
    compiled = ad.jit(f)
    compiled(x + 0.25)
    return compiled(x)


def with_loop(f, x):
    return ad.checkpointed_loop(lambda state, i: f(state) if i == 1 else 2 * state, x / 2, 3, 2) / 2


def with_odeint(f, x):
    return integrate.odeint(lambda y, t, x: f(x), 0.0, [0.0, 1.0], args=(x,), h0=1.0)[1, 0]


def with_solve_ivp(f, x):
    options = {"t_eval": [1.0], "args": (x,), "method": "RK23", "first_step": 1.0}
    return integrate.solve_ivp(lambda t, y, x: f(x)[None], (0, 1), [0.0], **options).y[0, 0]


def with_conventions(f, x):
    with ad.conventions(ties="first"):  # by default, half of the derivative would be lost
        return f(np.maximum(x, ad.stop_gradient(x)))


def straight_through(out, x):
    return 1.0


def with_override(f, x):
    with extend.override(np.floor, straight_through):  # by default, all of the derivative would be lost
        return f(np.floor(x) + ad.stop_gradient(x - np.floor(x)))


class Tangents(extend.Progenitor):
    def propagate(self, primitive, tags, out, args, options):
        return self.push(primitive, tags, out, args, options)


def with_stop_gradient(f, x):
    """It has the value of `f`, and twice its derivatives."""
    y = f(x)
    return 2 * y - ad.stop_gradient(y)


def with_detect_anomaly(f, x):
    with ad.detect_anomaly():
        return f(x)


def shown_gradient(f, x):
    line = str(ad.explain(lambda x: f(x), x)).rpartition("∂f/∂x = ")[2].splitlines()[0]
    return np.array(line.strip("[]").replace(",", " ").split(), float)


def with_explain(f, x):
    shown, y = shown_gradient(f, x), ad.grad(f)(x)
    np.testing.assert_allclose(shown, extend.primal(y), rtol=1e-3, atol=1e-3)  # it shows four digits
    return y @ V


def with_check_grads(f, x):
    ad.check_grads(f, x, order=1, modes="reverse")
    return f(x)


def value(a):
    return 1.0


def first(a):
    return a @ V


def second(a):
    return (a @ U) * (a @ V)


TRANSFORMS = {
    "grad": (first, lambda f, x: ad.grad(f)(x) @ V),
    "value_and_grad": (first, lambda f, x: ad.value_and_grad(f)(x)[1] @ V),
    "elementwise_grad": (first, lambda f, x: ad.elementwise_grad(f)(x) @ V),
    "vjp": (first, lambda f, x: ad.vjp(f, x, 0.5)[1] @ (2 * V)),
    "make_vjp": (first, lambda f, x: ad.make_vjp(f)(x)[1](0.5) @ (2 * V)),
    "jvp": (first, lambda f, x: ad.jvp(f, x, V)[1]),
    "jvp, double backward": (first, lambda f, x: ad.jvp(f, x, V, method="double_backward")[1]),
    "hvp": (second, lambda f, x: U @ ad.hvp(f, x, V)),
    "jacobian, forward": (first, lambda f, x: ad.jacobian(f, mode="forward")(x) @ V),
    "jacobian, reverse": (first, lambda f, x: ad.jacobian(f, mode="reverse")(x) @ V),
    "hessian": (second, lambda f, x: U @ ad.hessian(f)(x) @ V),
    "GradientTape": (first, with_tape),
    "implicit_grad": (first, with_variable),
    "Jacobian": (first, lambda f, x: (ad.Jacobian(f, x) @ V)[0]),
    "Hessian": (second, lambda f, x: U @ ad.Hessian(f, x)[:, :] @ V),
    "sparse_jacobian": (first, lambda f, x: (ad.sparse_jacobian(f)(x) @ V)[0]),
    "sparse_hessian": (second, lambda f, x: U @ (ad.sparse_hessian(f)(x) @ V)),
    "taylor": (lambda a: (a @ V) ** 2, lambda f, x: 2 * ad.taylor(f, x, 2, V)[2]),
    "laplacian": (lambda a: a @ a, lambda f, x: ad.laplacian(f)(x)),
    "Progenitor": (first, lambda f, x: Tangents().run(f, x, tags=(V,))[1]),
    "explain": (first, with_explain),
    "check_grads": (value, with_check_grads),
    "custom_gradient": (value, with_custom_gradient),
    "primitive": (value, with_primitive),
    "vmap": (value, with_vmap),
    "jit": (value, with_jit),
    "adapt": (value, lambda f, x: ad.adapt(f)(x)),
    "checkpoint": (value, lambda f, x: ad.checkpoint(f)(x)),
    "checkpointed_loop": (value, with_loop),
    "fixed_point": (value, lambda f, x: ad.fixed_point(lambda y, x: f(x), 0.0, x)),
    "root": (value, lambda f, x: ad.root(lambda y, x: 2 * (y - f(x)), 1.0, x)),
    "odeint": (value, with_odeint),
    "solve_ivp": (value, with_solve_ivp),
    "conventions": (value, with_conventions),
    "override": (value, with_override),
    "stop_gradient": (value, with_stop_gradient),
    "detect_anomaly": (value, with_detect_anomaly),
}


def nest(names, captures=True):
    """The transforms, outermost first, around a function that takes its point and captures it as well."""
    *outer, inner = [TRANSFORMS[name][1] for name in names]

    def f(x):
        return inner(lambda y: program(y, x if captures else POINT), x)

    for transform in reversed(outer):
        f = partial(transform, f)
    return f


def expected(names, captures=True):
    *outer, inner = symbols = [TRANSFORMS[name][0] for name in names]
    total = sum(
        inner(a) * np.prod([symbol(a + b * captures) for symbol in outer]) * np.exp((a + b) @ POINT)
        for a, b in TERMS
    )
    doubled = [name == "stop_gradient" and set(symbols[:k]) - {value} for k, name in enumerate(names)]
    return total * 2 ** sum(map(bool, doubled))


def names_a_way_out(error, names):
    """A refusal says what it is about, and then on a line of its own what to do."""
    what, _, advice = str(error).partition("\n")
    if isinstance(error, ad.InconclusiveCheck):
        return any(name in advice for name in names) and bool(re.search(ADVICE, advice))
    subjects = [SUBJECTS.get(name, name) for name in names]
    return any(subject in what for subject in subjects) and bool(re.match(ADVICE, advice))


def outcome(*names, captures=True):
    """Either "right", "no capture" or "refused". Anything else fails the test."""
    try:
        result = nest(names, captures)(POINT.copy())
    except ad.GradientCheckError:
        assert names == ("check_grads", "stop_gradient")  # finite differences do not stop, so it must fail
        return "right"
    except (TypeError, RuntimeError, ad.InconclusiveCheck) as error:
        if not names_a_way_out(error, names):
            raise
        return "no capture" if captures and outcome(*names, captures=False) == "right" else "refused"
    assert names != ("check_grads", "stop_gradient")
    assert isinstance(result, float), names
    assert result == pytest.approx(expected(names, captures), rel=1e-7), names
    return "right"


def label(outer):
    return re.sub(r"^(\w+)(?:, (.*))?", lambda m: f"`{m[1]}`" + (f" ({m[2]})" if m[2] else ""), outer)


def cells(outer):
    """The rest of the page's row. Transforms for which it is the same share one."""
    found = {inner: outcome(outer, inner) for inner in TRANSFORMS}
    kinds = [[f"`{inner}`" for inner in found if found[inner] == kind] for kind in ("no capture", "refused")]
    return f"{list(found.values()).count('right')} | {' | '.join(map(', '.join, kinds))} |"


@pytest.mark.parametrize("outer", TRANSFORMS)
@pytest.mark.sweep(one_in=2)
def test_every_pair_is_as_the_page_says(outer):
    rows = re.findall(r"^\| (.*?) \| (\d+ \|.*)", PAGE.read_text(encoding="utf-8"), re.MULTILINE)
    stated = [rest for outers, rest in rows if label(outer) in outers.split(", ")]
    assert stated == [cells(outer)], "Run python tests/test_composition.py"


WRAPPERS = [name for name, (symbol, _) in TRANSFORMS.items() if symbol is value and name != "check_grads"]


@pytest.mark.parametrize("middle", WRAPPERS)
def test_a_pair_can_be_differentiated(middle):
    """These transforms only give a value, so their rules run when a third one is around them."""
    for inner in ("grad", "taylor", "vmap", "jit", "checkpoint", "root", "odeint", "override"):
        assert outcome("grad", middle, inner) == "right", inner


@pytest.mark.parametrize("inner", TRANSFORMS)
def test_jit_at_a_new_point(inner):
    compiled = ad.jit(nest([inner]))
    compiled(ELSEWHERE.copy())
    assert compiled(POINT.copy()) == pytest.approx(expected([inner]), rel=1e-7)
    assert (": 1 recording\nCompiled for" in compiled.report()) == (inner not in UNCOMPILED)


def test_a_traced_key_comes_back_plain():
    f = ad.jit(lambda x: [{x: 2 * x}, {(x, "y"): 1.0}])
    for x in (1.5, 1.5, 2.5):
        first, second = f(x)
        assert [type(key) for key in (*first, next(iter(second))[0])] == [float, float]
        assert [first, second] == [{x: 2 * x}, {(x, "y"): 1.0}]


def test_an_error_in_a_nested_solve_reaches_the_caller():
    def inner(y, t):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        integrate.odeint(lambda y, t: integrate.odeint(inner, 0.0, [0, 1])[1], 0.0, [0, 1])


if __name__ == "__main__":
    before, rule, _ = PAGE.read_text(encoding="utf-8").partition("|---|---:|---|---|\n")
    alike = {}
    for outer in TRANSFORMS:
        alike.setdefault(cells(outer), []).append(label(outer))
    rows = "\n".join(f"| {', '.join(outers)} | {shared}" for shared, outers in alike.items())
    PAGE.write_text(f"{before}{rule}{rows}\n", encoding="utf-8")
