"""What every part of tracing a loop shares: the state, the choice of an arm, and calls into libraries."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from autodiff.compiler.loops.arrays import View
from autodiff.compiler.loops.complex_numbers import ComplexBuilder
from autodiff.compiler.loops.statements import Operand, Var
from autodiff.core.node import Node
from autodiff.core.progenitor import CONSTANT
from autodiff.reflection.bindings import EMPTY
from autodiff.reflection.libraries import ATOMS, is_library_code
from autodiff.reflection.purity import GENERATORS
from autodiff.reflection.reach import Reach
from autodiff.staging.adapt.numba_calls import within_numba
from autodiff.staging.jit.effects import Caller
from autodiff.staging.loops import indexing
from autodiff.staging.loops.arithmetic import choose
from autodiff.staging.loops.boundary import Boundary
from autodiff.staging.loops.carriers import Composite
from autodiff.staging.loops.flow import Flow
from autodiff.staging.loops.frames import Closure, Frame
from autodiff.staging.loops.list_plans import ListPlan, ListPlanner
from autodiff.staging.loops.lists import Group, Listing
from autodiff.staging.loops.state import CONTENTS, Place, State
from autodiff.staging.loops.tracer import Tracer
from autodiff.staging.loops.values import (
    UNBOUND,
    Absent,
    Choice,
    Mismatch,
    Number,
    Unsupported,
    Value,
    is_number,
    is_numeric,
    is_text,
)
from autodiff.staging.loops.world import World


class Tracing(ListPlanner):
    """One attempt at tracing a loop.

    Attributes
    ----------
    given : the variables of the frame that the loop is in
    plans : the lists to keep in memory, by their id or, if the loop makes them, by the expression that does
    listings : the lists from outside that are in memory, by their id
    only_read : by the buffer of its first column, each list that went in as arrays which cannot be written
    inner_loops : by its line, whether each loop within the statement became a true loop
    untraced : by the id of each function or object that Python's own code gets, all that it can read
    shown : the objects that it prints
    changes_items : whether it does more to a list in memory than append
    blending : how many `blend`s are under way
    site : the calls that are under way
    caller : the line of the latest call
    """

    caller: Caller

    def __init__(
        self, world: World, frame: Frame, given: dict[str, Any], plans: dict[Any, ListPlan], limit: int | None
    ) -> None:
        self.world, self.frame, self.given, self.plans = world, frame, given, plans
        self.b = ComplexBuilder()
        self.b.like_numba = self.b.wraps = within_numba.get()
        self.boundary = Boundary(self.b)
        self.state = State(self.look, self.lift, self.make_alike)
        self.flow = Flow(self.b, self.state, limit)
        self.tracer = Tracer(self.b, self.boundary.constant)
        self.listings: dict[int, Listing] = {}
        self.only_read: dict[Any, Any] = {}
        self.inner_loops: dict[str, bool] = {}
        self.untraced: dict[int, Reach] = {}
        self.shown: list[Any] = []
        self.changes_items = self.has_custom_rules = False
        self.blending = 0
        self.site: tuple = ()

    def invoke(self, closure: Closure, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        raise NotImplementedError

    def call(self, function: Value, args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        raise NotImplementedError

    def fold(self, items: Value, start: Value, step: Callable[[Value, Value], Value]) -> Value:
        raise NotImplementedError

    def collect(self, items: Value, node: Any) -> Value:
        raise NotImplementedError

    # Reading
    def look(self, place: Place) -> Value:
        holder, key = place.holder, place.key
        if type(holder) is Frame:
            return self.given.get(key, UNBOUND) if holder is self.frame else UNBOUND
        if self.state.is_new(holder):
            is_whole = key == CONTENTS
            return (
                (tuple if type(holder) is list else dict)(holder)
                if is_whole
                else vars(holder).get(key, UNBOUND)
            )
        if key == CONTENTS and type(holder) is not CellType:
            return self.world.contents(holder)
        found = self.world.read(holder, None if key == CONTENTS else key)
        return UNBOUND if found is EMPTY else found

    def is_inner(self, value: Value) -> bool:
        """Whether a value is a Node of a differentiation that began within the loop."""
        if not isinstance(value, Node):
            return False
        return self.state.is_new(value) or (
            not hasattr(type(value), "row") and value.progenitor.level > self.tracer.level
        )

    def lift(self, value: Any) -> Value:
        if type(value) is list:
            return self.listings.get(id(value), value)
        return value if self.is_inner(value) else self.boundary.lift(value)

    def variable(self, place: Place) -> Value:
        """What a place holds, which is checked to be something."""
        value = self.lift(self.state.get(place))
        if type(value) is Choice:
            return self.narrowed(value, lambda option: type(option) is not Absent)
        if value is UNBOUND:
            raise NameError(place.key)
        if type(value) is Absent:
            raise Unsupported(f"it uses {place.key}, but {value.reason}")
        return value

    def narrowed(self, choice: Choice, is_wanted: Callable[[Value], bool]) -> Value:
        kept = [k for k, option in enumerate(choice.options) if is_wanted(option)]
        if len(kept) == len(choice.options):
            return choice
        for k, option in enumerate(choice.options):
            if type(option) is Absent and option is not UNBOUND and not kept:
                raise Unsupported(f"it uses a value that it cannot have, since {option.reason}")
            if k not in kept:
                self.b.check(self.b.compare("not_equal", choice.index, k))
        if not kept:
            raise NameError("The name has no value.")
        spare = choice.options[kept[0]]
        return (
            spare
            if len(kept) == 1
            else Choice(choice.index, [x if is_wanted(x) else spare for x in choice.options])
        )

    def force(self, value: Value) -> Value:
        """A value that can be computed with. One that may be None is checked not to be."""
        if type(value) is not Choice:
            return self.lift(value)
        value = self.narrowed(value, lambda option: option is not None and type(option) is not Absent)
        if type(value) is Choice and not is_text(value):
            raise Mismatch("it uses a name whose type or number of axes depends on the turn or on the data")
        return self.lift(value)

    def by_option(self, value: Value, function: Callable[[Value], Value]) -> Value:
        """A function of whichever value a `Choice` holds."""
        if type(value) is not Choice:
            return function(value)

        def from_option(k: int) -> Value:
            if k == len(value.options) - 1:
                return function(value.options[k])
            arms = (lambda: function(value.options[k])), (lambda: from_option(k + 1))
            return self.branch(self.b.compare("equal", value.index, k), *arms)

        return from_option(0)

    # Branches
    def branch(
        self,
        test: Operand,
        then: Callable[[], Value],
        otherwise: Callable[[], Value],
        is_live: Callable[[Place], bool] = lambda place: True,
    ) -> Value:
        if type(test) is Var and not self.tracer.is_innermost():
            return self.blend(test, then, otherwise, is_live)
        return self.flow.branch(test, then, otherwise, is_live)

    def blend(
        self,
        test: Var,
        then: Callable[[], Value],
        otherwise: Callable[[], Value],
        is_live: Callable[[Place], bool],
    ) -> Value:
        """A tape within the loop cannot follow a branch. So both arms are run, and `np.where` chooses."""
        state, before, since = self.state, self.state.table, self.state.now()
        results, tables = [], []
        self.blending += 1
        try:
            for arm in (then, otherwise):
                state.table = dict(before)
                results.append(arm())
                tables.append(state.table)
        finally:
            self.blending -= 1

        def either(x: Value, y: Value) -> Value:
            x, y = self.lift(x), self.lift(y)
            if x is y or x is UNBOUND or y is UNBOUND:
                return y if x is UNBOUND else x
            if is_number(x) and is_number(y):
                return choose(self.b, test, x, y)
            if type(x) is type(y) is tuple and len(x) == len(y):
                return tuple(map(either, x, y))
            if not all(is_numeric(z) or isinstance(z, Node) for z in (x, y)) or np.shape(
                self.given_to(x)
            ) != np.shape(self.given_to(y)):
                raise Unsupported("it differentiates a function whose arms give different kinds of value")
            return self.library(lambda *args: np.where(*args)[()], [Number(test, np.dtype(bool)), x, y], {})

        places = {place: None for table in tables for place in self.flow.changes(before, table, since)}
        state.table = before | {
            p: either(*[state.get(p, table) for table in tables]) for p in filter(is_live, places)
        }
        return either(*results)

    # Libraries
    def resolved(self, value: Value, lifts: bool = True) -> Value:
        """A value in which each list and dict really holds what the state says."""
        value = self.force(value) if lifts or type(value) is Choice else value
        if isinstance(value, tuple | list) and not isinstance(value, Node):
            items = [self.resolved(item, lifts) for item in self.state.contents(value)]
            return getattr(type(value), "_make", tuple if isinstance(value, tuple) else list)(items)
        if type(value) is dict:
            return {key: self.resolved(item, lifts) for key, item in self.state.contents(value).items()}
        return value

    def is_known(self, value: Value) -> bool:
        return not any(map(_is_ours, leaves(self.resolved(value))))

    def known(self, value: Value) -> Any:
        """`resolved`, for Python's own code, which can compute only with what is known now."""
        value = self.resolved(value)
        if any(_is_ours(leaf) for leaf in leaves(value)):
            raise Unsupported(
                "it gives a value that changes from turn to turn to code that needs a fixed one"
            )
        for leaf in leaves(value):
            if is_library_code(type(leaf)):  # the special methods of the user's classes are traced
                self.expose(leaf)
        return value

    def expose(self, value: Value) -> None:
        """Hear that code which is not traced reads an object, and finds it as it was before the loop."""
        if isinstance(value, (Iterator, *GENERATORS)):
            raise Unsupported(
                "it gives a library an iterator or a random generator, which moves on each time"
            )
        if self.note_untraced(value):
            self.world.note_read(value)

    def note_untraced(self, value: Value) -> bool:
        """Have the loop left to Python if it changes what this object holds. False if it holds nothing."""
        is_code = isinstance(value, type | ModuleType | FunctionType) or is_library_code(value)
        if type(value) in ATOMS or is_code or _is_ours(value) or self.state.is_new(value):
            return False
        if id(value) not in self.untraced:
            self.untraced[id(value)] = Reach(value, thorough=True, reads_all=not callable(value))
        return True

    def given_to(self, value: Value, nodes: list[tuple[Node, View]] | None = None) -> Any:
        """A value as a library is given it. `nodes` collects those that stand for arrays."""

        def convert(leaf: Value) -> Any:
            if type(leaf) is Closure:
                return self.callback(leaf)
            if type(leaf) is Listing:
                return self.tracer.node(replace(self.as_array(leaf), is_writeable=False))
            if type(leaf) is slice:
                return slice(*map(convert, (leaf.start, leaf.stop, leaf.step)))
            if isinstance(leaf, Composite | Choice) or (
                self.state.is_new(leaf) and not isinstance(leaf, Node) and not callable(leaf)
            ):
                raise Unsupported(f"it gives a {type(leaf).__name__} that it made to a library")
            self.expose(leaf)
            node = self.tracer.node(leaf)
            if type(leaf) is View and nodes is not None:
                nodes.append((node, leaf))
            return node

        return mapped(convert, self.resolved(value))

    def as_array(self, listing: Listing) -> View:
        if listing.rows.skipped:
            raise self.plan_reading(listing)
        columns, form = listing.arrays(self.b), listing.rows.form
        if len(columns) == 1 and type(form) is not Group:
            return columns[0]
        return self.library(np.stack, [columns, 1], {})

    def taken_from(self, result: Any) -> Value:
        """What a library returned, as a value of the loop."""
        if isinstance(result, tuple | list) and not isinstance(result, Node):
            items = [self.taken_from(item) for item in result]
            return (
                getattr(type(result), "_make", tuple)(items)
                if isinstance(result, tuple)
                else self.state.born(items)
            )
        if type(result) is dict:
            return self.state.born({key: self.taken_from(item) for key, item in result.items()})
        value = self.tracer.value_of(result)
        return self.state.born(value) if isinstance(value, Node) and value.progenitor is CONSTANT else value

    def callback(self, function: Value) -> Callable[..., Any]:
        """A function for a library to call, which is traced like the rest."""

        def traced(*args: Any, **kwargs: Any) -> Any:
            named = {name: self.taken_from(value) for name, value in kwargs.items()}
            return self.given_to(self.call(function, self.taken_from(args), named))

        traced.stands_for = function  # type: ignore[attr-defined]
        return traced

    def library(self, function: Callable[..., Any], args: Sequence[Value], kwargs: dict[str, Value]) -> Value:
        """Call a function that can take Nodes. What it writes to its arguments is written to their arrays."""
        nodes: list[tuple[Node, View]] = []
        named = {name: self.given_to(value, nodes) for name, value in kwargs.items()}
        try:
            result = function(*self.given_to(tuple(args), nodes), **named)
        except Exception as error:
            name = getattr(function, "__name__", "a library function")
            raise Unsupported(f"{name} raised {type(error).__name__} while it was traced") from error
        for node, view in nodes:
            if getattr(node.link, "writes", 0):
                self.write(view, ..., self.tracer.value_of(node))
            if node is result:
                result = self.tracer.node(view)
        return self.taken_from(result)

    def write(self, array: View, index: Value, value: Value) -> None:
        if not self.tracer.is_innermost():
            raise Unsupported(
                "it differentiates a function that writes to an array from outside that function"
            )
        indexing.write(self.b, array, index, value)


def _is_ours(value: Value) -> bool:
    return type(value) in (Number, View, Choice, Closure) or isinstance(value, Composite | Node)


def leaves(value: Value) -> list[Value]:
    found: list[Value] = []
    mapped(found.append, value)
    return [part for x in found for part in ((x.start, x.stop, x.step) if type(x) is slice else [x])]


def mapped(function: Callable[[Value], Any], value: Value) -> Any:
    """The same tuples, lists and dicts, around the function of each other value."""
    if isinstance(value, tuple | list) and not isinstance(value, Node):
        items = [mapped(function, item) for item in value]
        return getattr(type(value), "_make", tuple if isinstance(value, tuple) else list)(items)
    return (
        {key: mapped(function, item) for key, item in value.items()}
        if type(value) is dict
        else function(value)
    )
