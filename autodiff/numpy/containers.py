"""Nested containers: taking them apart into leaves, and putting them together again.

Tuples, lists, dicts, named tuples, dataclasses, registered classes and their subclasses are containers.
Anything else, None included, is a leaf.
"""

import dataclasses
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from inspect import ismemberdescriptor
from typing import Any

import numpy as np

from autodiff.core.node import Node

_NAMESPACE = "autodiff"
_SURELY_LEAVES = (Node, np.ndarray, float, int, np.generic)
_registered: set[type] = set()
_known: set[type] = {tuple, list, dict, OrderedDict, defaultdict, np.ndarray, float, Node}  # to optree


class _Leaf:
    """The structure of a lone array. It spares the commonest call the import of optree."""

    num_leaves = 1

    def unflatten(self, leaves: Sequence[Any]) -> Any:
        return leaves[0]

    def paths(self) -> list[tuple]:
        return [()]

    def __repr__(self) -> str:
        return "*"

    def __reduce__(self) -> str:
        return "LEAF"  # a worker process compares it by identity too


LEAF = _Leaf()
Structure = Any
"""The shape of a container: `LEAF`, or an optree `PyTreeSpec`."""


def flatten(tree: Any, visit: Callable[[Any], Any] | None = None) -> tuple[list[Any], Structure]:
    """The leaves of a container, and its structure, whose `unflatten` rebuilds it from new leaves.

    `visit` is shown every branch and leaf.
    """
    if isinstance(tree, _SURELY_LEAVES):
        return [tree], LEAF
    import optree

    while True:
        parts: list[Any] = []
        leaves, structure = optree.tree_flatten(tree, parts.append, none_is_leaf=True, namespace=_NAMESPACE)  # type: ignore[arg-type]
        if not (unknown := [kind for kind in set(map(type, parts)) - _known if _needs_methods(kind)]):
            for part in parts if visit else ():
                visit(part)  # type: ignore[misc]
            return leaves, LEAF if structure.is_leaf() else structure
        for kind in unknown:
            with suppress(ValueError):  # another thread registered it first
                _register(kind, _methods(kind))
            _known.add(kind)


def _needs_methods(kind: type) -> bool:
    """optree builds a named tuple by calling its class, and a subclass may convert the fields there."""
    is_plain_record = tuple in kind.__bases__ and not {"_make", "n_fields"}.isdisjoint(vars(kind))
    return is_container(kind) and not is_plain_record


def _register(kind: type, methods: tuple[Callable[..., Any], Callable[..., Any]]) -> None:
    import optree

    with warnings.catch_warnings(action="ignore"):  # that it knows named tuples already
        optree.register_pytree_node(kind, *methods, namespace=_NAMESPACE)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A container like `tree`, with `function` applied to each leaf."""
    leaves, structure = flatten(tree)
    return structure.unflatten([function(leaf) for leaf in leaves])


def branches(tree: Any) -> list[tuple[type, Any]]:
    """The class of each branch, with what it holds beside its children, such as the keys of a dict."""
    import optree

    parts: list[Any] = []
    leaves = set(map(id, flatten(tree, parts.append)[0]))
    split = partial(optree.tree_flatten_one_level, none_is_leaf=True, namespace=_NAMESPACE)
    return [(type(part), split(part)[1]) for part in parts if id(part) not in leaves]


def flatten_like(structure: Structure, tree: Any, what: str) -> list[Any]:
    """The parts of `tree` that stand where `structure` has leaves. None stands for a whole branch.

    Lists and tuples are interchangeable, and `what` names the tree if it does not fit.
    """
    if tree is None:
        return [None] * structure.num_leaves
    if structure is LEAF or structure.is_leaf():
        return [tree]
    if structure.type in (list, tuple) and type(tree) in (list, tuple):
        tree = structure.type(tree)
    if dataclasses.is_dataclass(tree):
        flatten(tree)  # registers its type
    try:
        given = structure.one_level().flatten_up_to(tree)
    except (ValueError, TypeError):
        raise ValueError(
            f"{what} must have the structure {describe(structure)}, but it has {describe(flatten(tree)[1])}."
        ) from None
    pairs = zip(structure.children(), given, strict=True)
    return [part for child, branch in pairs for part in flatten_like(child, branch, what)]


def describe(structure: Structure) -> str:
    """A structure as the user would write it, with a star for each leaf."""
    try:
        return repr(structure.unflatten([LEAF] * structure.num_leaves))
    except Exception:  # a user's class may take nothing but numbers
        return str(structure)


def leaf_paths(structure: Structure) -> list[list[str]]:
    """The steps by which the user would reach each leaf, such as ``['w']``, ``[0]`` and ``.x``."""

    def step(entry: Any) -> str:
        if isinstance(entry.entry, str) and not issubclass(entry.type, dict):
            return f".{entry.entry}"
        return f".{entry.field}" if hasattr(entry, "field") else f"[{entry.entry!r}]"

    return [[]] if structure is LEAF else [list(map(step, path)) for path in structure.accessors()]


def register(kind: type, methods: tuple[Callable[..., Any], Callable[..., Any]] | None = None) -> None:
    """Make a class a container, given how optree is to split and rebuild it, or else by its attributes."""
    import optree

    with suppress(ValueError):  # it is new
        optree.unregister_pytree_node(kind, namespace=_NAMESPACE)
    _register(kind, methods or _methods(kind))
    _known.add(kind)
    _registered.add(kind)


def is_container(kind: type) -> bool:
    """Whether the instances of a class are taken apart."""
    if kind.__module__.startswith("scipy.sparse."):  # a dok_array is a dict in name only
        return False
    return dataclasses.is_dataclass(kind) or issubclass(kind, (dict, list, tuple, *_registered))


def _methods(kind: Any) -> tuple[Callable[[Any], Any], Callable[[Any, Any], Any]]:
    """How to split and rebuild a container that optree does not know.

    Its `__init__` is not run again: that may check or convert its fields, which now hold Nodes or
    derivatives.
    """
    base: Any = next(base for base in (OrderedDict, dict, list, tuple, object) if issubclass(kind, base))
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    members = [item for cls in kind.__mro__ for item in vars(cls).items()]
    slots = [name for name, member in members if ismemberdescriptor(member) and not name.startswith("__")]
    cached = {name for name, member in members if isinstance(member, cached_property)}
    fields += slots

    def is_stored(tree: Any, name: str) -> bool:
        # A cached or computed value would pass for an input of its own, and a setter may convert it again.
        if name in slots:
            return hasattr(tree, name)
        return name in getattr(tree, "__dict__", ()) and name not in cached

    def split(tree: Any) -> tuple[list[Any], Any, tuple]:
        extra = getattr(tree, "__dict__", {})
        candidates = dict.fromkeys([*fields, *(() if extra is tree else extra)])
        names = tuple(name for name in candidates if is_stored(tree, name))
        keys = tuple(tree) if isinstance(tree, dict) else ()
        items = [] if base is object else list(tree.values() if isinstance(tree, dict) else tree)
        children = [extra[name] if name in extra else getattr(tree, name) for name in names] + items
        return children, (names, keys, extra is tree), (*names, *(keys or range(len(items))))

    def rebuild(layout: Any, children: Any) -> Any:
        (names, keys, own_namespace), children = layout, list(children)
        items = children[len(names) :]
        tree = tuple.__new__(kind, items) if base is tuple else base.__new__(kind)
        if base is list:
            base.extend(tree, items)
        for key, item in zip(keys, items, strict=False):
            base.__setitem__(tree, key, item)
        if own_namespace:
            tree.__dict__ = tree
        for name, child in zip(names, children, strict=False):
            if name in slots:
                object.__setattr__(tree, name, child)
            else:
                vars(tree)[name] = child
        return tree

    return split, rebuild
