"""Compiled code against eager code, on random programs and on inputs that the recording never saw."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from numpy.testing import assert_allclose

import autodiff as ad
from autodiff.compiler import executable
from autodiff.compiler.linking import Linked
from autodiff.core.errors import LostDerivativeError
from autodiff.staging.jit.function import Jitted
from tests.compiler.array_programs import array_programs
from tests.engines import compiled_backward, second_tier
from tests.programs import programs
from tests.sampling import examples


def seeded(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def link_within_bounds(lowered, steps, homes):
    """Native code checks no address, so see that each statement stays inside its buffers."""
    for step in lowered.steps:
        for buffer, offset, shape, strides in step.refs:
            reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
            if 0 not in shape:
                assert offset + sum(min(reach, 0) for reach in reaches) >= 0
                assert offset + sum(max(reach, 0) for reach in reaches) < buffer.size
    return Linked(lowered, steps, homes)


def assert_same(got, expected, tolerance):
    for a, b in zip(got, expected, strict=True):
        assert (np.shape(a), np.result_type(a)) == (np.shape(b), np.result_type(b))
        size = np.max(np.abs(np.asarray(b, float)), where=np.isfinite(b), initial=1)
        assert_allclose(np.asarray(a, float), np.asarray(b, float), tolerance, tolerance * size)


def replaying(f):
    """`f` under jit. Its first call may use an earlier recording, and its second must not run Python."""
    calls = []
    compiled = Jitted(lambda *args: calls.append(None) or f(*args), captures=False)

    def run(*args):
        first, count = compiled(*args), len(calls)
        second = compiled(*args)
        assert len(calls) == count, compiled.report()
        return *first, *second

    return run


def gradient_of(f):
    def loss(*args):
        return args[3] + sum(np.sum(part * (k + 1.0)) for k, part in enumerate(f(*args)))

    return ad.grad(loss, argnums=(0, 1, 3))


# Each way gives an eager function, and a compiled one that must agree with it.
WAYS = {
    "values": lambda f: (lambda *args: f(*args) * 2, replaying(f)),
    "jit of grad": lambda f: (lambda *args: gradient_of(f)(*args) * 2, replaying(gradient_of(f))),
    "grad of jit": lambda f: (gradient_of(f), gradient_of(ad.jit(f))),
}


@np.errstate(all="ignore")
def compare(program, way, tier=nullcontext):
    f, draws = program.function(), [program.arguments(draw) for draw in range(3)]
    is_single = "float32" in program.source or any(np.result_type(arg) == np.float32 for arg in draws[0])
    eager, compiled = (gradient_of(f),) * 2 if way == "backward" else WAYS[way](f)
    try:
        expected = [eager(*args) for args in draws]
    except (IndexError, LostDerivativeError, ad.SingularPointError):
        # An index that only the first draw keeps in range, a tracked write to the plain `z`, or a tied mask
        return
    setting = compiled_backward if way == "backward" else nullcontext
    with tier(), setting(), mock.patch.object(executable, "Linked", link_within_bounds):
        results = [compiled(*args) for args in draws]
    for draw, (got, want) in enumerate(zip(results, expected, strict=True)):
        assert_same(got, want, 1e-4 if is_single else 1e-10)
        assert_same(draws[draw], program.arguments(draw), 0)


@pytest.mark.parametrize("way", [*WAYS, "backward"])
@seeded(examples(25, 60))
@given(array_programs())
def test_array_programs_on_the_interpreter(way, program):
    compare(program, way)


@pytest.mark.parametrize("way", ["values", "jit of grad"])
@seeded(examples(3, 6))
@given(array_programs(length=9))
def test_array_programs_in_kernels(way, program):
    compare(program, way, second_tier)


@seeded(80)
@given(programs(special=True))
@np.errstate(all="ignore")
def test_scalar_programs_with_special_values(program):
    f, (x, p) = ad.value_and_grad(program.function(), argnums=(0, 1)), program.arguments()

    def flat(x, p):
        value, gradients = f(x, p)
        return value, *gradients

    compiled = replaying(flat)
    for args in (x + 0.3, p - 0.2), (x, p):
        assert_same(compiled(*args), flat(*args) * 2, 1e-9)
