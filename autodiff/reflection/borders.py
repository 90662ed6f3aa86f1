"""Where a walk meets a library.

Its code is trusted. All that counts is whether it draws random numbers, reads from outside the program, or
holds a function of the user's.
"""

import gc
import os
import pickle
import sys
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autodiff.reflection import libraries
from autodiff.reflection.bytecode import ANY, Use
from autodiff.reflection.libraries import is_library_code
from autodiff.reflection.namespaces import CONSTRUCTORS, LibraryNamespace, Place, is_empty
from autodiff.reflection.walk import Walk


def follow_library(walk: Walk, library: Any, uses: frozenset[Use]) -> None:
    """Follow ``np.random.normal`` exactly. Of a module that is handed on, follow each mention."""
    name = library.__name__
    if name.partition(".")[0] in ("logging", "warnings"):
        return
    for use in uses:
        if use.attributes:
            rest = frozenset({Use(use.attributes[1:], use.arguments)})
            _member(walk, library, use.attributes[0], rest)
        elif walk.is_new(library, "members"):
            is_whole = name in ("time", "random", "numpy.random", "os", "secrets", "uuid", "datetime")
            walk.libraries.append(LibraryNamespace(library, set(dir(library)), is_whole))


def search_library(walk: Walk, space: LibraryNamespace) -> None:
    """Follow the members that have been mentioned since the last search."""
    names = dict(walk.mentioned)
    if walk.reflects() and space.is_whole:
        names |= {name: set(ANY) for name in space.names if not name.startswith("_")}
    for name, uses in names.items():
        if name in space.names and space.done.get(name) != uses:
            space.done[name] = frozenset(uses)
            _member(walk, space.library, name, frozenset(uses))


def _member(walk: Walk, library: Any, name: str, uses: frozenset[Use]) -> None:
    if name.startswith("__") and name != "__import__":
        return
    member = getattr(library, name, None)
    stateful = (ModuleType, Iterator, np.random.RandomState, type(os.environ), MethodType)
    if isinstance(member, stateful) or is_library_code(member) or member is sys.argv:
        walk.reach(member, Place("module attribute", f"{library.__name__}.{name}"), uses)


def follow_library_code(walk: Walk, code: Any, place: Place, uses: frozenset[Use]) -> None:
    package, name = libraries.origin(code)
    if package in ("logging", "warnings", "_warnings"):
        return
    if libraries.reads_outside(package, name):
        walk.refuse(f"it reaches {place.path}, whose result comes from outside the program")
    if libraries.reflects(package, name):
        walk.mention("__dict__")
    if libraries.constructs(package, name):
        walk.mention(*CONSTRUCTORS)
    if libraries.may_draw(package, code):
        watch_global_generator(walk)
    if libraries.takes_seed(package, name):
        for use in uses:
            if use.arguments is None:
                walk.refuse(f"it reaches {place.path} without a seed")
            walk.seeds |= use.arguments or set()
    if (package, name) == ("os", "getenv"):
        walk.reach(os.environ, place)
    if isinstance(code, type):
        if package in ("datetime", "pathlib", "pandas"):
            follow_library(walk, code, uses)
    elif isinstance(code, FunctionType):  # grad(f) holds f in its closure
        for variable, cell in zip(code.__code__.co_freevars, code.__closure__ or ()):
            if is_empty(cell) or variable in libraries.CACHES:
                continue
            if package not in ("numpy", "scipy") or callable(cell.cell_contents):
                walk.reach(cell.cell_contents, Place("closure variable", variable))
    elif isinstance(code, np.ufunc):
        for held in filter(callable, gc.get_referents(code) if "vectorized" in name else ()):
            walk.reach(held, place)  # np.frompyfunc
    elif not isinstance(owner := getattr(code, "__self__", None), (ModuleType, type)):
        walk.reach(owner, place)


def watch_global_generator(walk: Walk) -> None:
    generator = np.random.mtrand._rand
    if walk.is_new(generator):
        walk.checks.state("the global random generator of numpy.random", pickle.dumps, generator)
        walk.generators.append(generator)


def check_seeds(walk: Walk) -> None:
    """A seed may be handed from one name to another, so the customary names are suspects too."""
    suspects = walk.seeds | {"seed", "rng", "random_state", "NoneType"}
    if walk.seeds and not suspects.isdisjoint(walk.nones):
        walk.refuse("it makes a random generator from a seed that may be None")
