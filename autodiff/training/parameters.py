"""The parameters of a training run: Variables for the optimiser, and plain arrays for the workers."""

from typing import Any, NamedTuple

import numpy as np

from autodiff.core.containers import flatten
from autodiff.core.spaces import Array
from autodiff.core.updates import locked
from autodiff.core.variable import Variable
from autodiff.transforms.arguments import Function, name_of
from autodiff.transforms.boundary import as_input, release
from autodiff.transforms.derivatives import value_and_grad


class Layout(NamedTuple):
    """A container of parameters, less the values that are trained.

    Attributes
    ----------
    template : the container, with None in their places
    places : for each such leaf, by number, which of the trained values goes there
    """

    template: Any
    places: dict[int, int]

    def fill(self, values: list[Array]) -> Any:
        leaves, structure = flatten(self.template)
        for place, k in self.places.items():
            leaves[place] = values[k]
        return structure.unflatten(leaves)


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
                    continue
                self.made.append(leaf := Variable(value))
            if leaf.trainable and leaf.space.inexact:
                leaves[place], places[place] = None, numbers.setdefault(leaf, len(numbers))
            else:
                leaves[place] = leaf.read()
        if not numbers:
            raise TypeError(
                f"params, of type {type(params).__name__}, has nothing to train. Pass floats, arrays or "
                "trainable Variables, alone or in tuples, lists, dicts or dataclasses."
            )
        self.variables, self.layout = list(numbers), Layout(structure.unflatten(leaves), places)

    def values(self) -> list[Array]:
        """The trained values as of one moment. They are read-only, so threads can share them."""
        with locked(self.variables):
            return [variable.read() for variable in self.variables]

    def result(self) -> Any:
        """The container, with arrays that are the user's to keep."""
        leaves, structure = flatten(self.layout.fill(self.values()))
        return structure.unflatten([release(leaf) for leaf in leaves])


def evaluate(problem: tuple[Function, Layout], values: list[Array], batch: Any) -> tuple[float, list[Array]]:
    """The loss of a batch or shard, and its gradient for each trained value. This is a worker's task."""
    loss, layout = problem
    objective = lambda trained: loss(layout.fill(trained), batch)
    objective.__name__ = name_of(loss)  # for error messages
    value, gradients = value_and_grad(objective)(values)
    return float(np.ravel(value)[0]), gradients
