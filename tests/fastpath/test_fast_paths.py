"""The scalar tape, the native sweep and the forward fast path agree with the plain passes of the core."""

import itertools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from numpy.testing import assert_allclose, assert_array_equal

import autodiff as ad
from autodiff.core.backward import Backward
from autodiff.core.forward import Forward
from autodiff.core.primitive import settle
from autodiff.core.tape import Tape
from autodiff.fastpath.scalar_forward import ScalarForward
from autodiff.fastpath.scalar_ops import OPERATIONS
from autodiff.fastpath.scalar_tape import ScalarTape
from autodiff.fastpath.sweep import NativeBackward
from tests.engines import native_sweep
from tests.programs import BINARY, SPECIAL, UNARY, programs

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
seeded = settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
POINTS = [np.float64(x) for x in (*SPECIAL, 0.1, -0.7, 2.0, -2.5, 800.0, -800.0, 1e-200, 1e200)]


def reverse(f, args, tape_kind=Tape, backward_kind=Backward):
    with tape_kind() as tape:
        nodes = [tape.follow(arg) for arg in args]
        sources = [node.tag for node in nodes]
        (value,), (slot,) = tape.unwrap([settle(f(*nodes))])
    found = backward_kind(tape, sources).run([] if slot is None else [(slot, np.float64(1))], release=True)
    return value, np.hstack([np.zeros_like(x) if g is None else g for g, x in zip(found, args)])


def forward(f, args, tangents, kind=Forward):
    with kind() as progenitor:
        (value,), (tangent,) = progenitor.unwrap([settle(f(*map(progenitor.pair, args, tangents)))])
    return value, np.float64(tangent or 0.0)


def assert_agree(got, expected, message=""):
    assert_array_equal(got[0], expected[0], err_msg=message)
    size = np.max(np.abs(expected[1]), where=np.isfinite(expected[1]), initial=1.0)
    assert_allclose(got[1], expected[1], rtol=1e-11, atol=1e-13 * size, err_msg=message)


@pytest.mark.parametrize("special", [False, True])
def test_backward_passes_on_random_programs(special):
    @seeded
    @given(programs(special))
    def agree(program):
        f, args = program.function(), program.arguments()
        expected, packed, plain = reverse(f, args), reverse(f, args, ScalarTape), f(*program.arguments())
        assert_array_equal(packed[0], plain)
        # The reference has only `np.power`, which with AVX-512 rounds otherwise than `**` of NumPy's scalars.
        if "**" not in program.source:
            assert_array_equal(expected[0], plain)
        assert_agree(packed, expected)
        assert_agree(reverse(f, args, ScalarTape, NativeBackward), expected)

    agree()


@pytest.mark.parametrize("special", [False, True])
def test_forward_fast_path_on_random_programs(special):
    @seeded
    @given(programs(special))
    def agree(program):
        f, args, v = program.function(), program.arguments(), (np.array([0.7, 0, -1.3, 1]), np.float64(0.4))
        assert_agree(forward(f, args, v, ScalarForward), forward(f, args, v))

    agree()


def test_the_programs_use_every_operation():
    assert {operation.name for operation in OPERATIONS} <= {*UNARY, *BINARY}


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.name)
def test_each_operation_at_special_points(operation):
    f, count = operation.function, len(operation.partials)
    points = list(itertools.product(POINTS, repeat=count))
    expected = [reverse(f, args) for args in points]
    swept = [reverse(f, args, ScalarTape, NativeBackward) for args in points]
    compare(points, swept, expected)
    for v in np.eye(count):
        compare(
            points,
            [forward(f, args, v, ScalarForward) for args in points],
            [forward(f, args, v) for args in points],
        )


def compare(points, got, expected):
    got, expected = (np.array([np.hstack(result) for result in results]) for results in (got, expected))
    close = np.isclose(got, expected, rtol=1e-13, atol=0, equal_nan=True).all(axis=1)
    assert not [(np.array(points[k]), got[k], expected[k]) for k in np.flatnonzero(~close)]


@pytest.mark.parametrize("seed", range(40))
def test_runs_of_element_writes(seed):
    def f(x):
        rng = np.random.default_rng(seed)
        grid, line, unused, total = x * 1.0, np.sin(x[0]), 2 * x, 0.0
        row = grid[1]
        for _ in range(150):
            (i, j, k), choice = rng.integers(-3, 3, 3).tolist(), rng.integers(60)
            if choice < 25:
                grid[i, np.int64(j)] = 0.5 * grid[j, k] + np.sin(line[i])
            elif choice < 45:
                line[k] += 0.1 * grid[i, j] * x[j, k]
            elif choice < 50:
                line[i] = 0.25
            elif choice < 57:
                unused[i, j] = grid[k, k]
            else:
                total = total + [row[k], np.sum(grid * grid), unused[i, i]][choice - 57]
        return total + (np.sum(grid * line) if seed % 2 else line[0])

    x = np.linspace(0.1, 1, 9).reshape(3, 3)
    expected = [f(x + 1e-30j * unit.reshape(3, 3)).imag * 1e30 for unit in np.eye(9)]
    for is_native in (True, False):
        with native_sweep(is_native):
            assert_allclose(ad.grad(f)(x).ravel(), expected, rtol=1e-11, atol=1e-14)
