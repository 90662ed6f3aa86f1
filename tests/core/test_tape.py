"""The tape is data, and keeps only what the rules need."""

import gc
import weakref

import numpy as np

from autodiff.core.tape import Tape


def test_a_tape_prints_as_a_program():
    with Tape() as tape:
        x = tape.follow(np.ones(2))
        np.sin(x) * x
    assert str(tape).splitlines() == [
        "%0: float64[2]",
        "%1: float64[2] = sin(%0)",
        "%2: float64[2] = multiply(%1, %0)",
    ]


def test_what_has_no_derivative_is_not_recorded():
    with Tape() as tape:
        x = tape.follow(np.ones(2))
        assert type(x > 0) is type(np.sin(np.ones(2))) is np.ndarray
    assert type(x * 2) is np.ndarray
    assert len(tape.entries) == 1


def test_a_value_is_kept_only_if_a_rule_reads_it():
    with Tape() as tape:
        added = tape.follow(np.ones(2)) + 1
        doubled = added * 2
        np.sin(doubled)
    references = [weakref.ref(node.contents) for node in (added, doubled)]
    del added, doubled
    assert [reference() is not None for reference in references] == [False, True]


def test_a_tape_with_views_and_writes_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        with Tape() as tape:
            x = np.exp(tape.follow(np.ones(3)))
            x[1:][0] = x[0]
        reference = weakref.ref(tape)
        del tape, x
        assert reference() is None
    finally:
        gc.enable()
