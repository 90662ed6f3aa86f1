"""How long one call takes.

Other work on the machine only ever adds time, so the statistic is the fastest of many short batches.
The garbage collector stays on, since its work is part of what a tape costs.
"""

from _thread import interrupt_main
from math import ceil, inf
from statistics import median
from threading import Timer
from time import perf_counter
from typing import NamedTuple

BATCH_SECONDS = 0.005  # long beside the clock's resolution, short beside the gaps between disturbances
WARM_UP_CALLS = 5
SLOW_SECONDS = 1.0  # a call that takes longer is timed in the warm-up alone
SPELL_SECONDS = 2.0  # a tape may be swept in Python for a second before numba is thought worth loading
SETTLE_SECONDS = 10.0
PAUSE_SECONDS = 0.05  # more than the scheduler takes from a call, and less than a compiler does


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


def _spell(call, seconds, slow=inf):
    """The times of enough calls to fill `seconds`, or of one that is `slow`.

    Each call counts for at most twice the fastest, so that a pause to compile does not use up the time.
    """
    times, fastest = [], inf
    while len(times) < WARM_UP_CALLS or 2 * len(times) * fastest < seconds:
        times.append(time_batch(call, 1))
        fastest = min(fastest, times[-1])
        if fastest > slow:
            break
    return times


def warm_up(call, seconds):
    """Repeat a call that compiles nothing, and return its fastest time. A slow call is made once."""
    return min(_spell(call, seconds, SLOW_SECONDS))


def repeat_for(call, seconds):
    """Repeat a call until its fastest time, over all the calls, adds up to `seconds`."""
    if seconds:
        _spell(call, 2 * seconds, SLOW_SECONDS)


def repeat_times(call, count, seconds):
    """Repeat a call `count` times, or for `seconds` if that comes first."""
    deadline = perf_counter() + seconds
    while (count := count - 1) >= 0 and perf_counter() < deadline:
        call()


class Settled(NamedTuple):
    fastest: float
    after: float  # seconds of calls until the steady state


def settle(call, spell_seconds=None):
    """Repeat a call that may compile until its time stops falling, or for `SETTLE_SECONDS`.

    The steady state begins after the last pause, with a call about as fast as the final ones.
    """
    spell_seconds = spell_seconds or SPELL_SECONDS
    times = _spell(call, spell_seconds)
    spell, falling = times, True
    while falling and sum(times) < SETTLE_SECONDS:
        spell = _spell(call, spell_seconds)
        falling = min(spell) < 0.95 * min(times)
        times = times + spell
    usual = 1.25 * median(spell)
    resumed = max((k + 1 for k, time in enumerate(times) if time > 2 * usual + PAUSE_SECONDS), default=0)
    steady = next((k for k in range(resumed, len(times)) if times[k] <= usual), len(times))
    return Settled(min(times), sum(times[:steady]))


def fastest_batch(call, estimate, seconds):
    """Seconds per call in the fastest of the batches that fit in `seconds`. At least one is run."""
    count = ceil(BATCH_SECONDS / estimate)
    deadline = perf_counter() + seconds
    fastest = time_batch(call, count)
    while perf_counter() < deadline:
        fastest = min(fastest, time_batch(call, count))
    return fastest
