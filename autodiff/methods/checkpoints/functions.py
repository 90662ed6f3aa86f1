"""`checkpoint` and `checkpointed_loop`: what each promises about arguments, writes and results."""

from functools import wraps
from typing import Any

from autodiff.methods.checkpoints.effects import carry_out, is_array, with_effects
from autodiff.methods.checkpoints.loop import Loop, StepFunction, recording_tape
from autodiff.numpy.containers import flatten
from autodiff.transforms.arguments import Function, check_function, is_integer, name_of
from autodiff.transforms.transformed import Transformed


def checkpoint(f: Function) -> Function:
    """Make reverse mode keep only the arguments of `f`, and run it again for the backward pass.

    `f` may capture tracked values and read Variables. It must do the same when it runs again: if it does
    not, the backward pass raises a `RuntimeError`.

    Parameters
    ----------
    f : callable

    Returns
    -------
    callable
        Takes the arguments of `f`, and has its values and derivatives.

    Examples
    --------
    >>> import numpy as np, autodiff as ad
    >>> block = ad.checkpoint(lambda x: np.sin(np.sin(x)))
    >>> print(ad.grad(lambda x: block(block(3 * x)))(0.0))
    3.0
    """
    check_function(f, "checkpoint")

    @wraps(f, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if (tape := recording_tape()) is None:
            return f(*args, **kwargs)
        loop = Loop(tape, lambda arguments, _: with_effects(f, arguments), 1, 1, name_of(f))
        return carry_out((args, kwargs), *loop.run((args, kwargs), keep_last=False))

    return Transformed(checkpointed, checkpoint, f)


def checkpointed_loop(step: StepFunction, state: Any, steps: int, snapshots: int) -> Any:
    """Run ``state = step(state, i)`` for each `i` below `steps`, keeping few states for reverse mode.

    The backward pass recomputes the other states, on the schedule that takes the fewest steps. As with
    `checkpoint`, `step` may capture tracked values and read Variables, and must do the same each time.

    Parameters
    ----------
    step : callable
        ``step(state, i)`` returns the next state. It may write to the state that it is given.
    state : array or container
        The initial state. The loop works on a copy.
    steps : int
    snapshots : int
        How many states to keep at a time. The initial one counts, and is always kept, so 0 means 1.

    Returns
    -------
    The last state.

    Examples
    --------
    >>> import autodiff as ad
    >>> power = lambda a: ad.checkpointed_loop(lambda x, i: a * x, 1.0, steps=10, snapshots=3)
    >>> print(power(2.0), ad.grad(power)(2.0))
    1024.0 5120.0
    """
    check_function(step, "checkpointed_loop")
    steps, snapshots = _count(steps, "steps"), _count(snapshots, "snapshots")

    def checked(current: Any, i: int) -> Any:
        result = step(current, i)
        if result is None and current is not None:
            raise TypeError(f"{name_of(step)} returned None at step {i}. It must return the next state.")
        return result

    state = _copied(state)
    if steps and (tape := recording_tape()) is not None:
        snapshots = min(max(snapshots, 1), steps)
        return Loop(tape, checked, steps, snapshots, name_of(step)).run(state, keep_last=True)
    for i in range(steps):
        state = checked(state, i)
    return state


def _copied(state: Any) -> Any:
    leaves, structure = flatten(state)
    copies = {id(leaf): leaf.copy("K") for leaf in leaves if is_array(leaf)}
    return structure.unflatten([copies.get(id(leaf), leaf) for leaf in leaves])


def _count(value: Any, name: str) -> int:
    if not is_integer(value):
        raise TypeError(f"{name} must be an integer, but it is {value!r}.")
    if value < 0:
        raise ValueError(f"{name} must not be negative, but it is {value}.")
    return int(value)
