"""Sharing a batch out among workers, for as long as that gives the loss of the whole.

Shards serve a loss that is a mean or a sum over the examples. Nothing tells that of a function but trying it,
and a loss may couple its examples at some steps only. So each step is checked on the batch cut another way.
"""

from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.spaces import Array
from autodiff.methods.workers import Shared
from autodiff.training.batches import split
from autodiff.training.parameters import evaluate, evaluate_elsewhere

Tasks = dict[Future, float]
"""The task of each shard, with its share of the examples."""


class Job(NamedTuple):
    """The work on one batch, at some values of the parameters."""

    values: list[Array]
    batch: Any
    tasks: Tasks


class Sharding:
    """Computes the loss and the gradient of a batch from `count` shards, or from the whole of it.

    Attributes
    ----------
    reductions : those of "mean" and "sum" that have held for every batch so far
    """

    def __init__(self, shared: Shared, count: int) -> None:
        self.shared, self.count, self.reductions = shared, count, ["mean", "sum"]

    def _submit(self, values: list[Array], batch: Any, count: int, with_gradient: bool = True) -> Tasks:
        task = evaluate if self.shared.in_process else evaluate_elsewhere
        shards = split(batch, count)
        return {self.shared.submit(task, values, shard, with_gradient): share for share, shard in shards}

    def begin(self, values: list[Array], batch: Any) -> Job:
        tasks = self._submit(values, batch, self.count if self.reductions else 1)
        return Job(values, split(batch, 1)[0][1] if len(tasks) > 1 else None, tasks)

    def finish(self, job: Job) -> tuple[float, list[Array]]:
        """The result of a job whose tasks are done."""
        if len(job.tasks) == 1:
            return _combined(job.tasks, "sum")
        # Training often starts at zero, where only the gradients show a difference.
        is_first = len(self.reductions) > 1
        check = self._submit(job.values, job.batch, 1 if is_first else len(job.tasks) - 1, is_first)
        eps = max(np.finfo(value.dtype).eps for value in job.values)
        self.reductions = [how for how in self.reductions if _agree(job.tasks, check, how, eps**0.7)]
        if self.reductions:
            return _combined(job.tasks, self.reductions[0])
        return _combined(check if is_first else self._submit(job.values, job.batch, 1), "sum")


def _combined(tasks: Tasks, reduction: str) -> tuple[float, list[Array]]:
    """The result for a batch from those for its shards, summed in their order so that timing has no say."""
    weights = [share if reduction == "mean" else 1.0 for share in tasks.values()]
    losses, gradients = zip(*[task.result() for task in tasks])
    loss, *totals = [sum(map(np.multiply, weights, parts)) for parts in (losses, *zip(*gradients))]
    return float(loss), totals


def _agree(tasks: Tasks, check: Tasks, reduction: str, tolerance: float) -> bool:
    """Whether two cuts give one result, up to the rounding errors of the first one's terms."""
    (loss, gradients), (other_loss, other_gradients) = (
        _combined(tasks, reduction),
        _combined(check, reduction),
    )
    results = [task.result() for task in tasks]
    slope = max(np.max(abs(gradient), initial=0.0) for _, parts in results for gradient in parts)
    return abs(loss - other_loss) <= tolerance * max(abs(value) for value, _ in results) and all(
        np.all(abs(a - b) <= tolerance * slope) for a, b in zip(gradients, other_gradients)
    )
