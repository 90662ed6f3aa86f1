"""What a user's function leads to: its defaults, its closure, its globals and its imports."""

import importlib.util
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import FunctionType

from autodiff.reflection.bytecode import ANY, Names, names_in
from autodiff.reflection.namespaces import CONSTRUCTORS, Namespace, Place, is_empty
from autodiff.reflection.objects import follow_class
from autodiff.reflection.walk import Walk


def follow_function(walk: Walk, function: FunctionType, place: Place) -> None:
    names = names_in(function.__code__)
    for name, uses in names.attributes.items():
        walk.mentioned[name] |= uses
    if "type" in names.globals or "__class__" in names.attributes:
        if any(not use.attributes for use in names.globals.get("type", ANY)):  # as in type(self)(...)
            walk.mention(*CONSTRUCTORS)
    _definition(walk, function)
    _closure(walk, function, names)
    _globals(walk, function, names)
    for name, level, members in names.imports:
        _import(walk, function, "." * level + name, members)
    walk.namespaces.append(Namespace(place, vars(function)))


def _definition(walk: Walk, function: FunctionType) -> None:
    code, checks = function.__code__, walk.checks
    defaults, keyword_defaults = function.__defaults__, function.__kwdefaults__
    template = "{0}.__code__ is {1} and {0}.__kwdefaults__ is {2}"
    checks.add(f"the definition of {code.co_name}", template, function, code, keyword_defaults)
    checks.binding(f"the defaults of {code.co_name}", f"{checks.refer(function)}.__defaults__", defaults)
    for name, value in zip(code.co_varnames[: code.co_argcount][::-1], (defaults or ())[::-1]):
        walk.reach(value, Place("default of", name))
    walk.reach(keyword_defaults, Place("keyword defaults of", code.co_name))


def _closure(walk: Walk, function: FunctionType, names: Names) -> None:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        variable = Place("closure variable", name)
        if is_empty(cell):
            walk.checks.state(str(variable), is_empty, cell)
        elif name == "__class__":  # for super()
            follow_class(walk, cell.cell_contents)
        else:
            uses = names.variables.get(name, set(ANY))
            walk.bind(variable, f"{walk.checks.refer(cell)}.cell_contents", cell.cell_contents, uses)


def _globals(walk: Walk, function: FunctionType, names: Names) -> None:
    scope, refer, used = function.__globals__, walk.checks.refer, names.globals
    if "globals" in used:
        walk.checks.state(f"the globals of {function.__code__.co_name}", len, scope)
        used = used | {name: set(ANY) for name in scope if not name.startswith("__")}
    for name, uses in used.items():
        variable = Place("global", name)
        if name not in scope:
            walk.checks.add(str(variable), f"{name!r} not in {{}}", scope)
        holder = scope if name in scope else function.__builtins__  # type: ignore[attr-defined]
        if name in holder:
            walk.bind(variable, f"{refer(holder)}[{refer(name)}]", holder[name], uses)


def _import(walk: Walk, function: FunctionType, name: str, members: Sequence[str]) -> None:
    with suppress(ImportError):
        name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
        # The call would import it anyway, and that would look like a change. An installed package may
        # have many imports that it never runs.
        if "site-packages" not in function.__code__.co_filename:
            __import__(name, fromlist=members)
    for module in {name} if members else {name, name.partition(".")[0]}:
        expression = f"{walk.checks.refer(sys.modules)}.get({module!r})"
        walk.bind(Place("module", module), expression, sys.modules.get(module))
