"""Whether the two arms of an `if` give the same values at its tie, so that Python may take either.

The arms are tried out here, and not by Python, since they must have no effect. Only reads, arithmetic and
elementwise functions are tried. Whatever else the arms do must be the same in both.
"""

import dis
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from inspect import getattr_static
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.node import Node, primal
from autodiff.core.primitive import NUMBERS, REGISTRY
from autodiff.transforms.special_points.flags import unseen
from autodiff.transforms.special_points.listing import Listing, is_test, running, variables_of

Reader = Callable[[Hashable, Any], Any]
"""What an arm gets for a value from outside the function's own variables, given where that came from."""

_UFUNCS: dict[Any, np.ufunc] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
_UFUNCS |= {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
_UFUNCS |= {"**": np.power, abs: np.absolute, max: np.maximum, min: np.minimum}
_UFUNCS |= {getattr(math, name): getattr(np, name) for name in "exp expm1 log log1p sin cos tanh".split()}
_CONTAINERS = (list, tuple, dict)
_IDLE = ("NOP", "EXTENDED_ARG", "PRECALL", "PUSH_NULL", "TO_BOOL")


def arms_agree(frame: FrameType, is_recorded: bool) -> bool:
    """For the comparison that a frame is making. If `jit` records it, the answer must hold for replays."""
    listing, here = running(frame)
    here -= is_test(listing.steps[here])
    comparison, test = listing.steps[here : here + 2]
    if comparison.opname != "COMPARE_OP" or not test.opname.startswith("POP_JUMP"):
        return False
    read: Reader = lambda source, value: value
    if is_recorded:
        read = _distrusting({step.argval for step in listing.parts_of(here)})
    arms = [_Arm(listing, start, frame, read) for start in (here + 2, listing.places[test.argval])]
    with unseen(), np.errstate(all="ignore"):
        while not listing.go_on_alike(*[arm.place for arm in arms]):
            if not any(arm.advance() for arm in sorted(arms, key=lambda arm: arm.place)):
                return False
        return arms[0].is_like(arms[1])


def _distrusting(checked: Collection[Hashable]) -> Reader:
    """A replay does not check what only the arm left out reads. So the arms must agree for other values."""
    others: dict[Hashable, Any] = {}

    def read(source: Hashable, value: Any) -> Any:
        if source in checked or isinstance(value, Node) or not _is_numeric(value):
            return value
        return others.setdefault(source, value + math.sqrt(0.1 + len(others)))

    return read


class _Unread(NamedTuple):
    """A method or a property, which might do anything."""

    owner: Any
    name: str


def _is_numeric(value: Any) -> bool:
    return isinstance(value, Node) or type(value) in NUMBERS or type(value) is np.ndarray


def _are_equal(a: Any, b: Any, new: Sequence[Any]) -> bool:
    """Equal arrays are not alike unless they are `new`, since one of them may be written to."""
    if type(a) is type(b) and type(a) in (tuple, _Unread):
        return len(a) == len(b) and all(_are_equal(*pair, new) for pair in zip(a, b))
    if a is b or not all(_is_numeric(x) and (not np.ndim(x) or id(x) in map(id, new)) for x in (a, b)):
        return a is b
    return np.shape(a) == np.shape(b) and bool(np.all(a == b))


class _Arm:
    """One arm, as far as it has been tried.

    Attributes
    ----------
    place : the step that it has come to
    stack, stored : what it has left on Python's stack, and in variables
    new : the values that it has computed
    """

    def __init__(self, listing: Listing, place: int, frame: FrameType, read: Reader) -> None:
        self.listing, self.place, self.read = listing, place, read
        self.stack: list[Any] = []
        self.new: list[Any] = []
        self.stored: dict[str, Any] = {}
        self.variables = variables_of(frame).new_child(self.stored)

    def advance(self) -> bool:
        """Take one more step, if it is one that can be tried."""
        stack = list(self.stack)
        try:
            target = self._take(self.listing.steps[self.place], stack)
        except (LookupError, AttributeError, TypeError, ValueError):
            return False
        self.stack, self.place = stack, self.place + 1 if target is None else self.listing.places[target]
        return True

    def _take(self, step: dis.Instruction, stack: list[Any]) -> int | None:
        """The offset to which the step jumps, if it does."""
        name, argument = step.opname, step.argval
        if name == "JUMP_FORWARD":
            return argument
        if name.startswith("POP_JUMP") and name.endswith(("TRUE", "FALSE")) and argument > step.offset:
            return (
                argument if bool(self._apply(np.not_equal, stack.pop(), 0)) == name.endswith("TRUE") else None
            )
        if name == "STORE_FAST":
            self.stored[argument] = stack.pop()
        elif name not in _IDLE:
            stack.append(self._result(step, stack))
        return None

    def _result(self, step: dis.Instruction, stack: list[Any]) -> Any:
        def popped(count: int) -> list[Any]:
            return [stack.pop() for _ in range(count)][::-1]

        match step.opname, step.argval:
            case "LOAD_CONST", constant:
                return constant
            case "LOAD_FAST", name:
                return self.variables[name]
            case "LOAD_GLOBAL" | "LOAD_DEREF", name:
                return self.read(name, self.variables[name])
            case "LOAD_ATTR", name:
                found = getattr_static(owner := stack.pop(), name)
                is_data = _is_numeric(found) or type(found) in _CONTAINERS or type(owner) is ModuleType
                return self.read(name, found) if is_data else _Unread(owner, name)
            case "BINARY_SUBSCR", _ if _is_numeric(stack[-2]) or type(stack[-2]) in _CONTAINERS:
                owner, index = popped(2)
                return self.read((id(owner), repr(index)), owner[index])
            case "BUILD_TUPLE", count:
                return tuple(popped(count))
            case "UNARY_NEGATIVE", _:
                return self._apply(np.negative, stack.pop())
            case "COMPARE_OP", symbol:
                return self._apply(symbol, *popped(2))
            case "BINARY_OP", _ if not (step.argrepr.endswith("=") and np.ndim(stack[-2])):  # no write
                return self._apply(step.argrepr.removesuffix("="), *popped(2))
            case "CALL", count:
                return self._apply(*popped(count + 1))
        raise LookupError

    def _apply(self, function: Any, *args: Any) -> Any:
        ufunc = function if type(function) is np.ufunc else _UFUNCS[function]
        if len(args) != ufunc.nin or not all(map(_is_numeric, args)):
            raise TypeError
        singular, out = getattr(REGISTRY[ufunc.__name__], "singular", None), ufunc(*args)
        if singular and np.any(singular(*map(primal, (out, *args)))):
            raise ValueError  # the `if` is there to keep this infinite slope away
        self.new.append(out)
        return out

    def is_like(self, other: "_Arm") -> bool:
        """Whether both have left the same. A variable that one leaves unbound is the other's own."""
        is_over = self.listing.steps[self.place].opname.startswith("RETURN")
        stored = () if is_over else self.stored | other.stored
        names = [name for name in stored if name in self.variables and name in other.variables]
        mine, theirs = [(*arm.stack, *[arm.variables[name] for name in names]) for arm in (self, other)]
        return _are_equal(mine, theirs, self.new + other.new)
