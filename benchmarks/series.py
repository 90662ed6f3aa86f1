"""Taylor mode beside nested forward mode: its accuracy, and how its cost grows with the order."""

import math
from functools import partial
from importlib.util import find_spec
from itertools import pairwise

import numpy as np

import autodiff as ad
from benchmarks.markdown import MISSING, duration, factor, table
from benchmarks.timing import SLOW_SECONDS, call_within, fastest_batch, time_batch, warm_up

POINT, ORDERS = 0.7, (10, 20, 40, 80)
TOLERANCE, SPEEDUP, EXPONENT = 1e-10, 100, 3


def function(x, library=np):
    return library.exp(library.sin(x)) / (1 + x * x)


def nested(order, x):
    """The derivative of this order, by forward mode within forward mode."""
    return ad.jvp(partial(nested, order - 1), x)[1] if order else function(x)


def worst_error(order):
    """The largest relative error of any coefficient, or None without mpmath."""
    if find_spec("mpmath") is None:
        return None
    import mpmath

    with mpmath.workdps(30):
        exact = np.array(mpmath.taylor(partial(function, library=mpmath), POINT, order), float)
    return np.max(np.abs(ad.taylor(function, POINT, order) / exact - 1))


def _seconds(call, seconds):
    estimate = warm_up(call, seconds / 10)
    return estimate if estimate > SLOW_SECONDS else fastest_batch(call, estimate, seconds)


def _row(quantity, measured, target=MISSING, met=None):
    verdict = target if met is None else f"{target}: {'met' if met else 'MISSED'}"
    return {"Quantity": quantity, "Measured": measured, "Target": verdict}


def taylor_table(run):
    times = {order: _seconds(partial(ad.taylor, function, POINT, order), run.seconds) for order in ORDERS}
    rows = [_row(f"Time at order {order}", duration(seconds)) for order, seconds in times.items()]

    exponent = max(math.log(times[b] / times[a], b / a) for a, b in pairwise(ORDERS))
    rows.append(_row("Steepest power of the order", f"{exponent:.1f}", f"≤ {EXPONENT}", exponent <= EXPONENT))

    order = ORDERS[0]
    slow = call_within(partial(time_batch, partial(nested, order, POINT), 1), run.limit)
    speedup = (slow or run.limit) / times[order]
    rows.append(_row(f"Nested forward mode at order {order}", duration(slow) if slow else "given up"))
    met = speedup >= SPEEDUP if slow else speedup >= SPEEDUP or None  # giving up leaves only a lower bound
    rows.append(_row("Speed-up over that", ("" if slow else "> ") + factor(speedup), f"≥ {SPEEDUP}x", met))

    error = worst_error(20)
    shown, met = (MISSING, None) if error is None else (f"{error:.0e}", error <= TOLERANCE)
    rows.append(_row("Relative error to order 20, by mpmath", shown, f"≤ {TOLERANCE:g}", met))
    if error is not None and not met:
        run.faults.append(f"taylor: the coefficients differ from mpmath's by {error:.1e}")
    yield table("Taylor mode", f"The series of `exp(sin(x)) / (1 + x*x)` at {POINT}.", rows)
