"""The parameters of a training run: Variables for the optimiser, and plain arrays for the workers."""

from collections import defaultdict
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from autodiff.core.primitive import NUMBERS, settle
from autodiff.core.progenitor import Progenitor, active
from autodiff.core.snapshots import snapshot
from autodiff.core.spaces import Array
from autodiff.core.updates import locked
from autodiff.core.variable import Variable
from autodiff.numpy import labels
from autodiff.numpy.containers import flatten, map_leaves
from autodiff.reflection.reach import Reach
from autodiff.reflection.side_effects import SideEffects
from autodiff.transforms.arguments import Function, name_of
from autodiff.transforms.boundary import as_input, labelled_as, release
from autodiff.transforms.derivatives import value_and_grad


class Template(NamedTuple):
    """A container of parameters, less the values that are trained.

    Attributes
    ----------
    container : the container, with None in their places. A leaf with labels stays, to lend them to its value.
    places : for each such leaf, by number, which of the trained values goes there
    reachable : the user's own Variables, which a loss may also reach by closure, and the same for each
    """

    container: Any
    places: dict[int, int]
    reachable: dict[Variable, int]

    def fill(self, values: list[Array]) -> Any:
        leaves, structure = flatten(self.container)
        for place, k in self.places.items():
            leaves[place] = labelled_as(leaves[place], values[k])
        return structure.unflatten(leaves)


Problem = tuple[Function, Template]
"""A loss and its parameters: what a worker is sent once."""


def trainable_variables(model: Any) -> list[Variable]:
    """Those that an object lists under this name, or else those in a container, each of them once."""
    holder = getattr(model, "trainable_variables", model)
    leaves = flatten(holder() if holder is not model and callable(holder) else holder)[0]
    return list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Variable) and leaf.trainable))


class Parameters:
    """The user's container, taken apart.

    Attributes
    ----------
    variables : what is trained. A Variable that stands in two places is here once.
    made : those of them that stand in for the user's arrays
    """

    def __init__(self, params: Any) -> None:
        leaves, structure = flatten(params)
        numbers: dict[Variable, int] = {}
        places: dict[int, int] = {}
        self.made: list[Variable] = []
        for place, leaf in enumerate(leaves):
            if not isinstance(leaf, Variable):
                if (value := as_input(leaf)) is None:
                    for variable in trainable_variables(leaf):
                        if variable.space.inexact:
                            numbers.setdefault(variable, len(numbers))
                    continue
                self.made.append(leaf := Variable(value))
            if leaf.trainable and leaf.space.inexact:
                places[place] = numbers.setdefault(leaf, len(numbers))
                leaves[place] = leaves[place] if labels.adapter(type(leaves[place])) else None
            else:
                leaves[place] = leaf.read()
        if not numbers:
            raise TypeError(
                f"params, of type {type(params).__name__}, has nothing to train. Pass floats, arrays, "
                "trainable Variables or objects with trainable_variables, alone or in tuples, lists, dicts "
                "or dataclasses."
            )
        self.variables = list(numbers)
        for variable in self.made:
            numbers.pop(variable, None)
        self.template = Template(structure.unflatten(leaves), places, numbers)

    def values(self) -> list[Array]:
        """The trained values as of one moment. They are read-only, so threads can share them."""
        with locked(self.variables):
            return [variable.read() for variable in self.variables]

    def result(self) -> Any:
        """The container, with arrays that are the user's to keep."""
        untrained = map_leaves(release, self.template.container)
        return self.template._replace(container=untrained).fill(list(map(release, self.values())))


def evaluate(
    problem: Problem, values: list[Array], batch: Any, with_gradient: bool = True
) -> tuple[float, list[Array]]:
    """The loss of a batch or shard, and its gradient for each trained value. This is a worker's task."""
    loss, template = problem

    def objective(trained: list[Array]) -> Array:
        # For this differentiation alone, reading a Variable gives the same tracked value as the argument.
        outermost = active()[0]
        for variable, k in template.reachable.items():
            outermost.assigned[variable], outermost.held[variable] = (0, snapshot(trained[k])), 0
        result = loss(template.fill(trained), batch)
        outermost.held.clear()  # a checkpoint revives the tape, which has let go of the values by then
        return result

    if not with_gradient:
        with _Rehearsal():
            return float(np.ravel(settle(objective([np.array(x)[()] for x in values])))[0]), []
    objective.__name__ = name_of(loss)  # for error messages
    value, gradients = value_and_grad(objective)(values)
    return float(np.ravel(value)[0]), gradients


class _Rehearsal(Progenitor):
    """Follows nothing. Assignments to Variables show within its block alone."""

    differentiates = needs_buffers = False

    def write(self, variable: Variable, value: Array) -> bool:
        if variable.state[0] is None:  # it is being made
            return False
        self.held[variable] = self.held.get(variable, 0) + 1
        return True


def evaluate_watching(problem: Problem, values: list[Array], batch: Any) -> tuple[Any, ...]:
    """`evaluate`, whether the loss drew random numbers or changed state that it reads, and its `settings`."""
    effects = SideEffects.apart_from_data(reach := Reach((problem[0], problem[1].container)))
    variables = {x: x.state for x in reach.leaves.values() if isinstance(x, Variable)}
    found, result = settings(problem[0]), evaluate(problem, values, batch)
    has_assigned = any(variable.state is not before for variable, before in variables.items())
    return *result, has_assigned or effects.has_drawn(surely=True) or effects.state.has_changed(), found


def settings(loss: Function) -> dict[str, set[int]]:
    """Checksums of the numbers, strings and arrays that a loss reads, by their names."""
    found = defaultdict(set)
    for binding in Reach(loss).bindings:
        if type(binding.key) is str and type(binding.value) in (*NUMBERS, str, np.ndarray):
            if not (array := np.asarray(binding.value)).dtype.hasobject:
                found[binding.key].add(crc32(array.tobytes()))
    return dict(found)


def elsewhere(task: Function, problem: Problem, values: list[Array], *rest: Any) -> Any:
    """A task on a worker that has its own copies of the Variables, which no optimiser updates."""
    for variable, k in problem[1].reachable.items():
        variable.assign(values[k])
    return task(problem, values, *rest)
