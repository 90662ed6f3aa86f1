"""How the values of ``--at`` become a function's arguments."""

import numpy as np
import pytest

from autodiff.cli.errors import UsageError
from autodiff.cli.points import arguments_for


@pytest.fixture
def named(tmp_path):
    np.savez(tmp_path / "named.npz", w=1.0, b=2.0)
    return str(tmp_path / "named.npz")


@pytest.mark.parametrize(
    ("f", "before", "after", "expected"),
    [
        (lambda b, w: b, [], [], [2, 1]),
        (lambda b, scale=7, w=0: b, [], [], [2, 7, 1]),
        (lambda x, b, w: b, ["5"], [], [5, 2, 1]),
        (lambda x, y: x, [], [], [1, 2]),
        (lambda x, y=0: x * y, [], [], [1, 2]),
        (lambda p: p["w"], [], [], [{"w": 1, "b": 2}]),
        (lambda p, scale=1: p["w"], [], [], [{"w": 1, "b": 2}]),
        (lambda p, x: p["w"], [], ["5"], [{"w": 1, "b": 2}, 5]),
    ],
)
def test_an_archive_is_read_as_fits(f, before, after, expected, named):
    assert arguments_for(f, [*before, named, *after]) == expected


def test_unnamed_arrays_go_in_order(tmp_path):
    np.savez(tmp_path / "a.npz", *np.arange(12.0))
    assert arguments_for(lambda *xs: 0, [str(tmp_path / "a.npz")]) == list(range(12))


def test_a_named_array_never_lands_in_another_parameter(named):
    with pytest.raises(UsageError, match="does not fit"):
        arguments_for(lambda x, w: x, [named])


def test_typed_numbers_are_integers_only_where_annotated():
    def f(x, n: int):
        return x**n

    assert list(map(type, arguments_for(f, ["2", "3"]))) == [np.float64, int]
