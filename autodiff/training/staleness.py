"""Dropping the gradients that come too late, when workers run ahead of one another."""

from typing import Any

from autodiff.core.updates import locked
from autodiff.core.variable import Variable
from autodiff.training.optimizers import Optimizer, Pairs, check_optimizer, checked_gradients, real_number
from autodiff.transforms.arguments import is_integer


def check_staleness(staleness: int) -> int:
    if not is_integer(staleness):
        raise TypeError(f"staleness must be a whole number of steps, but it is {staleness!r}.")
    if staleness < 0:
        raise ValueError(f"staleness must be at least 0, but it is {staleness}.")
    return int(staleness)


class DropStale:
    """Passes on the gradients that were computed at most `staleness` steps ago, and counts the rest.

    Parameters
    ----------
    optimizer : optimiser
        SGD, Adam, or any object with ``apply_gradients(pairs)``.
    staleness : int

    Examples
    --------
    >>> from autodiff.training import SGD
    >>> w, optimizer = Variable(1.0), DropStale(SGD(0.5), staleness=0)
    >>> began = optimizer.step  # read it before the Variables that the gradient is computed from
    >>> [optimizer.apply_gradients([(1.0, w)], step=began) for _ in range(2)]
    [True, False]
    >>> print(w.value, optimizer.step, optimizer.dropped)
    0.5 1 1
    """

    def __init__(self, optimizer: Any, staleness: int) -> None:
        check_optimizer(optimizer)
        if isinstance(optimizer, DropStale):
            raise TypeError("This optimizer is a DropStale already. Wrap its .optimizer instead.")
        self.optimizer, self.staleness = optimizer, check_staleness(staleness)
        self._step, self._dropped = Variable(0, trainable=False), Variable(0, trainable=False)

    @property
    def step(self) -> int:
        """How many updates have been applied."""
        return int(self._step.value)

    @property
    def dropped(self) -> int:
        """How many updates came too late."""
        return int(self._dropped.value)

    def apply_gradients(self, pairs: Pairs, step: int) -> bool:
        """Apply gradients that were computed when `.step` was `step`, and say whether they were in time."""
        if (began := real_number(step)) is None:
            raise TypeError(f"step must be what .step was when the gradient was begun, but it is {step!r}.")
        gradients = checked_gradients(pairs)
        touched = self.optimizer.touched(gradients) if isinstance(self.optimizer, Optimizer) else gradients
        with locked([self._step, self._dropped, *touched]):
            age = self._step.read() - began
            if not (age >= 0 and began >= 0 and began % 1 == 0):
                raise ValueError(
                    f"step is {step}, but the steps so far are 0 to {self.step}. "
                    "Pass what .step was when the gradient was begun."
                )
            if age > self.staleness:
                self._dropped.assign_add(1)
                return False
            self.optimizer.apply_gradients([(gradient, variable) for variable, gradient in gradients.items()])
            self._step.assign_add(1)
            return True
