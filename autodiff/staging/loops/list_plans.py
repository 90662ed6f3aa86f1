"""Which lists a traced loop keeps in memory, and in what form. Each change of plan begins the trace again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from autodiff.compiler.loops.complex_numbers import ComplexBuilder
from autodiff.staging.loops.carriers import Sample
from autodiff.staging.loops.flow import ListChangesLength
from autodiff.staging.loops.lists import Leaf, Listing, Row, Rows, form_of, new_listing
from autodiff.staging.loops.state import CONTENTS, Place, State
from autodiff.staging.loops.values import (
    Unsupported,
    Value,
)
from autodiff.staging.loops.world import World


@dataclass(frozen=True)
class ListPlan:
    """How to keep a list in memory. `outside` is the list itself, if it is older than the loop."""

    form: Any
    outside: list | None
    grows: bool = False
    is_read: bool = False
    is_one_of_several: bool = False


_SHORT_LIST = 16


class Restart(BaseException):
    """Tracing must begin again, with this list in memory from the start."""

    def __init__(self, key: Any, plan: ListPlan) -> None:
        self.key, self.plan = key, plan


class ListPlanner:
    """The part of `Tracing` that deals with lists. See there for its attributes."""

    b: ComplexBuilder
    state: State
    world: World
    plans: dict[Any, ListPlan]
    listings: dict[int, Listing]
    site: tuple

    def resolved(self, value: Value, lifts: bool = True) -> Value:
        raise NotImplementedError

    def new_list(self, items: Sequence[Value], node: Any) -> Value:
        """The list that an expression makes."""
        key = (*self.site, node)
        if key not in self.plans:
            return self.state.born(list(items), key)
        plan = self.plans[key]
        self.check_fit(plan.form, items, key)
        listing = new_listing(self.b, Rows(plan.form, None if plan.grows else len(items)), len(items))
        if len(items) > 1 and all(item is items[0] for item in items):
            with self.b.repeat(len(items)) as k:
                listing.set_item(self.b, k, self.as_item(items[0], True))
        else:
            for position, item in enumerate(items):
                listing.set_item(self.b, position, self.as_item(item, True))
        return listing

    def check_fit(self, form: Any, items: Sequence[Value], key: Any = None) -> None:
        """Widen the plan for a list if these items need it, as a float does among ints."""
        wider = form_of([self.as_item(item, True) for item in items], [form])
        if wider != form:
            keys = (
                [key]
                if key
                else [key for key, plan in self.plans.items() if form in _nested_forms(plan.form)]
            )
            if not keys:
                raise Unsupported("it puts an item of another type into a list")
            raise self.replan(keys[0], form=_widened(self.plans[keys[0]].form, form, wider))

    def plan_list(
        self, items: list, contents: Sequence[Value], grows: bool = False, is_read: bool = True
    ) -> Restart:
        is_new, key = self.state.is_new(items), self.key_of(items)
        old = self.plans.get(key, ListPlan(None, None))
        form = form_of([self.as_item(x) for x in contents], [old.form] if old.form else [])
        return Restart(
            key,
            ListPlan(form, None if is_new else items, grows or old.grows, is_read or is_new or old.is_read),
        )

    def make_alike(self, samples: Sequence[Sample]) -> None:
        """Lists that one name may stand for are all kept in memory, in one form, unless they are short."""
        listings = [x for x, _ in samples if type(x) is Listing]
        lists = {id(x): (x, self.state.contents(x, table)) for x, table in samples if type(x) is list}
        lengths = {len(items) for _, items in lists.values()}
        if not listings and (len(lists) < 2 or (len(lengths) == 1 and max(lengths) <= _SHORT_LIST)):
            return
        items = [self.as_item(x) for _, contents in lists.values() for x in contents]
        form = form_of(items, [x.rows.form for x in listings])
        for each, _ in lists.values():
            key = self.key_of(each)
            raise Restart(key, ListPlan(form, None if self.state.is_new(each) else each, True, True, True))
        for key, plan in self.plans.items() if len({x.rows for x in listings}) > 1 else ():
            if any(plan.form == x.rows.form for x in listings) and not (
                plan.is_one_of_several and plan.form == form
            ):
                raise self.replan(key, form=form, grows=True, is_one_of_several=True)

    def key_of(self, items: list) -> Any:
        key = self.state.births[id(items)].site if self.state.is_new(items) else id(items)
        if not key:
            raise Unsupported("it changes a list that is one of several")
        return key

    def as_item(self, value: Value, lifts: bool = False) -> Value:
        """A short list that the loop made goes into another by value, and so may not change again."""
        if (
            type(value) is list
            and self.state.is_new(value)
            and len(self.state.contents(value)) <= _SHORT_LIST
        ):
            self.state.split[id(value)] = value
            return Row(self.resolved(value, lifts))
        return self.resolved(value, lifts)

    def replan(self, key: Any, **changes: Any) -> Restart:
        return Restart(key, replace(self.plans[key], **changes))

    def plan_growth(self, change: ListChangesLength) -> Restart:
        shortest, longest = min(change.contents, key=len), max(change.contents, key=len)
        start = self.state.initial.get(Place(change.items, CONTENTS), ())
        only_appends = all(x is y for x, y in zip(start, longest, strict=False)) and len(shortest) >= len(
            start
        )
        is_read = not only_appends or self.state.is_new(change.items)
        return self.plan_list(change.items, longest if is_read else longest[len(start) :], True, is_read)

    def plan_reading(self, listing: Listing) -> Restart:
        """The loop reads items of a list from outside that it was thought only to append to."""
        items: Any = next(
            plan.outside for key, plan in self.plans.items() if self.listings.get(key) is listing
        )
        return self.plan_list(items, self.world.contents(items))


def _nested_forms(form: Any) -> list[Any]:
    return [form, *_nested_forms(form.form)] if type(form) is Rows else [form]


def _widened(form: Any, old: Any, new: Leaf) -> Any:
    return new if form == old else replace(form, form=_widened(form.form, old, new))
