"""Sharing a batch out among workers, for as long as that gives the loss of the whole.

Shards serve a loss that is a mean or a sum over the examples. Nothing tells that of a function but trying it,
and a loss may couple its examples at some steps only. So each step is checked on the batch cut another way.
"""

from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.errors import warn
from autodiff.core.spaces import Array
from autodiff.methods.workers import Shared
from autodiff.training.batches import batch_size, split
from autodiff.training.parameters import Problem, elsewhere, evaluate, evaluate_watching, settings
from autodiff.transforms.arguments import Function

Tasks = dict[Future, float]
"""The task of each shard, with its share of the examples."""

OF_SIZE = (IndexError, ValueError)
"""What a loss raises on a shard if it counts on the size of the whole batch."""


class Job(NamedTuple):
    """The work on one batch, at some values of the parameters. `whole` is a task for all of it."""

    values: list[Array]
    batch: Any
    tasks: Tasks
    whole: Tasks | None = None


class Sharding:
    """Computes the loss and the gradient of a batch from `count` shards, or from the whole of it.

    `is_serial` tells that the steps must be those of a run with no executor.

    Attributes
    ----------
    reductions : those of "mean" and "sum" that have held for every batch so far
    """

    def __init__(self, executor: Executor, problem: Problem, count: int, is_serial: bool) -> None:
        self.shared, self.problem = Shared(executor, problem), problem
        self.count, self.reductions = count, ["mean", "sum"]
        self._must_try = is_serial and (count > 1 or not self.shared.in_process)
        self._stays_here = False

    def _submit(self, task: Function, values: list[Array], batch: Any, count: int) -> Tasks:
        task = task if self.shared.in_process else partial(elsewhere, task)
        return {self.shared.submit(task, values, shard): share for share, shard in split(batch, count)}

    def begin(self, values: list[Array], batch: Any) -> Job:
        whole = self._try_whole(values, batch) if self._must_try else None
        if self._stays_here:
            batch_size(batch)  # refuses what a worker's task would
            done: Future = Future()
            done.set_result(evaluate(self.problem, values, batch))
            return Job(values, None, {done: 1.0})
        count = self.count if self.reductions else 1
        tasks = whole if whole and count == 1 else self._submit(evaluate, values, batch, count)
        return Job(values, split(batch, 1)[0][1] if len(tasks) > 1 else None, tasks, whole)

    def _try_whole(self, values: list[Array], batch: Any) -> Tasks:
        """A loss with side effects must be called once for each batch, and where its state is."""
        whole, self._must_try = self._submit(evaluate_watching, values, batch, 1), False
        has_effects, theirs = next(iter(whole)).result()[2:]
        ours = {} if self.shared.in_process else settings(self.problem[0])
        if has_effects:
            self.reductions = []
        if has_effects and not self.shared.in_process:
            self._stay_here(
                "draws random numbers or changes state, of which each worker would have a copy of its own",
                "Put the noise or the state in the batch.",
            )
        elif stale := [name for name in ours if theirs.get(name, ours[name]) != ours[name]]:
            self._stay_here(
                f"reads {stale[0]}, which has another value on the workers",
                "Give it to the loss with functools.partial, or put it in the batch.",
            )
        return whole

    def _stay_here(self, cause: str, way_out: str) -> None:
        self._stays_here = True
        warn(f"fit does not use the executor, because the loss {cause}.\n{way_out}", RuntimeWarning)

    def finish(self, job: Job) -> tuple[float, list[Array]]:
        """The result of a job whose tasks are done."""
        if len(job.tasks) == 1:
            return _combined(job.tasks, "sum")
        whole = job.whole
        if len(self.reductions) > 1:  # training often starts at zero, where only gradients show a difference
            check = whole = whole or self._submit(evaluate, job.values, job.batch, 1)
        else:
            check = self._submit(
                partial(evaluate, with_gradient=False), job.values, job.batch, len(job.tasks) - 1
            )
        eps = max(np.finfo(value.dtype).eps for value in job.values)
        try:
            self.reductions = [how for how in self.reductions if _agree(job.tasks, check, how, eps**0.7)]
        except OF_SIZE:  # if the whole fails too, that is the user's to see
            self.reductions = []
        if self.reductions:
            return _combined(job.tasks, self.reductions[0])
        return _combined(whole or self._submit(evaluate, job.values, job.batch, 1), "sum")


def _combined(tasks: Tasks, reduction: str) -> tuple[float, list[Array]]:
    """The result for a batch from those for its shards, summed in their order so that timing has no say."""
    weights = [share if reduction == "mean" else 1.0 for share in tasks.values()]
    losses, gradients = zip(*[task.result()[:2] for task in tasks])
    loss, *totals = [sum(map(np.multiply, weights, parts)) for parts in (losses, *zip(*gradients))]
    return float(loss), totals


def _agree(tasks: Tasks, check: Tasks, reduction: str, tolerance: float) -> bool:
    """Whether two cuts give one result, up to the rounding errors of the first one's terms."""
    loss, gradients = _combined(tasks, reduction)
    other_loss, other_gradients = _combined(check, reduction)
    results = [task.result()[:2] for task in tasks]
    slope = max(np.max(abs(gradient), initial=0.0) for _, parts in results for gradient in parts)
    return abs(loss - other_loss) <= tolerance * max(abs(value) for value, _ in results) and all(
        np.all(abs(a - b) <= tolerance * slope) for a, b in zip(gradients, other_gradients)
    )
