"""Each pass alone, on Programs and statements small enough to read."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from autodiff.compiler.buffers import reuse_buffers
from autodiff.compiler.linking import Linked
from autodiff.compiler.lowering import lower
from autodiff.compiler.operations import Buffer, Call
from autodiff.compiler.passes import fold_constants, remove_dead_code, share_common_subexpressions, simplify
from autodiff.compiler.planning.fusion import fuse
from autodiff.compiler.planning.nests import describe, describe_loop, temporaries
from autodiff.compiler.planning.rolling import Loop, roll_loops
from autodiff.compiler.program import Instruction, Program, Value
from autodiff.compiler.tracing import Trace
from autodiff.core.primitive import Primitive, settle
from autodiff.primitives.elementwise import add, exp
from autodiff.primitives.kinds import chain

X = np.array([1.0, 2.0, 4.0])


def record(f, *args):
    with Trace() as trace:
        trace.output(settle(f(*map(trace.input, args))))
    return trace.program


def names(program):
    return [step.primitive.name for step in program.instructions]


def statements(f, *args):
    return lower(simplify(record(f, *args))).steps


def uses_in(lowered):
    refs = [*lowered.inputs, *lowered.outputs, *[ref for step in lowered.steps for ref in step.refs]]
    return Counter(ref.buffer for ref in refs)


def test_a_program_prints_its_types_constants_and_options():
    assert str(record(lambda x, p: np.sum(np.sin(x) * X) * p + 2, X, np.float32(1))).splitlines() == [
        "program(%0: float64[3], %1: float32[]):",
        "    %2: float64[3] = sin(%0)",
        "    %3: float64[3] = multiply(%2, constant float64[3])",
        "    %4: float64[] = sum(%3, axis=(0,))",
        "    %5: float64[] = multiply(%4, %1)",
        "    %6: float64[] = add(%5, 2)",
        "    return %6",
    ]


# Dead code


def test_dead_code_goes_with_all_that_only_it_needs():
    program = record(lambda x: [np.exp(np.sin(x)) @ x, np.cos(x)][1], X)
    assert names(remove_dead_code(program)) == ["cos"]


def test_a_guard_is_not_dead():
    program = record(lambda p: -p if np.sin(p) > 0 else p, np.float64(1))
    assert names(remove_dead_code(program)) == ["sin", "greater", "guard", "negative"]


def test_what_may_raise_is_not_dead():
    program = record(lambda x, k: [x[k], np.linalg.cholesky(x), x[0], -x][-1], np.eye(2), np.array([1]))
    assert names(remove_dead_code(program)) == ["take", "cholesky", "negative"]


# Common subexpressions


def test_equal_work_is_shared_to_any_depth():
    program = share_common_subexpressions(record(lambda x: np.exp(x[1:] * 2) - np.exp(x[1:] * 2), X))
    assert names(program) == ["take", "multiply", "exp", "subtract"]
    assert_array_equal(program(X), [[0, 0]])


@pytest.mark.parametrize(
    "f",
    [lambda x: x[1:] + x[:-1], lambda x: x * 0.0 + x * -0.0, lambda x: (x - 1) + (1 - x)],
    ids=["indices", "zeros", "order"],
)
def test_work_that_differs_is_not_shared(f):
    program = record(f, X)
    assert names(share_common_subexpressions(program)) == names(program)


@pytest.mark.parametrize(
    "options",
    [(1, True), (1, 1.0), (0.0, -0.0), ((1,), [1]), (X, X + 1e-12), (np.eye(99)[50], np.eye(99)[51])],
)
def test_options_that_look_alike_are_told_apart(options):
    tagged = Primitive(lambda x, option: x + 0, "tagged", register=False)
    program = record(lambda x: tagged(x, option=options[0]) + tagged(x, option=options[1]), X)
    assert names(share_common_subexpressions(program)) == ["tagged", "tagged", "add"]


# Constants


def test_constants_fold_to_any_depth():
    x, power, total, out = (Value.like(np.float64(0)) for _ in range(4))
    steps = [
        Instruction(exp, [Value.of(0.0)], {}, [power]),
        Instruction(add, [power, power], {}, [total]),
        Instruction(add, [x, total], {}, [out]),
    ]
    program = fold_constants(Program([x], steps, [out]))
    assert (names(program), program(np.float64(5))) == (["add"], [7])


@pytest.mark.parametrize(
    ("f", "x", "left"),
    [
        (lambda x: (np.ones(3) * x * 1 / 1.0) ** 1, X, []),
        (lambda x: -1 * x, X, ["negative"]),
        (lambda x: chain(x, 2.0), X, ["multiply"]),
        (lambda x: chain(x, 0.0), X, ["chain"]),
        (lambda x: chain(x, np.inf), X, ["chain"]),
        (lambda x: chain(x, 1e-20), np.float16(X), ["chain"]),
        (lambda x: 1 / x, X, ["divide"]),
        (lambda x: x + 0, X, ["add"]),
        (lambda x: x * 0, X, ["multiply"]),
        (lambda x: x * np.ones((2, 3)), X, ["multiply"]),
        (lambda x: x * np.float64(1), np.float32(X), ["multiply"]),
    ],
)
def test_arithmetic_goes_only_if_it_is_idle_for_every_value(f, x, left):
    assert names(fold_constants(record(f, x))) == left


# Lowering


def test_views_cost_nothing():
    (step,) = statements(lambda x: -np.broadcast_to(x.reshape(2, 3).T[::-1, 1], (4, 3)), np.arange(6.0))
    assert step.refs[1][1:] == (5, (4, 3), (0, -1))


def test_what_has_no_native_form_is_a_call():
    assert [type(step) for step in statements(lambda x: np.cumsum(x * 1j), X)] == [Call, Call]


def test_writes_cost_their_own_size_while_old_elements_are_still_needed():
    def f(x):
        y, old = -x, []
        for k in range(1, len(x)):
            old.append(y[k])
            y[k] = y[k - 1] * old[-1]
        return y * sum(old)

    assert sum(np.prod(step.shape) for step in statements(f, np.ones(200))) < 10 * 200


@pytest.mark.parametrize("probe", [lambda y: y[0], lambda y: y[:2].copy()], ids=["element", "copy"])
def test_a_sample_from_each_step_does_not_keep_the_whole_state(probe):
    def f(y):
        return np.stack([probe(y := np.sin(y)) for _ in range(50)])

    lowered = lower(record(f, np.ones(1000)))
    assert Linked(lowered, lowered.steps, {}).size < 4 * 8000


# Fusion


def nests_of(f, *args):
    steps = statements(f, *args)
    return [[steps[position].name for position in nest] for nest in fuse(steps)]


def test_slices_broadcasts_and_a_reduction_fuse():
    nests = nests_of(lambda x, y: np.sum(np.sin(x[1:] - x[:-1]) * y), np.ones((5, 3)), X)
    assert nests == [["copy"], ["subtract", "sin", "multiply", "copy"]]


@pytest.mark.parametrize("moved", [lambda y: y[::-1], lambda y: y.T, np.sum, lambda y: y[0]])
def test_what_reads_other_elements_waits_for_the_next_nest(moved):
    nests = nests_of(lambda x: np.cos(moved(np.sin(x)) + x), np.ones((3, 3)))
    assert nests[-1] == ["add", "cos"]


def test_a_kernel_prints_its_loops_and_keeps_temporaries_out_of_memory():
    lowered = lower(record(lambda x, y: np.sin(x * y), np.ones((2, 3)), X))
    nest = lowered.steps
    assert str(describe([nest], [range(2)], temporaries(nest, uses_in(lowered))).kernel).splitlines() == [
        "for a0, ..., a2 in table:",
        "    for i0 in range(2):",
        "        for i1 in range(3):",
        "            v0 = multiply(float64(a0)[3*i0 + i1], float64(a1)[i1])",
        "            v1 = sin(v0); float64(a2)[3*i0 + i1] = v1",
    ]


# Rolling


def iterate(turns):
    def f(p):
        for k in range(turns):
            p = np.sin(p) + k
        return p

    return f


def test_a_loop_rolls_and_loses_nothing():
    steps = statements(lambda p: np.exp(iterate(50)(-p)), np.float64(1))
    before, loop, after = roll_loops(steps)
    assert [len(turn) for turn in loop.turns] == [2] * 50
    assert [before, *[step for turn in loop.turns for step in turn], after] == steps


def test_a_short_loop_stays_unrolled():
    steps = statements(iterate(2), np.float64(1))
    assert roll_loops(steps) == steps


def test_a_call_ends_a_loop():
    steps = statements(lambda x: iterate(20)(np.cumsum(iterate(20)(x))), X)
    assert [type(step) for step in roll_loops(steps)] == [Loop, Call, Loop]


def test_turns_that_are_wired_differently_are_different_loops():
    def f(p):
        for k in range(40):
            q = np.sin(p)
            p = q * q if k < 20 else q * p
        return p

    assert [len(loop.turns) for loop in roll_loops(statements(f, np.float64(1)))] == [20, 20]


def test_the_kernel_of_a_loop_carries_its_state_and_does_not_depend_on_its_length():
    def kernel(turns):
        lowered = lower(record(iterate(turns), np.float64(1)))
        (loop,) = roll_loops(lowered.steps)
        return describe_loop(loop.turns, uses_in(lowered)).kernel

    assert kernel(20) == kernel(300)
    assert "v0 = sin((last v1 or " in str(kernel(20))


# Buffer reuse


def test_a_chain_needs_two_buffers():
    buffers = [Buffer(np.dtype(float), 64) for _ in range(30)]
    moments = [buffers[k : k + 2] for k in range(29)]
    assert reuse_buffers(moments, buffers[:1], buffers[-1:])[1] == 2 * 64 * 8


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(
    st.lists(st.sampled_from([0, 1, 2, 8, 9, 1000, 1001]), min_size=8, max_size=8),
    st.lists(st.lists(st.integers(0, 7), max_size=3), min_size=2, max_size=12),
)
def test_buffers_that_are_alive_together_never_overlap(sizes, picks):
    buffers = [Buffer(np.dtype("df?"[k % 3]), size) for k, size in enumerate(sizes)]
    moments = [[buffers[k] for k in pick] for pick in picks]
    offsets, size = reuse_buffers(moments[1:-1], moments[0], moments[-1])
    ends = {buffer: offset + buffer.size * buffer.dtype.itemsize for buffer, offset in offsets.items()}
    times = {buffer: [now for now, used in enumerate(moments) if buffer in used] for buffer in offsets}
    assert all(ends[buffer] <= size and offsets[buffer] % 8 == 0 for buffer in offsets)
    for a, b in combinations(offsets, 2):
        if times[a][0] <= times[b][-1] and times[b][0] <= times[a][-1]:
            assert ends[a] <= offsets[b] or ends[b] <= offsets[a]
