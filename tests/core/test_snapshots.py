"""A snapshot is out of reach of later writes, and is no copy where none is needed."""

import numpy as np
import pytest

from autodiff.core.snapshots import Snapshots, is_immutable, same_bits, snapshot


def test_only_data_that_is_read_only_down_to_its_owner_goes_uncopied():
    base = np.ones(3)
    shown = np.broadcast_to(base, (2, 3))
    assert not np.shares_memory(snapshot(shown), base)
    base.flags.writeable = False
    assert snapshot(shown) is shown
    assert is_immutable(np.frombuffer(bytes(8)))
    borrowed = np.frombuffer(bytearray(8))
    borrowed.flags.writeable = False
    assert not is_immutable(borrowed)


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_same_bits_knows_nan_and_the_sign_of_zero(size, dtype):
    zeros, nans = np.zeros(size, dtype), np.full(2 * size, np.nan, dtype)
    assert same_bits(nans[::2], nans[:size])
    assert not same_bits(zeros, -zeros)
    assert not same_bits(zeros, zeros[None])


def test_a_large_array_is_copied_again_only_once_it_has_changed():
    snapshots, matrix = Snapshots(), np.ones((50, 50))
    first = snapshots.take(matrix.T)
    assert snapshots.take(matrix.T) is first
    matrix[7, 3] = 2
    assert (first[3, 7], snapshots.take(matrix.T)[3, 7]) == (1, 2)
    assert matrix.flags.writeable
