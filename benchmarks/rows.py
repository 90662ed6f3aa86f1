"""Measurements turned into rows and cells, with a verdict on each target."""

from statistics import geometric_mean

from benchmarks import targets
from benchmarks.contenders import BASELINE, SUBJECT
from benchmarks.contest import disagreement
from benchmarks.markdown import MISSING, duration, factor


def speed_row(name, measured, target, subject=SUBJECT, baseline=BASELINE):
    verdict = at_least(target, ratio_of(measured, baseline, subject, "seconds"))
    times = time_cells(measured, subject=subject)
    return {"Workload": name} | times | {"Target": verdict} | agreement_cell(measured)


def cost_row(work, measured, subject, baseline, target):
    ratio = ratio_of(measured, subject, baseline, "seconds")
    return (
        {"Work": work}
        | {library: time_cell(m) for library, m in measured.items()}
        | {f"{subject} / {baseline}": factor(ratio), "Target": at_most(target, ratio)}
    )


def mean_row(like, contests, subject, goals):
    """A row under `like` with the geometric mean of the subject's speed-ups, and the `goals` by peer.

    A peer that lacks a time in any of the contests gets no mean.
    """
    row = dict.fromkeys(like, "") | {next(iter(like)): "geometric mean"}
    for peer in contests[0].keys() - {subject} if subject in contests[0] else ():
        speedups = [ratio_of(measured, peer, subject, "seconds") for measured in contests]
        mean = None if None in speedups else geometric_mean(speedups)
        row[f"vs {peer}"] = factor(mean)
        if peer in goals:
            row["Target"] = at_least(goals[peer], mean)
    return row


def wins_row(like, contests, subject, goals):
    """The same with the number of contests in which the subject is the faster."""
    row = dict.fromkeys(like, "") | {next(iter(like)): "faster on"}
    for peer in contests[0].keys() - {subject} if subject in contests[0] else ():
        wins = sum((ratio_of(measured, peer, subject, "seconds") or 0) > 1 for measured in contests)
        row[f"vs {peer}"] = f"{wins} of {len(contests)}"
        if peer in goals:
            row["Target"] = _verdict(f"≥ {goals[peer]} vs {peer}", wins >= goals[peer])
    return row


def growth_cells(measured, attribute, show):
    """One quantity at two sizes, the second ten times the first."""
    growth = ratio_of(measured, max(measured), min(measured), attribute)
    cells = {f"n = {n:,}": show(getattr(m, attribute)) for n, m in measured.items()}
    return cells | {"Growth": factor(growth), "Target": at_most(targets.TENFOLD_GROWTH, growth)}


def time_cells(measured, count=1, subject=SUBJECT):
    """Each library's time, then the subject's speed-up over each of the others."""
    peers = [library for library in measured if library != subject and subject in measured]
    times = {library: time_cell(m, count) for library, m in measured.items()}
    return times | {f"vs {peer}": factor(ratio_of(measured, peer, subject, "seconds")) for peer in peers}


def time_cell(measurement, count=1):
    if measurement.given_up:
        return "given up"
    return "failed" if measurement.error else duration(measurement.seconds / count)


def agreement_cell(measured):
    difference = disagreement(measured)
    return {"Results differ by": MISSING if difference is None else f"{difference:.0e}"}


def at_least(target, value):
    if target is None:
        return MISSING
    return _verdict(f"≥ {target:g}x", None if value is None else value >= target)


def at_most(target, value, unit="x"):
    if target is None:
        return MISSING
    return _verdict(f"≤ {target:g}{unit}", None if value is None else value <= target)


def _verdict(target, met):
    return target if met is None else f"{target}: {'met' if met else 'MISSED'}"


def ratio_of(measured, top, bottom, attribute):
    return quotient(*(getattr(measured.get(key), attribute, None) for key in (top, bottom)))


def quotient(top, bottom):
    return None if top is None or not bottom else top / bottom
