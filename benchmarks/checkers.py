"""Run the gradient checkers of autodiff, PyTorch, JAX and autograd on the same black boxes, and print tables.

The black boxes are small functions that are hard to difference, or with --models, whole models. The exit
status is 1 if autodiff fails a right gradient, passes a wrong one, or gives too small a bound.
"""

import argparse
import sys
import warnings
from collections import Counter
from importlib.util import find_spec
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import autodiff as ad
from benchmarks.checker_cases import FAMILIES, generate
from benchmarks.checker_models import FAULTS, MODELS, SIZES, generate_models
from benchmarks.markdown import table


def with_autodiff(case):
    return ad.check_grads(case.f, case.x, gradient=case.gradient, raise_on_failure=False).verdict


def _value(case, x):
    """The function for a peer. Those do not catch exceptions, so they get a NaN outside the domain."""
    try:
        return np.asarray(case.f(np.asarray(x)), case.x.dtype)
    except ValueError:
        return np.asarray(np.nan, case.x.dtype)


def _verdict(check, refusal):
    try:
        check()
    except refusal:
        return "fail"
    return "pass"


def with_torch(case):
    import torch
    from torch.autograd.gradcheck import GradcheckError, gradcheck

    class Box(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return torch.from_numpy(_value(case, x.detach().numpy()))

        @staticmethod
        def backward(context, g):
            return g * torch.from_numpy(case.gradient(case.x))

    x = torch.tensor(case.x, requires_grad=True)
    return _verdict(lambda: gradcheck(Box.apply, (x,)), GradcheckError)


def with_jax(case):
    import jax
    from jax.test_util import check_grads

    box = jax.custom_vjp(lambda x: _value(case, x))
    box.defvjp(lambda x: (_value(case, x), None), lambda _, g: (g * case.gradient(case.x),))
    with jax.enable_x64():
        return _verdict(lambda: check_grads(box, (case.x,), order=1, modes=["rev"]), AssertionError)


def with_autograd(case):
    from autograd.extend import defvjp, primitive
    from autograd.test_util import check_grads

    box = primitive(lambda x: _value(case, x))
    defvjp(box, lambda out, x: lambda g: (g * case.gradient(x)).astype(x.dtype))
    np.random.seed(0)  # noqa: NPY002, since autograd draws its directions from the global generator
    return _verdict(lambda: check_grads(box, modes=["rev"], order=1)(case.x), AssertionError)


CHECKERS = {"autodiff": with_autodiff, "torch": with_torch, "jax": with_jax, "autograd": with_autograd}


def model_with_torch(model):
    """In its fast mode, since the other calls the function twice for each parameter."""
    import torch
    from torch.autograd.gradcheck import GradcheckError, gradcheck

    class Box(torch.autograd.Function):
        @staticmethod
        def forward(context, *arrays):
            return torch.tensor(model.f({name: x.detach().numpy() for name, x in zip(model.x, arrays)}))

        @staticmethod
        def backward(context, g):
            gradient = model.gradient(model.x)
            return tuple(g * torch.from_numpy(gradient[name]) for name in model.x)

    point = [torch.tensor(x, requires_grad=True) for x in model.x.values()]
    # Once it has failed a gradient, it runs the slow mode after all, only to word its message.
    with patch.object(
        sys.modules["torch.autograd.gradcheck"], "_run_slow_mode_and_get_error", return_value=""
    ):
        return _verdict(lambda: gradcheck(Box.apply, point, fast_mode=True), GradcheckError)


def model_with_jax(model):
    import jax
    from jax.test_util import check_grads

    def value(p):
        return np.asarray(model.f({name: np.asarray(x) for name, x in p.items()}))

    def backward(_, g):
        return ({name: g * part for name, part in model.gradient(model.x).items()},)

    box = jax.custom_vjp(value)
    box.defvjp(lambda p: (value(p), None), backward)
    with jax.enable_x64():
        return _verdict(lambda: check_grads(box, (model.x,), order=1, modes=["rev"]), AssertionError)


def model_with_autograd(model):
    from autograd.extend import defvjp, primitive
    from autograd.test_util import check_grads

    box = primitive(model.f)
    defvjp(box, lambda out, p: lambda g: {k: (g * x).astype(x.dtype) for k, x in model.gradient(p).items()})
    np.random.seed(0)  # noqa: NPY002, as above
    return _verdict(lambda: check_grads(box, modes=["rev"], order=1)(model.x), AssertionError)


MODEL_PEERS = {"torch": model_with_torch, "jax": model_with_jax, "autograd": model_with_autograd}


def uncovered(case):
    """For each entry, whether `numerical_gradient` is further than its bound from the closed form, and
    whether it is also that far from the slope of a solver's iteration as it ran."""
    estimate, bound = ad.numerical_gradient(case.f, case.x)
    exact = case.gradient(case.x.astype(np.longdouble))
    misses = [~(abs(estimate - truth) <= bound) for truth in (exact, case.as_run or exact)]
    return np.array([misses[0], misses[0] & misses[1]])


def _row(heading, name, cases, verdicts):
    counts = Counter((case.is_right, verdict) for case, verdict in zip(cases, verdicts))
    columns = {
        f"{kind}: {verdict}": str(counts[is_right, verdict])
        for kind, is_right in (("Right", True), ("Wrong", False))
        for verdict in ("pass", "fail", "inconclusive")
    }
    return {heading: name, **columns}


def compare_on_models(seed, count, sizes, peers):
    """Print the tables for whole models, and return whether autodiff gave a wrong verdict."""
    cases, verdicts = [], {name: [] for name in ["autodiff", *peers]}
    misnamed, calls, catches = 0, [], {"float32": [], "float64": []}
    for model, size, fault in generate_models(seed, count, sizes):
        report = ad.check_grads(model.f, model.x, gradient=model.gradient, raise_on_failure=False)
        verdicts["autodiff"].append(report.verdict)
        for name in peers:
            verdicts[name].append(MODEL_PEERS[name](model))
        named = [name for name, array in report.arrays.items() if array.verdict == "fail"]
        misnamed += report.verdict == "fail" and named != [f"p[{model.faulty!r}]"]
        if report.verdict == "pass" and model.is_right:
            calls.append((report.calls, len(model.x)))
            catches[model.dtype.name].append(
                (report.catches, max(a.catches_any for a in report.arrays.values()))
            )
        cases.append(_Tried(model.is_right, {model.family, model.dtype.name, size, fault}))

    def row(heading, name, checker, tags):
        chosen = [(case, verdict) for case, verdict in zip(cases, verdicts[checker]) if tags <= case.tags]
        return _row(heading, name, *zip(*chosen))

    rows = [row("Checker", f"{name}, {dtype}", name, {dtype}) for dtype in catches for name in verdicts]
    right = sum(case.is_right for case in cases)
    print(table("Verdicts", f"{right} right and {len(cases) - right} wrong gradients, seed {seed}.", rows))
    rows = [row("Cases", tag, "autodiff", {tag}) for tag in [*MODELS, *sizes, *FAULTS]]
    print(table("By kind", "The verdicts of autodiff.", rows))
    print(f"Failures that name another array than the faulty one, or more: {misnamed}.")
    for arrays in sorted({arrays for _, arrays in calls}):
        most = max(count for count, each in calls if each == arrays)
        print(f"The most calls for a right gradient of {arrays} arrays: {most}.")
    for dtype, pairs in catches.items():
        for kind, errors in zip(("factor", "error of any kind"), zip(*pairs)):
            print(
                f"The {kind} that a pass in {dtype} would catch: "
                f"median {np.median(errors):.2g}, most {max(errors):.2g}."
            )
    return any(
        verdict == ("fail" if case.is_right else "pass") for case, verdict in zip(cases, verdicts["autodiff"])
    )


class _Tried(NamedTuple):
    is_right: bool
    tags: set


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.checkers", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, help="right cases per family (default: 100, or 1 of each model)")
    parser.add_argument("--models", nargs="*", choices=SIZES, help="whole models of these sizes, or of all")
    parser.add_argument("--peers", nargs="*", choices=list(CHECKERS)[1:], help="default: all installed")
    options = parser.parse_args(arguments)
    if options.count is None:
        options.count = 100 if options.models is None else 1
    if options.count < 1 or options.seed < 0:
        parser.error("--count must be positive, and --seed not negative")
    peers = list(filter(find_spec, list(CHECKERS)[1:])) if options.peers is None else options.peers
    if missing := [name for name in peers if not find_spec(name)]:
        parser.error(f"{missing[0]} is not installed: install it, or leave it out of --peers")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the peers step outside the domain, and PyTorch warns of float32
        if options.models is not None:
            return int(compare_on_models(options.seed, options.count, options.models or SIZES, peers))
        cases = list(generate(options.seed, options.count))
        verdicts = {name: list(map(CHECKERS[name], cases)) for name in ["autodiff", *peers]}
        of_limit, misses = np.hstack([uncovered(case) for case in cases if case.is_right])

    rows = [_row("Checker", name, cases, found) for name, found in verdicts.items()]
    print(
        table("Verdicts", f"{len(cases) // 2} right and as many wrong gradients, seed {options.seed}.", rows)
    )
    ours = list(zip(cases, verdicts["autodiff"]))
    rows = [
        _row("Family", name, *zip(*[pair for pair in ours if pair[0].family == name])) for name in FAMILIES
    ]
    print(table("By family", "The verdicts of autodiff.", rows))
    undecided = np.mean([verdict == "inconclusive" for case, verdict in ours if case.is_smooth])
    print(f"Inconclusive among the smooth cases: {undecided:.1%}.")
    print(f"The bound of numerical_gradient is too small for {misses.sum()} of {misses.size} entries.")
    print(
        f"For {(of_limit & ~misses).sum()} more it covers the slope of a solver as it ran, not of its limit."
    )
    return int(
        misses.any() or any(verdict == ("fail" if case.is_right else "pass") for case, verdict in ours)
    )


if __name__ == "__main__":
    sys.exit(main())
