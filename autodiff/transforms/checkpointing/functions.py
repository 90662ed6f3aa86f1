"""`checkpoint` and `checkpointed_loop`: what each promises about arguments, writes and results."""

import operator
from functools import wraps
from typing import Any

import numpy as np

from autodiff.core.containers import flatten, map_leaves
from autodiff.core.node import Node
from autodiff.core.snapshots import snapshot
from autodiff.numpy.views import is_mutable
from autodiff.transforms.arguments import Function, check_function, name_of
from autodiff.transforms.checkpointing.loop import Loop, Step, recording_tape
from autodiff.transforms.checkpointing.state import is_written


class _Argument:
    """Stands in a result for a leaf of the arguments, which the caller must get back as it is."""

    def __init__(self, place: int) -> None:
        self.place = place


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

    def step(arguments: tuple[tuple, dict], _: int) -> tuple[Any, dict[int, Any]]:
        leaves, structure = flatten(arguments)
        before = [snapshot(leaf) for leaf in leaves]
        out = f(*arguments[0], **arguments[1])
        now, structure_now = flatten(arguments)
        if structure_now != structure or any(map(operator.is_not, now, leaves)):
            raise ValueError(
                f"The checkpointed {name_of(f)} changes a container that it is given, which its caller "
                "would not see.\nReturn a new container."
            )
        places = {id(leaf): k for k, leaf in enumerate(leaves) if _is_array(leaf)}
        written = {k: leaves[k] for k in places.values() if is_written(leaves[k], before[k])}
        return map_leaves(lambda x: _Argument(places[id(x)]) if id(x) in places else x, out), written

    @wraps(f, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if (tape := recording_tape()) is None:
            return f(*args, **kwargs)
        leaves = flatten((args, kwargs))[0]
        out, written = Loop(tape, step, 1, 1, name_of(f)).run((args, kwargs), keep_last=False)
        for place, contents in written.items():
            leaves[place][...] = contents
        return map_leaves(lambda leaf: leaves[leaf.place] if type(leaf) is _Argument else leaf, out)

    return checkpointed


def checkpointed_loop(step: Step, state: Any, steps: int, snapshots: int) -> Any:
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


def _is_array(leaf: Any) -> bool:
    return is_mutable(leaf) if isinstance(leaf, Node) else isinstance(leaf, np.ndarray)


def _copied(state: Any) -> Any:
    leaves, structure = flatten(state)
    copies = {id(leaf): leaf.copy("K") for leaf in leaves if _is_array(leaf)}
    return structure.unflatten([copies.get(id(leaf), leaf) for leaf in leaves])


def _count(value: Any, name: str) -> int:
    if isinstance(value, (bool, np.bool_)) or not isinstance(value, (int, np.integer)):
        raise TypeError(f"{name} must be an integer, but it is {value!r}.")
    if value < 0:
        raise ValueError(f"{name} must not be negative, but it is {value}.")
    return int(value)
