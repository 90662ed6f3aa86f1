"""What a checkpointed function does to its arguments. It is given copies, and its caller must see it all."""

import dataclasses
import operator
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.snapshots import snapshot
from autodiff.methods.checkpoints.segment import CheckpointError
from autodiff.methods.checkpoints.state import is_written
from autodiff.numpy.containers import flatten, map_leaves
from autodiff.numpy.views import ViewStep, is_mutable, is_writeable, origin, same_view
from autodiff.transforms.arguments import Function, name_of


class _Argument:
    """Stands in a result for a leaf or a container of the arguments, which must stay the caller's own.

    With a `step`, it stands for that view of the leaf.
    """

    def __init__(self, place: int, step: ViewStep | None = None, writeable: bool = True) -> None:
        self.place, self.step, self.writeable = place, step, writeable


def is_array(leaf: Any) -> bool:
    """Whether a leaf can be written to in place."""
    return is_mutable(leaf) if isinstance(leaf, Node) else issubclass(type(leaf), np.ndarray)


def with_effects(f: Function, arguments: tuple[tuple, dict]) -> tuple[Any, dict, dict]:
    """The result of `f`, and by position the containers that it changed and the arrays that it wrote to."""
    (leaves, structure), containers = flatten(arguments), _containers(arguments)
    before, held = [snapshot(leaf) for leaf in leaves], [_contents(each) for each in containers]
    out = f(*arguments[0], **arguments[1])

    contents = enumerate(map(_contents, containers))
    changed = {k: now for k, now in contents if not _is_same(now, held[k])}
    leaves_now, structure_now = flatten(arguments)
    if not changed and (structure_now != structure or not _is_same(leaves_now, leaves)):
        raise CheckpointError(
            f"The checkpointed {name_of(f)} changes an argument that is no list, dict or dataclass, which "
            "its caller would not see.\nReturn a new one."
        )
    places = {id(leaf): k for k, leaf in enumerate(leaves) if is_array(leaf)}
    written = {k: leaves[k] for k in places.values() if is_written(leaves[k], before[k])}
    places |= {id(container): k for k, container in enumerate(containers, len(leaves))}

    def mark(x: Any) -> Any:
        root, step = origin(x) if isinstance(x, Node) and id(x) not in places else (x, None)
        return _Argument(places[id(root)], step, step is None or is_writeable(x)) if id(root) in places else x

    for k, now in changed.items():
        changed[k] = list(map(mark, now)) if type(now) is list else {key: mark(now[key]) for key in now}
    out, changed = map_leaves(mark, (mark(out), changed))
    return out, changed, written


def carry_out(arguments: tuple[tuple, dict], out: Any, changed: dict, written: dict) -> Any:
    """Do to the caller's arguments what `with_effects` found, and return the result."""
    leaves, containers = flatten(arguments)[0], _containers(arguments)
    for place, contents in written.items():
        leaves[place][...] = contents
    own = [*leaves, *containers]
    restore = lambda x: same_view(x.step, own[x.place], x.writeable) if type(x) is _Argument else x
    out, changed = map_leaves(restore, (out, changed))
    for place, contents in changed.items():
        container = containers[place]
        if isinstance(container, list):
            container[:] = contents
        elif isinstance(container, dict):
            container.clear()
            container.update(contents)
        else:
            for name, value in contents.items():
                object.__setattr__(container, name, value)
    return out


def _containers(tree: Any) -> list[Any]:
    """The mutable containers of a tree that has been flattened before, in a fixed order."""
    branches: list[Any] = []
    flatten(tree, branches.append)
    return [x for x in branches if isinstance(x, (list, dict)) or dataclasses.is_dataclass(type(x))]


def _contents(container: Any) -> Any:
    if isinstance(container, (list, dict)):
        return list(container) if isinstance(container, list) else dict(container)
    names = [*(field.name for field in dataclasses.fields(container)), *getattr(container, "__dict__", ())]
    return {name: getattr(container, name) for name in names if hasattr(container, name)}


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return list(a) == list(b) and _is_same(list(a.values()), list(b.values()))
    return len(a) == len(b) and all(map(operator.is_, a, b))
