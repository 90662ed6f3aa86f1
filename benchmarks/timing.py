"""How long one call takes.

Other work on the machine only ever adds time, so the statistic is the fastest of many short batches.
The garbage collector stays on, since its work is part of what a tape costs.
"""

from _thread import interrupt_main
from math import ceil, inf
from threading import Timer
from time import perf_counter

BATCH_SECONDS = 0.005  # long beside the clock's resolution, short beside the gaps between disturbances
WARM_UP_CALLS = 5
SLOW_SECONDS = 1.0  # a call that takes longer is timed in the warm-up alone


def time_batch(call, count):
    """Seconds per call, over `count` calls."""
    start = perf_counter()
    for _ in range(count):
        call()
    return (perf_counter() - start) / count


def call_within(call, seconds):
    """The result of a call, or None if it had to be interrupted after `seconds`."""
    alarm = Timer(seconds, interrupt_main)
    start = perf_counter()
    try:
        alarm.start()
        return call()
    except KeyboardInterrupt:
        if perf_counter() - start < seconds:  # the user's, not the alarm's
            raise
        return None
    finally:
        alarm.cancel()


def warm_up(call, seconds, compiles):
    """Repeat a call that has run once until lazy compilation is behind it, and return its fastest time.

    That takes both a number of calls and a length of time. Each call counts for at most twice the
    fastest, so that a pause to compile does not use up the time. A slow call is cut short unless its
    library `compiles`, in which case it may yet become fast.
    """
    fastest, calls = inf, 0
    while calls < WARM_UP_CALLS or 2 * calls * fastest < seconds:
        fastest = min(fastest, time_batch(call, 1))
        calls += 1
        if not compiles and fastest > SLOW_SECONDS:
            break
    return fastest


def fastest_batch(call, estimate, seconds):
    """Seconds per call in the fastest of the batches that fit in `seconds`. At least one is run."""
    count = ceil(BATCH_SECONDS / estimate)
    deadline = perf_counter() + seconds
    fastest = time_batch(call, count)
    while perf_counter() < deadline:
        fastest = min(fastest, time_batch(call, count))
    return fastest
