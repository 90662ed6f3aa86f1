"""Finding all the captures that a call changes, so that the next recording can take them for arguments."""

from typing import Any

import numpy as np

from autodiff.core.progenitor import CONSTANT
from autodiff.core.snapshots import same_bits
from autodiff.reflection.bindings import Binding, Contents
from autodiff.reflection.captures import Key, can_be_argument, key_of
from autodiff.reflection.checks import Origin
from autodiff.reflection.reach import Reach
from autodiff.staging.adapt.existing_arrays import Cleanup

_MOST_COPIED = 2**24  # bytes of one array. A write to a larger one is found by the next recording.


class Changes:
    """Made during a call, it tells afterwards which of the numbers and arrays in its reach have changed."""

    def __init__(self, call: tuple) -> None:
        reach = Reach(call, thorough=True)
        self._bindings = reach.bindings
        self._before = {key: x.copy("K") for key, x in reach.leaves.items() if _may_be_written(x)}

    def wanted(self, arguments: list[Any], is_broad: bool) -> dict[Key, Origin]:
        """The places that hold what has changed, but for those within these containers.

        A write may have left the same numbers. With `is_broad`, every array of floats counts as changed.
        """
        found: dict[Key, Origin] = {}
        within = {id(part) for each in arguments for part in (each, getattr(each, "__dict__", None))}
        for binding in self._bindings:
            if type(binding) is not Contents and self._has_changed(binding, is_broad):
                name = binding.key if type(binding.key) is str else "a closure variable"
                found[key_of(binding)] = Origin(name, binding)
                within.update(map(id, _nest(binding.value)[1]))
        return {key: origin for key, origin in found.items() if key[0] not in within}

    def _has_changed(self, binding: Binding, is_broad: bool) -> bool:
        before, now = binding.value, binding.get()
        leaves, branches = _nest(now)
        if not (can_be_argument(now) and type(now) is type(before)):
            return False
        if now is not before and not branches:
            return np.isscalar(now) or type(now) is np.ndarray
        kept = [(x, self._before[id(x)]) for x in leaves if id(x) in self._before]
        has_changed = any((is_broad and x.dtype.kind in "fc") or not same_bits(x, old) for x, old in kept)
        return has_changed and all(type(x) is np.ndarray for x in leaves)

    def leave_plain(self) -> None:
        """Make what the call has stored plain, as a replay leaves it."""
        cleanup = Cleanup(CONSTANT)
        cleanup.rebound = [each for each in self._bindings if not each.same(each.get(), each.value)]
        cleanup()


def _may_be_written(value: Any) -> bool:
    is_numeric = type(value) is np.ndarray and value.dtype.kind in "biufc"
    return is_numeric and value.flags.writeable and value.nbytes <= _MOST_COPIED


def _nest(value: Any, depth: int = 4) -> tuple[list[Any], list[Any]]:
    """The leaves and the branches of nested lists, tuples and dicts."""
    if type(value) not in (list, tuple, dict) or not (depth and can_be_argument(value)):
        return [value], []
    nests = [_nest(item, depth - 1) for item in (value.values() if type(value) is dict else value)]
    return [x for nest in nests for x in nest[0]], [value, *[x for nest in nests for x in nest[1]]]
