"""The stack of progenitors: its order, its threads, and its repair after an exception."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from autodiff.core.forward import Forward
from autodiff.core.progenitor import active, stop_recording
from autodiff.core.tape import Tape


def test_the_later_progenitor_wraps_the_earlier():
    with Tape() as outer, Forward() as inner:
        assert active() == (outer, inner)
        product = outer.follow(np.ones(1)) * inner.pair(np.ones(1), np.ones(1))
    assert (product.progenitor, product.contents.progenitor) == (inner, outer)
    assert active() == ()


def test_an_exception_restores_the_stack_and_the_recording():
    with Tape() as tape:
        x = tape.follow(np.ones(1))
        with pytest.raises(KeyError), Forward(), stop_recording():
            assert type(x * 2) is np.ndarray
            raise KeyError
        assert active() == (tape,)
        assert (x * 2).progenitor is tape


def test_another_thread_has_its_own_stack_and_is_refused_our_nodes():
    with Tape() as tape, ThreadPoolExecutor(1) as pool:
        x = tape.follow(np.ones(1))
        assert pool.submit(active).result() == ()
        for use in (lambda: x * 2, lambda: x[0], lambda: x.__setitem__(0, 2.0)):
            with pytest.raises(RuntimeError, match="thread"):
                pool.submit(use).result()
