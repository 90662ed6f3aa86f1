"""The reference pass: sums where paths join, symbolic zeros, and no buffer shared by mistake."""

import itertools

import numpy as np
from numpy.testing import assert_array_equal

from autodiff.core.backward import Backward
from autodiff.core.tape import Tape


def test_paths_that_join_are_summed_and_an_unused_input_gets_none():
    with Tape() as tape:
        x, unused = tape.follow(np.float64(3)), tape.follow(np.ones(2))
        square = x * x
        out = square * x + square
    found = Backward(tape, [x.tag, square.tag, unused.tag]).run([(out.tag, np.float64(1))])
    assert found == [33, 4, None]


def test_results_share_memory_with_nothing():
    seed = np.ones(2)
    with Tape() as tape:
        a, b = tape.follow(np.ones(2)), tape.follow(np.ones(2))
        first = a[0]
        total = a + b
        total[1] = first
    found = Backward(tape, [a.tag, b.tag, total.tag]).run([(total.tag, seed)])
    assert_array_equal([*found, seed], [[2, 0], [1, 0], [1, 1], [1, 1]])
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([*found, seed], 2))


def test_a_tape_serves_many_passes_until_one_releases_it():
    with Tape() as tape:
        x = out = tape.follow(np.float64(0))
        for _ in range(3000):
            out = out + x
    for release in (False, False, True):
        assert Backward(tape, [x.tag]).run([(out.tag, np.float64(1))], release) == [3001]
    assert not any(tape.entries)


def test_the_cotangent_of_an_intermediate_is_safe_from_the_writes_before_it():
    with Tape() as tape:
        x = tape.follow(np.ones(2))
        y = 2.0 * x
        y[0] = 7.0
        written = y.tag
        out = y * np.array([3.0, 5.0])
    found = Backward(tape, [x.tag, written]).run([(out.tag, np.ones(2))])
    assert_array_equal(found, [[0, 10], [3, 5]])
