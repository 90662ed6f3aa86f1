"""Every kind of container comes back as itself, with derivatives for its leaves."""

from collections import OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter, itemgetter

import numpy as np
import pytest

import autodiff as ad
from autodiff.numpy.containers import flatten, flatten_like, map_leaves

Pair = namedtuple("Pair", "a b")


@dataclass(frozen=True, slots=True)
class Frozen:
    a: float
    b: float = field(kw_only=True)


@dataclass
class Checked:
    a: float
    b: float

    def __post_init__(self):
        assert type(self.a) is float

    @cached_property
    def product(self):
        return self.a * self.b


class Namespace(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


class ReadOnly(dict):
    def __setitem__(self, key, value):
        raise TypeError("read-only")


class Ordered(OrderedDict): ...


class Counts(defaultdict): ...


class Row(list): ...


class Point(tuple):
    def __new__(cls, a, b):
        return super().__new__(cls, (a, b))


BY_INDEX, BY_KEY, BY_NAME = itemgetter(0, 1), itemgetter("a", "b"), attrgetter("a", "b")
CASES = [
    *[(tree, BY_INDEX) for tree in ((2.0, 3.0), [2.0, 3.0], deque([2.0, 3.0]), Row([2.0, 3.0]))],
    *[(kind(b=3.0, a=2.0), BY_KEY) for kind in (dict, OrderedDict, Ordered, ReadOnly)],
    *[(kind(float, b=3.0, a=2.0), BY_KEY) for kind in (defaultdict, Counts)],
    *[(kind(a=2.0, b=3.0), BY_NAME) for kind in (Pair, Frozen, Checked, Namespace)],
    (Point(2.0, 3.0), BY_INDEX),
    ({0: 2.0, 1: 3.0, "mixed keys": None}, BY_INDEX),
]


@pytest.mark.parametrize(("tree", "parts"), CASES, ids=[type(tree).__name__ for tree, _ in CASES])
def test_a_derivative_has_the_structure_of_its_argument(tree, parts):
    def f(x):
        assert type(x) is type(tree)
        a, b = parts(x)
        return a * b * b

    gradient = ad.grad(f)(tree)
    assert type(gradient) is type(tree)
    assert parts(gradient) == (9, 12)
    assert parts(tree) == (2, 3)
    assert ad.jvp(f, (tree,), (tree,))[1] == 54
    if isinstance(tree, dict):
        assert list(gradient) == list(tree)


def test_a_default_factory_survives():
    assert map_leaves(lambda leaf: leaf, Counts(float, a=1.0))["missing"] == 0.0


def test_a_cached_property_is_computed_again():
    model = Checked(2.0, 3.0)
    assert model.product == 6
    assert BY_NAME(ad.grad(lambda m: m.product)(model)) == (3, 2)


def test_none_stands_for_a_whole_branch():
    structure = flatten({"a": (1, 2), "b": 3})[1]
    assert flatten_like(structure, {"b": 5, "a": None}, "v") == [None, None, 5]


@pytest.mark.parametrize("v", [{"a": (1, 2)}, {"a": (1,), "b": 3}, [1, 2], 1.0])
def test_another_structure_is_named(v):
    with pytest.raises(ValueError, match="v must have the structure"):
        flatten_like(flatten({"a": (1, 2), "b": 3})[1], v, "v")


class Shot(namedtuple("Shot", "speed angle")):
    def __new__(cls, speed, degrees):
        return super().__new__(cls, speed, np.radians(degrees))


class Radians:
    def __set_name__(self, owner, name):
        self.name = name

    def __get__(self, instance, owner):
        return 0.0 if instance is None else vars(instance)[self.name]

    def __set__(self, instance, degrees):
        vars(instance)[self.name] = np.radians(degrees)


@dataclass
class Throw:
    speed: float
    angle: float = Radians()


@pytest.mark.parametrize("kind", [Shot, Throw])
def test_fields_are_not_converted_a_second_time(kind):
    rise = lambda shots: shots[0].speed * np.sin(shots[0].angle)
    for gradient in (ad.grad(rise), ad.jit(ad.grad(rise))):
        (found,) = gradient([kind(10.0, 30.0)])
        assert type(found) is kind
        assert (found.speed, found.angle) == pytest.approx((0.5, 5 * np.sqrt(3)))
    assert ad.jit(rise)([kind(10.0, 30.0)]) == pytest.approx(5.0)


def test_a_tuple_with_fields_and_further_attributes_is_a_container():
    class Result(tuple):
        _fields = ("slope",)

    result = Result([2.0])
    result.error = 3.0
    gradient = ad.grad(lambda r: r[0] * r.error)(result)
    assert (gradient[0], gradient.error) == (3.0, 2.0)
