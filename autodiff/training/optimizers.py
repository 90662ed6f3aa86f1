"""Optimisers: rules that turn gradients into assignments to Variables.

All their state is in Variables too, which lets `jit` replay an update like any other assignment.
"""

from collections.abc import Iterable
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from autodiff.core.progenitor import isolated
from autodiff.core.spaces import Array, Space, space_of
from autodiff.core.updates import locked
from autodiff.core.variable import Variable
from autodiff.transforms.boundary import check_vector, numeric

Pairs = Iterable[tuple[Array | None, Variable]]

# Each optimiser's state for each Variable. In an attribute, `jit` would take its growth during the first
# update for a change to what the function captures, and refuse that recording.
_SLOTS: WeakKeyDictionary["Optimizer", dict[Variable, list[Variable]]] = WeakKeyDictionary()


def real_number(value: Any) -> Array | None:
    """The one real number that a value holds, or None if it is anything else."""
    number = numeric(value)
    is_real = number is not None and not space_of(number).ndim and space_of(number).dtype.kind in "iuf"
    return number if is_real else None


def _check_setting(name: str, value: Any, below: float = inf) -> Any:
    if (number := real_number(value)) is None:
        raise TypeError(f"{name} must be a real number or a scalar Variable, but it is {value!r}.")
    if not 0 <= number < below:
        limit = "finite" if below == inf else f"less than {below}"
        raise ValueError(f"{name} must be at least 0 and {limit}, but it is {value!r}.")
    return value


def checked_gradients(pairs: Pairs) -> dict[Variable, Array]:
    """Each Variable's gradient, checked. Those of a Variable that comes twice add up."""
    gradients: dict[Variable, Array] = {}
    for k, pair in enumerate(pairs):
        if not (isinstance(pair, (tuple, list)) and len(pair) == 2 and isinstance(pair[1], Variable)):
            raise TypeError(
                f"apply_gradients takes pairs (gradient, variable), in that order, and item {k} is not one. "
                "Pass zip(gradients, variables), where each variable is an ad.Variable."
            )
        gradient, variable = pair
        if gradient is None:
            continue
        what = f"The gradient of pair {k}" + (f", for {variable.name!r}," if variable.name else "")
        if not variable.space.inexact:
            raise TypeError(f"{what} belongs to a boolean Variable, which has none. Pass None.")
        gradient = check_vector(gradient, variable.space, what)
        gradients[variable] = gradients[variable] + gradient if variable in gradients else gradient
    return gradients


class Optimizer:
    """What all update rules share: checks, locks, and the state that is kept for each Variable."""

    def __init__(self) -> None:
        _SLOTS[self] = {}

    def __getstate__(self) -> tuple[dict, dict]:
        return vars(self), dict(_SLOTS[self])

    def __setstate__(self, state: tuple[dict, dict]) -> None:
        attributes, _SLOTS[self] = state
        vars(self).update(attributes)

    def initial_state(self, space: Space) -> list[Array]:
        """The state of a Variable that has had no update."""
        raise NotImplementedError

    def update(self, gradient: Array, *state: Array) -> tuple[Array, list[Array]]:
        """What to subtract from a Variable, and its next state. It assigns nothing."""
        raise NotImplementedError

    def slots(self, variable: Variable) -> list[Variable]:
        """The Variables that hold the state for `variable`. They are made on first use."""
        if variable not in _SLOTS[self]:
            with isolated():
                made = [Variable(value, trainable=False) for value in self.initial_state(variable.space)]
            _SLOTS[self].setdefault(variable, made)  # another thread may have come first
        return _SLOTS[self][variable]

    def forget(self, variables: Iterable[Variable]) -> None:
        """Let go of the state for Variables that will have no more updates."""
        for variable in variables:
            _SLOTS[self].pop(variable, None)

    def touched(self, variables: Iterable[Variable]) -> list[Variable]:
        """All that an update of these Variables assigns to."""
        return [each for variable in variables for each in (variable, *self.slots(variable))]

    def apply_gradients(self, pairs: Pairs) -> None:
        """Update each Variable of ``[(gradient, variable), ...]``, or none of them if there is an error.

        A gradient of None leaves its Variable, and that Variable's state, as they are.
        """
        gradients = checked_gradients(pairs)
        with locked(self.touched(gradients)):
            assignments = []
            for variable, gradient in gradients.items():
                slots = self.slots(variable)
                change, state = self.update(gradient, *[slot.read() for slot in slots])
                for target, value in zip([variable, *slots], [variable.read() - change, *state], strict=True):
                    assignments.append((target, target.space.spread(value)))
            for target, value in assignments:
                target.assign(value)


class SGD(Optimizer):
    """Gradient descent: ``velocity = momentum * velocity + gradient``, ``x -= learning_rate * velocity``.

    Parameters
    ----------
    learning_rate, momentum : float or scalar Variable

    Examples
    --------
    >>> w = Variable([1.0, 2.0])
    >>> SGD(0.5).apply_gradients([(np.array([2.0, 2.0]), w)])
    >>> w.value
    array([0., 1.])
    """

    def __init__(self, learning_rate: float | Variable, momentum: float | Variable = 0.0) -> None:
        super().__init__()
        self.learning_rate = _check_setting("learning_rate", learning_rate)
        self.momentum = _check_setting("momentum", momentum, below=1)

    def initial_state(self, space: Space) -> list[Array]:
        return [space.zeros()]

    def update(self, gradient: Array, *state: Array) -> tuple[Array, list[Array]]:
        is_plain = not isinstance(self.momentum, Variable) and self.momentum == 0
        velocity = gradient if is_plain else self.momentum * state[0] + gradient
        return self.learning_rate * velocity, [velocity]


class Adam(Optimizer):
    """Steps along the running mean of the gradient, divided by the root of its running mean square.

    Parameters
    ----------
    learning_rate : float or scalar Variable
    beta1, beta2 : float or scalar Variable
        How much of each running mean a step keeps.
    epsilon : float or scalar Variable
        Added to the divisor.

    Examples
    --------
    The first step has the length of the learning rate, whatever the size of the gradient.

    >>> w = Variable([1.0, 1.0])
    >>> Adam(0.1).apply_gradients([(np.array([500.0, -3.0]), w)])
    >>> w.value
    array([0.9, 1.1])
    """

    def __init__(
        self,
        learning_rate: float | Variable = 1e-3,
        beta1: float | Variable = 0.9,
        beta2: float | Variable = 0.999,
        epsilon: float | Variable = 1e-8,
    ) -> None:
        super().__init__()
        self.learning_rate = _check_setting("learning_rate", learning_rate)
        self.beta1 = _check_setting("beta1", beta1, below=1)
        self.beta2 = _check_setting("beta2", beta2, below=1)
        self.epsilon = _check_setting("epsilon", epsilon)

    def initial_state(self, space: Space) -> list[Array]:
        # In half precision, both epsilon and the square of a small gradient would be 0.
        mean = np.zeros(space.shape, np.promote_types(space.dtype, np.float32))
        return [0.0, mean, mean.real]

    def update(self, gradient: Array, *state: Array) -> tuple[Array, list[Array]]:
        count, mean, square = state
        count, gradient = count + 1, space_of(mean).spread(gradient)
        mean = self.beta1 * mean + (1 - self.beta1) * gradient
        square = self.beta2 * square + (1 - self.beta2) * np.abs(gradient) ** 2
        # Both means began at 0, so their weights so far add up to 1 - beta**count, not to 1.
        first, second = [(1 - beta**count).astype(square.dtype) for beta in (self.beta1, self.beta2)]
        direction = (mean / first) / (np.sqrt(square / second) + self.epsilon)
        return self.learning_rate * direction, [count, mean, square]


def check_optimizer(optimizer: Any) -> None:
    if isinstance(optimizer, type) or not hasattr(optimizer, "apply_gradients"):
        raise TypeError(
            f"optimizer must be an object with apply_gradients, such as SGD(0.1), but it is {optimizer!r}."
        )
