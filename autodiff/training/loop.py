"""The training loop, on this thread or spread over an executor."""

import os
from collections.abc import Generator, Iterable, Mapping, Sized
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from itertools import islice
from math import ceil
from numbers import Integral
from typing import Any, NamedTuple

from autodiff.core.progenitor import active
from autodiff.core.spaces import Array
from autodiff.methods.workers import check_executor
from autodiff.numpy.quirks import count_workers
from autodiff.training.batches import batch_size
from autodiff.training.optimizers import Optimizer, check_optimizer
from autodiff.training.parameters import Parameters, evaluate
from autodiff.training.progress import progress_bar
from autodiff.training.sharding import OF_SIZE, Job, Sharding
from autodiff.training.staleness import DropStale, check_staleness
from autodiff.transforms.arguments import Function


class FitResult(NamedTuple):
    """What `fit` returns.

    Attributes
    ----------
    params : container of arrays
        The trained values, as plain arrays in the structure that was given.
    losses : list of float
        The loss of each batch, in order, at the parameters from which its gradient was computed.
    dropped : int
        How many gradients came too late to be applied.
    """

    params: Any
    losses: list[float]
    dropped: int


class _Outcome(NamedTuple):
    """What came of one batch: its number, the optimiser's step when it was begun, and its results."""

    number: int
    step: int
    loss: float
    gradients: list[Array]


def fit(
    loss: Function,
    params: Any,
    batches: Iterable[Any],
    optimizer: Any,
    executor: Executor | None = None,
    staleness: int = 0,
    *,
    shards: int | None = None,
) -> FitResult:
    """Take one step of `optimizer` for each batch. On a terminal, show a progress bar.

    Parameters
    ----------
    loss : callable
        ``loss(params, batch)``, a number. An executor shares out a mean or a sum over the batch's first axis.
    params : container of arrays, Variables, or objects with ``trainable_variables``
        Arrays are copied. Trainable Variables are updated in place, however the loss reaches them, and
        the others are constants.
    batches : iterable
        Each is an array, or a container of arrays that have one row per example.
    optimizer : optimiser
        SGD, Adam, DropStale, or any object with ``apply_gradients(pairs)``.
    executor : concurrent.futures.Executor, optional
        Where to compute the gradients.
    staleness : int
        How many batches ahead of the slowest a worker may run. With 0, the result is that of a serial
        run, up to rounding. With more, a gradient that is over `staleness` steps old is dropped.
    shards : int, optional
        How many tasks to cut each batch into. By default, enough to keep the executor's workers busy.

    Returns
    -------
    FitResult
        With ``params``, ``losses`` and ``dropped``.

    Examples
    --------
    >>> import numpy as np
    >>> from autodiff.training import SGD
    >>> fit(lambda w, x: np.mean((w - x) ** 2), 0.0, [np.array([3.0, 5.0])] * 2, SGD(0.25))
    FitResult(params=np.float64(3.0), losses=[17.0, 5.0], dropped=0)
    """
    _check(loss, batches, executor, shards)
    check_optimizer(optimizer)
    staleness = check_staleness(staleness)
    gate = optimizer if isinstance(optimizer, DropStale) else DropStale(optimizer, staleness)
    parameters = Parameters(params)
    if executor is None:
        outcomes = _in_turn(loss, parameters, batches, gate)
    else:
        workers = count_workers(executor) or os.cpu_count() or 1  # a wrong guess costs only time
        shards = shards or ceil(workers / (staleness + 1))
        sharding = Sharding(executor, (loss, parameters.template), shards, is_serial=not staleness)
        outcomes = _spread(sharding, parameters, batches, gate, staleness)

    losses, dropped = {}, 0
    try:
        with progress_bar(len(batches) if isinstance(batches, Sized) else None) as advance:
            for number, step, value, gradients in outcomes:
                dropped += not gate.apply_gradients(zip(gradients, parameters.variables), step=step)
                losses[number] = value
                advance(value)
    finally:
        outcomes.close()  # cancels the tasks that an error has left behind
        if isinstance(gate.optimizer, Optimizer):
            gate.optimizer.forget(parameters.made)
    return FitResult(parameters.result(), [losses[number] for number in sorted(losses)], dropped)


def _check(loss: Any, batches: Any, executor: Any, shards: Any) -> None:
    if active():
        raise RuntimeError(
            "fit cannot be differentiated or compiled, so call it outside every tape and transform. "
            "A loop over optimizer.apply_gradients can be."
        )
    if not callable(loss):
        raise TypeError(f"loss must be a function of (params, batch), but it is a {type(loss).__name__}.")
    if isinstance(batches, (Mapping, str)) or not (
        isinstance(batches, Iterable) or hasattr(batches, "__getitem__")
    ):
        raise TypeError(
            f"batches must be a list or an iterator of batches, but it is a {type(batches).__name__}. "
            "For several steps on one batch, pass [batch] * steps."
        )
    if executor is not None:
        check_executor(executor)
    if shards is not None and not (isinstance(shards, Integral) and int(shards) >= 1):
        raise ValueError(f"shards must be a whole number, at least 1, but it is {shards!r}.")
    if shards is not None and executor is None:
        raise ValueError("shards are tasks for an executor. Pass one, or leave shards out.")


def _in_turn(
    loss: Function, parameters: Parameters, batches: Iterable[Any], gate: DropStale
) -> Generator[_Outcome, None, None]:
    for number, batch in enumerate(batches):
        batch_size(batch)  # refuses what an executor would
        yield _Outcome(number, gate.step, *evaluate((loss, parameters.template), parameters.values(), batch))


def _spread(
    sharding: Sharding, parameters: Parameters, batches: Iterable[Any], gate: DropStale, staleness: int
) -> Generator[_Outcome, None, None]:
    """The outcomes as they come. The caller applies each before the next batch is begun."""
    remaining, begun = iter(batches), 0
    running: dict[int, tuple[int, Job]] = {}  # by number: the step at which it was begun, and its tasks
    with sharding.shared:
        while True:
            slowest = min(running, default=begun)
            for batch in islice(remaining, slowest + staleness + 1 - begun):
                running[begun] = gate.step, sharding.begin(parameters.values(), batch)
                begun += 1
            if not running:
                return
            number = _first_finished({number: job.tasks for number, (_, job) in running.items()})
            step, job = running.pop(number)
            yield _Outcome(number, step, *sharding.finish(job))


def _first_finished(groups: Mapping[int, Iterable[Future]]) -> int:
    """Wait until all the tasks of some batch are done, and give its number. A task's error is raised."""
    pending = {task for tasks in groups.values() for task in tasks}
    while True:
        done, pending = wait(pending, return_when=FIRST_COMPLETED)
        for task in done:
            if not isinstance(task.exception(), OF_SIZE):  # `Sharding.finish` sees to those
                task.result()
        for number, tasks in groups.items():
            if pending.isdisjoint(tasks):
                return number
