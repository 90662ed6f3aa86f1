"""The progress bar of a check, which appears only on a terminal and only once the check has proved long."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Timer
from typing import Any

Progress = Callable[[Iterable[Any], int], Iterable[Any]]
"""Passes on the results of a round of measurements, given how many there will be."""

PATIENCE = 1.0
"""The seconds that a check may take in silence."""


@contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    """A block with a `Progress` that counts the results."""
    if not (hasattr(sys.stderr, "isatty") and sys.stderr.isatty()):
        yield lambda results, count: results
        return
    from rich import console, progress

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task, total = bar.add_task(title, total=None), 0

    def count_off(results: Iterable[Any], count: int) -> Iterator[Any]:
        nonlocal total
        total += count
        bar.update(task, total=total)
        for result in results:
            bar.advance(task)
            yield result

    timer = Timer(PATIENCE, bar.live.start, kwargs={"refresh": True})
    timer.start()
    try:
        yield count_off
    finally:
        timer.cancel()
        timer.join()
        bar.live.stop()
